"""Taking blocks of rows in turn, each with the margins of all the trees so far."""

from functools import partial
from typing import Any

from tallwide.data.batch import Selection
from tallwide.learners.growing import Grown
from tallwide.learners.lesson import Lesson
from tallwide.learners.links import Link
from tallwide.learners.matrix import hold_block, stash_margins
from tallwide.learners.trees import Start


class Rotation:
    """One block is in memory at a time. The others' margins wait on disk, so no tree scores a row twice."""

    def __init__(self, lesson: Lesson, link: Link, start: Start, blocks: list[Selection]) -> None:
        self._lesson, self._link, self._start, self._blocks = lesson, link, start, blocks
        self._nothing = [None] * len(lesson.pool.shards)
        self._feed = [lesson.pool.share(lesson.feed)] * len(self._nothing)
        self._segments: dict[int, Any] = {}
        self._margins: dict[int, tuple[int, list[Any]]] = {}
        self._index: int | None = None
        self._block: list[Any] = []
        self._validation: list[Any] = []

    def hold(self, step: int, grown: list[Grown], validate: bool) -> tuple[list[Any], list[Any]]:
        """Each worker's share of this step's block, and of the validation rows."""
        pool, index = self._lesson.pool, step % len(self._blocks)
        if validate and not self._validation:
            assert self._lesson.validation
            self._validation = self._build(self._lesson.validation, False, grown, 0, self._nothing)
        if index != self._index:
            if self._index is not None:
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
        pool = self._lesson.pool
        for step in range(known, len(grown)):
            if step not in self._segments:
                self._segments[step] = pool.share(grown[step].segment)
        since = [[self._segments[step] for step in range(known, len(grown))]] * len(pool.shards)
        build = partial(hold_block, rows, training, self._link, self._start)
        return pool.each(build, self._feed, pool.shards, pool.threads, margins, since)
