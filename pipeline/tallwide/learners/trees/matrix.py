"""One worker's share of a block of rows, as XGBoost's binned matrix."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import xgboost

from tallwide.data.batch import Rows, Selection, transposed
from tallwide.execution.memory import release_freed_memory
from tallwide.execution.spill import SpillFile
from tallwide.learners.base import Encoder
from tallwide.learners.links import Link
from tallwide.learners.trees.duplicates import Duplicates, find_duplicates
from tallwide.learners.trees.predictor import BaseMargin, add_margins, load_booster
from tallwide.preprocess.numbers import BEYOND
from tallwide.preprocess.recipe import Recipe
from tallwide.sizes import BATCH_BYTES


@dataclass(frozen=True)
class BlockForm:
    """What growing needs of a block's training rows."""

    merges_duplicates: bool = False
    sampled: bool = False
    """Trees grow on samples of the rows, so no matrix of them all is built."""


class Features:
    """A block's features, on disk in pieces. Each is a matrix whose rows lie together."""

    def __init__(self, pieces: list[tuple[SpillFile, int]]) -> None:
        self._pieces = pieces

    def __iter__(self) -> Iterator[np.ndarray]:
        return (piece[index, "features"] for piece, index in self._pieces)

    def at(self, positions: np.ndarray) -> Iterator[np.ndarray]:
        """The positions must be in order."""
        passed = 0
        for piece in self:
            start, stop = positions.searchsorted([passed, passed + len(piece)])
            if start < stop:
                yield piece.take(positions[start:stop] - passed, axis=0)
            passed += len(piece)

    def only(self, positions: np.ndarray) -> "Features":
        spilled = SpillFile()
        for index, piece in enumerate(self.at(positions)):
            spilled[index, "features"] = piece
        return Features([(spilled, index) for index, _ in spilled])

    def add_trees(self, boosters: list[xgboost.Booster], margins: np.ndarray) -> None:
        passed = 0
        for piece in self if boosters else []:
            rows = slice(passed, passed := passed + len(piece))
            margins[rows] = add_margins(boosters, piece, margins[rows])


@dataclass(frozen=True)
class Bins:
    """A tiny matrix whose distinct values are the recipe's cuts. It spares XGBoost its sketch."""

    reference: xgboost.QuantileDMatrix
    max_bin: int
    total: int

    @classmethod
    def of(cls, recipe: Recipe) -> "Bins":
        cuts = recipe.cuts
        length = max(map(len, cuts)) + 1
        values = np.full((length, len(cuts)), -BEYOND, np.float32)
        for index, each in enumerate(cuts):
            values[1 : len(each) + 1, index] = each
        max_bin = max(256, length + 1)
        reference = xgboost.QuantileDMatrix(values, max_bin=max_bin, nthread=1)
        return cls(reference, max_bin, sum(map(len, cuts)) + len(cuts))

    def matrix(self, pieces: Iterable[np.ndarray], threads: int) -> xgboost.QuantileDMatrix:
        """`pieces` are read several times."""
        return xgboost.QuantileDMatrix(
            _Reader(pieces), ref=self.reference, max_bin=self.max_bin, nthread=threads
        )


@dataclass
class Block:
    matrix: Any
    features: Features
    bins: Bins
    labels: np.ndarray
    weights: np.ndarray | None
    keys: np.ndarray
    """Of every row, merged or not."""
    duplicates: Duplicates | None
    margins: np.ndarray
    """The sum of the trees so far."""
    outcomes: np.ndarray | None
    """Of validation rows, in the target's own units."""


@contextmanager
def using_threads(threads: int) -> Iterator[None]:
    """Dask sets OMP_NUM_THREADS to 1, and XGBoost lets that cap its own `nthread`."""
    xgboost.set_config(nthread=threads)
    try:
        yield
    finally:
        xgboost.set_config(nthread=1)


def encode_block(
    rows: Selection, training: bool, start: BaseMargin | None, encoder: Encoder, shard: Rows
) -> list[SpillFile]:
    """XGBoost reads its input several times, so the features wait on disk rather than be encoded again."""
    pieces = [SpillFile()]
    for index, examples in enumerate(encoder.examples(shard, rows, training)):
        if pieces[-1].nbytes_on_disk > BATCH_BYTES:
            pieces.append(SpillFile())
        piece = pieces[-1]
        piece[index, "features"], piece[index, "keys"] = transposed(examples.features.T), examples.keys
        piece[index, "outcomes"], piece[index, "weights"] = examples.outcomes, examples.weights.astype("f4")
        if start:
            piece[index, "margins"] = start.margins(examples.features)
    return pieces


def hold_block(
    form: BlockForm | None,
    link: Link,
    start: BaseMargin,
    encoder: Encoder,
    pieces: list[SpillFile],
    threads: int,
    earlier: SpillFile | None = None,
    segments: list[bytes] | None = None,
) -> Block:
    """`earlier` holds these rows' margins at the last visit, and `segments` the trees grown since.

    Validation rows have no `form`.
    """
    if sum(it.nbytes_on_disk for it in pieces) > BATCH_BYTES:
        release_freed_memory()
    boosters = [load_booster(segment, threads) for segment in segments or []]
    encoded = [(piece, index) for piece in pieces for index, part in piece if part == "features"]
    if not encoded:
        # A worker with no rows would hang the others. One row that weighs nothing changes no sum.
        features = np.zeros((1, len(encoder.recipe.feature_columns)), np.float32)
        row: dict[str, Any] = {
            "features": features,
            "keys": np.zeros(1, np.uint64),
            "weights": np.zeros(1, np.float32),
        }
        row |= {"outcomes": np.array([encoder.recipe.outcome.low]), "margins": start.margins(features)}
        encoded = [(SpillFile({(0, part): it for part, it in row.items()}), 0)]

    def joined(part: str) -> np.ndarray:
        return np.concatenate([piece[index, part] for piece, index in encoded])

    stored, weights, outcomes = Features(encoded), joined("weights"), joined("outcomes")
    duplicates = find_duplicates(stored, outcomes, weights) if form and form.merges_duplicates else None
    kept = duplicates.kept if duplicates else slice(None)
    if duplicates:
        stored, weights, outcomes = stored.only(duplicates.kept), weights[kept], outcomes[kept]
    labels, bins = link.labels(outcomes).astype(np.float32), Bins.of(encoder.recipe)
    margins = joined("margins")[kept] if earlier is None else np.array(earlier["margins"])
    uneven = weights if np.any(weights != 1) else None
    block = Block(
        None, stored, bins, labels, uneven, joined("keys"), duplicates, margins, None if form else outcomes
    )
    with using_threads(threads):
        stored.add_trees(boosters, margins)
        del boosters, outcomes, weights
        if not (form and form.sampled):
            block.matrix = bins.matrix(stored, threads)
            # XGBoost takes the number of outputs from the labels' shape.
            indicators = link.kind == "shares" and len(start.constant) > 1
            shown = labels[:, None] == np.arange(len(start.constant)) if indicators else labels
            block.matrix.set_info(label=shown.astype(np.float32, copy=False), weight=uneven)
    return block


def spill_margins(block: Block) -> SpillFile:
    return SpillFile({"margins": block.margins})


class _Reader(xgboost.DataIter):
    def __init__(self, pieces: Iterable[np.ndarray]) -> None:
        super().__init__(release_data=True)
        self._pieces = pieces
        self.reset()

    def reset(self) -> None:
        self._waiting = iter(self._pieces)

    def next(self, input_data: Callable[..., Any]) -> bool:
        for piece in self._waiting:
            input_data(data=piece)
            return True
        return False
