"""One worker's share of a block of rows, as XGBoost's binned matrix."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import xgboost

from tallwide.data.batch import Rows, Selection
from tallwide.execution.spill import SpillFile
from tallwide.learners.base import Encoder
from tallwide.learners.links import Link
from tallwide.learners.trees.predictor import BaseMargin, add_margins, load_booster
from tallwide.preprocess.numbers import BEYOND
from tallwide.preprocess.recipe import Recipe
from tallwide.sizes import BATCH_BYTES


@dataclass
class Block:
    matrix: xgboost.QuantileDMatrix
    labels: np.ndarray
    weights: np.ndarray | None
    keys: np.ndarray
    margins: np.ndarray
    """The sum of the trees so far."""
    max_bin: int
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
        piece[index, "features"], piece[index, "keys"] = examples.features.T, examples.keys
        piece[index, "outcomes"], piece[index, "weights"] = examples.outcomes, examples.weights.astype("f4")
        if start:
            piece[index, "margins"] = start.margins(examples.features)
    return pieces


def hold_block(
    training: bool,
    link: Link,
    start: BaseMargin,
    encoder: Encoder,
    pieces: list[SpillFile],
    threads: int,
    earlier: SpillFile | None = None,
    segments: list[bytes] | None = None,
) -> Block:
    """`earlier` holds these rows' margins at the last visit, and `segments` the trees grown since."""
    boosters = [load_booster(segment, threads) for segment in segments or []]
    encoded = [(piece, index) for piece in pieces for index, part in piece if part == "features"]
    if not encoded:
        # A worker with no rows would hang the others. One row that weighs nothing changes no sum.
        features = np.zeros((len(encoder.recipe.feature_columns), 1), np.float32)
        row: dict[str, Any] = {
            "features": features,
            "keys": np.zeros(1, np.uint64),
            "weights": np.zeros(1, np.float32),
        }
        row |= {"outcomes": np.array([encoder.recipe.outcome.low]), "margins": start.margins(features.T)}
        encoded = [(SpillFile({(0, part): it for part, it in row.items()}), 0)]

    def joined(part: str) -> np.ndarray:
        return np.concatenate([piece[index, part] for piece, index in encoded])

    keys, weights, outcomes = joined("keys"), joined("weights"), joined("outcomes")
    labels = link.labels(outcomes).astype(np.float32)
    margins, passed = joined("margins") if earlier is None else np.array(earlier["margins"]), 0
    for piece, index in encoded if boosters else []:
        features = piece[index, "features"].T
        rows = slice(passed, passed := passed + len(features))
        with using_threads(threads):
            margins[rows] = add_margins(boosters, features, margins[rows])
    kept = None if training else outcomes
    del boosters, outcomes

    reference, max_bin = _reference(encoder.recipe)
    with using_threads(threads):
        matrix = xgboost.QuantileDMatrix(_Reader(encoded), ref=reference, max_bin=max_bin, nthread=threads)
    weighted = bool(np.any(weights != 1))
    # XGBoost takes the number of outputs from the labels' shape.
    indicators = link.kind == "shares" and len(start.constant) > 1
    shown = labels[:, None] == np.arange(len(start.constant)) if indicators else labels
    matrix.set_info(label=shown.astype(np.float32, copy=False), weight=weights if weighted else None)
    return Block(matrix, labels, weights if weighted else None, keys, margins, max_bin, kept)


def spill_margins(block: Block) -> SpillFile:
    return SpillFile({"margins": block.margins})


def _reference(recipe: Recipe) -> tuple[xgboost.QuantileDMatrix, int]:
    """A tiny matrix whose distinct values are the recipe's cuts. It spares XGBoost its sketch."""
    cuts = recipe.cuts
    length = max(map(len, cuts)) + 1
    values = np.full((length, len(cuts)), -BEYOND, np.float32)
    for index, each in enumerate(cuts):
        values[1 : len(each) + 1, index] = each
    max_bin = max(256, length + 1)
    return xgboost.QuantileDMatrix(values, max_bin=max_bin, nthread=1), max_bin


class _Reader(xgboost.DataIter):
    def __init__(self, encoded: list[tuple[SpillFile, int]]) -> None:
        super().__init__(release_data=True)
        self._encoded = encoded
        self.reset()

    def reset(self) -> None:
        self._waiting = iter(self._encoded)

    def next(self, input_data: Callable[..., Any]) -> bool:
        for piece, index in self._waiting:
            input_data(data=piece[index, "features"].T)
            return True
        return False
