"""Giving the rows on the workers' disks their keys, and then their fold coordinates."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

from tallwide.data import shard
from tallwide.data.batch import NOT_TEST
from tallwide.data.dataset import ClusterDataset
from tallwide.data.identity import earlier_duplicates, runs_in_range
from tallwide.data.ingest import StoredPartition
from tallwide.data.split import Splitter, Survey
from tallwide.execution.spill import SpillFile

_SORTED_AT_ONCE = 1_000_000
_SENDERS_FOR_A_SLICE = 4
"""More workers send more slices in one task, so that the scheduler's tasks do not multiply by them."""


class KeyedRows:
    def __init__(self, held: ClusterDataset, rows: int) -> None:
        slices = math.ceil(rows / _SORTED_AT_ONCE)
        together = math.ceil(len(held.shards) / _SENDERS_FOR_A_SLICE)

        def find_duplicates(first: int) -> Any:
            runs = held.each(partial(_runs, range(slices)[first : first + together], slices), held.shards)
            return held.workers.submit(
                _duplicates, *runs, on=held.addresses[first // together % len(held.addresses)]
            )

        # A few slices of the hash space at a time, so that memory does not follow the table.
        tasks = map(find_duplicates, range(0, slices, together))
        found = [future for _, future in held.workers.completed(tasks, window=len(held.addresses))]
        self._held, self._rows = held, rows
        self._duplicates = [found] * len(held.shards)
        self._last: tuple[Survey, Splitter, ClusterDataset] | None = None
        self.repeats = 0.0

    def split(self, splitter: Splitter, has_classes: bool) -> tuple[ClusterDataset, Splitter]:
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
        splitter = splitter.informed(survey, has_classes)
        if last and last[1].rescued == splitter.rescued:
            return last[2], last[1]
        dataset = self.split_by(splitter)
        if splitter.grouping or splitter.split.time:
            share = dataset.count(NOT_TEST.within(0, 0.1)) / max(dataset.count(NOT_TEST), 1)
            if not 0 < share < 0.9:
                dataset = self.split_by(splitter := replace(splitter, validate_by_row=True))
        self._last = (survey, splitter, dataset)
        return dataset, splitter

    def split_by(self, splitter: Splitter) -> ClusterDataset:
        held = self._held
        shards = held.each(partial(shard.Shard.of, splitter), held.shards, self._duplicates)
        return ClusterDataset(held.workers, dict(zip(held.addresses, shards, strict=True)))


def _runs(chosen: range, slices: int, partitions: dict[int, StoredPartition]) -> SpillFile:
    runs = SpillFile()
    for it in chosen:
        runs[it] = runs_in_range(shard.numbered_hashes(partitions), it, slices)
    return runs


def _duplicates(*sent: SpillFile) -> list[SpillFile]:
    found = (earlier_duplicates(*(runs[it] for runs in sent)) for it in sent[0])
    return [it for it in found if it.nbytes_on_disk]
