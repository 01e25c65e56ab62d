"""Taking blocks of rows in turn, each with the margins of all the trees so far."""

import math
from functools import partial
from typing import Any

from tallwide.data.batch import Selection
from tallwide.data.pool import ClusterPool, Pool
from tallwide.learners.growing import Grown
from tallwide.learners.lesson import Lesson
from tallwide.learners.links import Link
from tallwide.learners.matrix import encode_block, hold_block, stash_margins
from tallwide.learners.parameters import needs_one_worker, user_parameters
from tallwide.learners.trees import Start
from tallwide.sizes import IDLE_WORKER_BYTES, block_row_bytes, block_rows

_ONE_WORKER_ROWS, _ONE_WORKER_CELLS = 300_000, 8_000_000
_PEAK_OVER_BLOCK = 1.6


class Rotation:
    """One block is in memory at a time. The others' margins wait on disk, so no tree scores a row twice."""

    def __init__(self, lesson: Lesson, link: Link, start: Start, blocks: list[Selection]) -> None:
        self._lesson, self._link, self._start, self._blocks = lesson, link, start, blocks
        self.growers = _growers(lesson)
        """Every worker encodes its rows, but only these hold them and grow trees."""
        self._nothing = [None] * len(self.growers.shards)
        self._feed = lesson.pool.share(lesson.feed)
        self._segments: dict[int, Any] = {}
        self._margins: dict[int, tuple[int, list[Any]]] = {}
        self._index: int | None = None
        self._block: list[Any] = []
        self._validation: list[Any] = []

    def hold(self, step: int, grown: list[Grown], validate: bool) -> tuple[list[Any], list[Any]]:
        """Each grower's share of this step's block, and of the validation rows."""
        lesson, pool, index = self._lesson, self.growers, step % len(self._blocks)
        if validate and not self._validation:
            assert lesson.validation
            usual = block_rows(len(lesson.feed.recipe.feature_columns), len(lesson.feed.target.classes))
            most = max(lesson.block_rows, usual) // 2
            rows = lesson.validation.part(0, most / lesson.pool.count(lesson.validation))
            self._validation = self._build(rows, False, grown, 0, self._nothing)
        if index != self._index:
            if self._index is not None and grown:
                self._margins[self._index] = (step, pool.each(stash_margins, self._block))
                pool.wait(self._margins[self._index][1])
            self._block = []
            self._block = self._build(
                self._blocks[index], True, grown, *self._margins.pop(index, (0, self._nothing))
            )
            self._index = index
            pool.wait(self._block + self._validation)
        return self._block, self._validation or self._nothing

    def _build(
        self, rows: Selection, training: bool, grown: list[Grown], known: int, margins: list[Any]
    ) -> list[Any]:
        """`margins` hold the first `known` steps."""
        pool, growers = self._lesson.pool, self.growers
        encode = partial(encode_block, rows, training, None if known else self._start)
        encoded = pool.each(encode, [self._feed] * len(pool.shards), pool.shards)
        if isinstance(pool, ClusterPool) and growers is not pool:
            encoded = [pool.moved_to_first(encoded)]
        for step in range(known, len(grown)):
            if step not in self._segments:
                self._segments[step] = pool.share(grown[step].segment)
        since = [[self._segments[step] for step in range(known, len(grown))]] * len(encoded)
        build = partial(hold_block, training, self._link, self._start)
        return growers.each(build, [self._feed] * len(encoded), encoded, growers.threads, margins, since)


def _growers(lesson: Lesson) -> Pool:
    """Several workers need XGBoost's channel, which listens on every interface and is slower than threads."""
    pool, feed = lesson.pool, lesson.feed
    if not isinstance(pool, ClusterPool) or len(pool.shards) == 1:
        return pool
    rows = feed.recipe.outcome.rows
    few = rows <= min(_ONE_WORKER_ROWS, _ONE_WORKER_CELLS / len(feed.columns), lesson.block_rows)
    held = rows / math.ceil(rows / lesson.block_rows) * (1 + feed.noise.copies)
    size = held * block_row_bytes(len(feed.recipe.feature_columns), len(feed.target.classes))
    room = min(it.memory_limit or math.inf for it in pool.team.members)
    fits_here = pool.team.ours and IDLE_WORKER_BYTES + _PEAK_OVER_BLOCK * size < 0.9 * room
    alone = few or fits_here or needs_one_worker(user_parameters(lesson.settings))
    return pool.first_worker() if alone else pool
