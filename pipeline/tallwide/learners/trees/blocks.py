"""Taking blocks of rows in turn, each with the margins of all the trees so far."""

import math
from functools import partial
from typing import Any

from tallwide.data.batch import Selection
from tallwide.data.dataset import ClusterDataset, Dataset
from tallwide.learners.base import FitContext
from tallwide.learners.links import Link
from tallwide.learners.trees.matrix import encode_block, hold_block, spill_margins
from tallwide.learners.trees.parameters import needs_one_worker, user_parameters
from tallwide.learners.trees.predictor import BaseMargin
from tallwide.learners.trees.segments import Grown
from tallwide.sizes import IDLE_WORKER_BYTES, block_row_bytes, block_rows

_ONE_WORKER_ROWS, _ONE_WORKER_CELLS = 300_000, 8_000_000
_PEAK_OVER_BLOCK = 1.6


class BlockLoader:
    """One block is in memory at a time. The others' margins wait on disk, so no tree scores a row twice."""

    def __init__(self, context: FitContext, link: Link, start: BaseMargin, blocks: list[Selection]) -> None:
        self._context, self._link, self._start, self._blocks = context, link, start, blocks
        self.growers = _growers(context)
        """Every worker encodes its rows, but only these hold them and grow trees."""
        self._nothing = [None] * len(self.growers.shards)
        self._encoder = context.dataset.share(context.encoder)
        self._segments: dict[int, Any] = {}
        self._margins: dict[int, tuple[int, list[Any]]] = {}
        self._index: int | None = None
        self._block: list[Any] = []
        self._validation: list[Any] = []

    def hold(self, step: int, grown: list[Grown], validate: bool) -> tuple[list[Any], list[Any]]:
        """Each grower's share of this step's block, and of the validation rows."""
        context, dataset, index = self._context, self.growers, step % len(self._blocks)
        if validate and not self._validation:
            assert context.validation
            usual = block_rows(
                len(context.encoder.recipe.feature_columns), len(context.encoder.target.classes)
            )
            most = max(context.block_rows, usual) // 2
            rows = context.validation.part(0, most / context.dataset.count(context.validation))
            self._validation = self._build(rows, False, grown, 0, self._nothing)
        if index != self._index:
            if self._index is not None and grown:
                self._margins[self._index] = (step, dataset.each(spill_margins, self._block))
                dataset.wait(self._margins[self._index][1])
            self._block = []
            self._block = self._build(
                self._blocks[index], True, grown, *self._margins.pop(index, (0, self._nothing))
            )
            self._index = index
            dataset.wait(self._block + self._validation)
        return self._block, self._validation or self._nothing

    def _build(
        self, rows: Selection, training: bool, grown: list[Grown], known: int, margins: list[Any]
    ) -> list[Any]:
        """`margins` hold the first `known` steps."""
        dataset, growers = self._context.dataset, self.growers
        encode = partial(encode_block, rows, training, None if known else self._start)
        encoded = dataset.each(encode, [self._encoder] * len(dataset.shards), dataset.shards)
        if isinstance(dataset, ClusterDataset) and growers is not dataset:
            encoded = [dataset.moved_to_first(encoded)]
        for step in range(known, len(grown)):
            if step not in self._segments:
                self._segments[step] = dataset.share(grown[step].segment)
        since = [[self._segments[step] for step in range(known, len(grown))]] * len(encoded)
        build = partial(hold_block, training, self._link, self._start)
        return growers.each(build, [self._encoder] * len(encoded), encoded, growers.threads, margins, since)


def _growers(context: FitContext) -> Dataset:
    """Several workers need XGBoost's channel, which listens on every interface and is slower than threads."""
    dataset, encoder = context.dataset, context.encoder
    if not isinstance(dataset, ClusterDataset) or len(dataset.shards) == 1:
        return dataset
    rows = encoder.recipe.outcome.rows
    few = rows <= min(_ONE_WORKER_ROWS, _ONE_WORKER_CELLS / len(encoder.columns), context.block_rows)
    held = rows / math.ceil(rows / context.block_rows) * (1 + encoder.noise.copies)
    size = held * block_row_bytes(len(encoder.recipe.feature_columns), len(encoder.target.classes))
    room = min(it.memory_limit or math.inf for it in dataset.workers.infos)
    fits_here = dataset.workers.ours and IDLE_WORKER_BYTES + _PEAK_OVER_BLOCK * size < 0.9 * room
    alone = few or fits_here or needs_one_worker(user_parameters(context.settings))
    return dataset.first_worker() if alone else dataset
