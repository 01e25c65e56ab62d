"""Giving the rows on the workers' disks their keys, and then their places."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tallwide.data import shard
from tallwide.data.batch import NOT_TEST
from tallwide.data.identity import earlier_duplicates, runs_in_range
from tallwide.data.ingest import Stored
from tallwide.data.pool import ClusterPool
from tallwide.data.split import Splitter, Survey

LARGEST_VALIDATION_SHARE = 0.2
_HASHES_PER_TASK = 1_000_000


class KeyedRows:
    def __init__(self, held: ClusterPool, rows: int) -> None:
        parts = math.ceil(rows / _HASHES_PER_TASK)

        def find_duplicates(part: int) -> Any:
            runs = held.each(partial(_runs, part, parts), held.shards)
            return held.team.submit(earlier_duplicates, *runs, on=held.addresses[part % len(held.addresses)])

        # A few slices of the hash space at a time, so that memory does not follow the table.
        found = held.team.completed(map(find_duplicates, range(parts)), window=len(held.addresses))
        self._held, self._rows = held, rows
        self._duplicates = [[future for _, future in found]] * len(held.shards)
        self._last: tuple[Survey, Splitter, ClusterPool] | None = None
        self.repeats = 0.0

    def split(self, splitter: Splitter, has_classes: bool) -> tuple[ClusterPool, Splitter]:
        """A second call repeats only the passes whose answer could differ."""
        held, last = self._held, self._last
        if last and last[1].grouping != splitter.grouping:
            last = None
        if last:
            survey = last[0]
        else:
            survey, repeated = held.merged(
                held.each(partial(shard.survey, splitter), held.shards, self._duplicates)
            )
            self.repeats = repeated / self._rows
        splitter = splitter.informed(
            survey, splitter.split.validation or LARGEST_VALIDATION_SHARE, has_classes
        )
        if last and last[1].rescued == splitter.rescued:
            return last[2], last[1]
        pool = self._placed(splitter)
        if splitter.grouping or splitter.split.time:
            share = pool.count(NOT_TEST.within(0, 0.1)) / max(pool.count(NOT_TEST), 1)
            if not 0 < share < 0.9:
                pool = self._placed(splitter := replace(splitter, validate_by_row=True))
        self._last = (survey, splitter, pool)
        return pool, splitter

    def _placed(self, splitter: Splitter) -> ClusterPool:
        held = self._held
        shards = held.each(partial(shard.Shard.of, splitter), held.shards, self._duplicates)
        return ClusterPool(held.team, dict(zip(held.addresses, shards, strict=True)))


def _runs(part: int, parts: int, partitions: dict[int, Stored]) -> np.ndarray:
    return runs_in_range(shard.numbered_hashes(partitions), part, parts)
