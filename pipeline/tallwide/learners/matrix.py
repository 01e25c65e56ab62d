"""One worker's share of a block of rows, as XGBoost's binned matrix."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import xgboost

from tallwide.data.batch import Rows, Selection
from tallwide.data.scratch import Stash
from tallwide.learners.lesson import Feed
from tallwide.learners.links import Link
from tallwide.learners.trees import Start, add_margins, load_booster
from tallwide.preprocess.numbers import BEYOND
from tallwide.preprocess.recipe import Recipe


@dataclass
class Block:
    matrix: xgboost.QuantileDMatrix
    labels: np.ndarray
    weights: np.ndarray | None
    keys: np.ndarray
    margins: np.ndarray
    """The sum of the trees so far."""
    max_bin: int


@contextmanager
def using_threads(threads: int) -> Iterator[None]:
    """Dask sets OMP_NUM_THREADS to 1, and XGBoost lets that cap its own `nthread`."""
    xgboost.set_config(nthread=threads)
    try:
        yield
    finally:
        xgboost.set_config(nthread=1)


def hold_block(
    rows: Selection,
    training: bool,
    link: Link,
    start: Start,
    feed: Feed,
    shard: Rows,
    threads: int,
    earlier: Stash | None = None,
    segments: list[bytes] | None = None,
) -> Block:
    """`earlier` holds these rows' margins at the last visit, and `segments` the trees grown since."""
    boosters = [load_booster(segment, threads) for segment in segments or []]
    # XGBoost reads its input several times, so the features wait on disk rather than be encoded again.
    encoded = Stash()
    parts = []
    passed = 0
    for index, examples in enumerate(feed.examples(shard, rows, training)):
        count = len(examples.keys)
        margins = (
            start.margins(examples.features)
            if earlier is None
            else earlier["margins"][passed : passed + count]
        )
        with using_threads(threads):
            margins = np.array(add_margins(boosters, examples.features, margins))
        encoded[index] = examples.features.T
        labels, weights = (
            link.labels(examples.outcomes).astype(np.float32),
            examples.weights.astype(np.float32),
        )
        parts.append((labels, weights, examples.keys, margins))
        passed += count
    if not parts:
        # A worker with no rows would hang the others. One row that weighs nothing changes no sum.
        encoded[0] = np.zeros((len(feed.recipe.feature_columns), 1), np.float32)
        label = link.labels(np.array([feed.recipe.outcome.low], np.float32))
        parts.append((label, np.zeros(1, np.float32), np.zeros(1, np.uint64), start.margins(encoded[0].T)))
    labels, weights, keys, margins = (np.concatenate(pieces) for pieces in zip(*parts, strict=True))
    del parts, boosters

    reference, max_bin = _reference(feed.recipe)
    with using_threads(threads):
        matrix = xgboost.QuantileDMatrix(_Reader(encoded), ref=reference, max_bin=max_bin, nthread=threads)
    weighted = bool(np.any(weights != 1))
    # XGBoost takes the number of outputs from the labels' shape.
    indicators = link.kind == "shares" and len(start.constant) > 1
    shown = labels[:, None] == np.arange(len(start.constant)) if indicators else labels
    matrix.set_info(label=shown.astype(np.float32, copy=False), weight=weights if weighted else None)
    return Block(matrix, labels, weights if weighted else None, keys, margins, max_bin)


def stash_margins(block: Block) -> Stash:
    return Stash({"margins": block.margins})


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
    def __init__(self, encoded: Stash) -> None:
        super().__init__(release_data=True)
        self._encoded = encoded
        self.reset()

    def reset(self) -> None:
        self._waiting = iter(self._encoded)

    def next(self, input_data: Callable[..., Any]) -> bool:
        index = next(self._waiting, None)
        if index is not None:
            input_data(data=self._encoded[index].T)
        return index is not None
