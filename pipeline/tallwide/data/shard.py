"""The rows, with their keys and fold coordinates, that one worker holds."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from tallwide.data.batch import Batch, Columns, RowFilter, Selection, coalesce
from tallwide.data.identity import row_keys
from tallwide.data.ingest import StoredPartition
from tallwide.data.split import Splitter, Survey
from tallwide.execution.spill import SpillFile
from tallwide.sizes import batch_rows
from tallwide.summaries import merge_all

_CHUNKS_PER_PARTITION = 2**32
_INDEX = ("rows", "keys", "coordinates")
Duplicates = list[list[SpillFile]]
"""What each task found in its slices of the hash space."""


def numbered_hashes(partitions: dict[int, StoredPartition]) -> Iterator[tuple[int, np.ndarray]]:
    for number, stored in partitions.items():
        for chunk in range(len(stored.layouts)):
            yield number * _CHUNKS_PER_PARTITION + chunk, stored.hashes(chunk)


def survey(
    splitter: Splitter, partitions: dict[int, StoredPartition], duplicates: Duplicates
) -> tuple[Survey, int]:
    """And how many rows repeat an earlier one."""
    return merge_all(
        (splitter.survey(columns, keys), int((keys != stored.hashes(chunk)).sum()))
        for stored, chunk, columns, keys in _keyed(splitter, partitions, duplicates)
    )


@dataclass(frozen=True)
class Shard:
    chunks: list[tuple[StoredPartition, int]]
    index: SpillFile
    added: tuple[str, ...] = ()
    """Columns that are kept with the index."""

    @classmethod
    def of(
        cls, splitter: Splitter, partitions: dict[int, StoredPartition], duplicates: Duplicates
    ) -> "Shard":
        shard = cls([], SpillFile())
        for position, (stored, chunk, columns, keys) in enumerate(_keyed(splitter, partitions, duplicates)):
            order = np.argsort(keys, kind="stable").astype(np.int32)
            shard.index[position, "rows"] = order
            shard.index[position, "keys"] = keys[order]
            shard.index[position, "coordinates"] = splitter.coordinates(columns, keys)[order]
            shard.chunks.append((stored, chunk))
        return shard

    def where(self, row_filter: RowFilter) -> "Shard":
        """Only the index is new."""
        index = SpillFile()
        for position in range(len(self.chunks)):
            kept = row_filter.keeps(self._read(position, slice(None), row_filter.columns))
            for part in (*_INDEX, *self.added):
                index[position, part] = self.index[position, part][kept]
        return Shard(self.chunks, index, self.added)

    def extended(self, derive: Callable[[Batch], Columns], columns: Sequence[str]) -> "Shard":
        """With columns that are worked out once, from `columns`."""
        index, derived = SpillFile(), {}
        for name in self.index:
            index[name] = self.index[name]
        for position in range(len(self.chunks)):
            for name, values in (derived := derive(self._read(position, slice(None), columns))).items():
                index[position, name] = values
        return Shard(self.chunks, index, (*self.added, *derived))

    def batches(self, selection: Selection, columns: Sequence[str]) -> Iterator[Batch]:
        return coalesce(self._slices(selection, columns), batch_rows(len(columns)) // 2)

    def positions_in(self, number: int, selection: Selection) -> Iterator[np.ndarray]:
        """Where these rows are in one of the source's partitions, if that was recorded."""
        for position, (stored, chunk) in enumerate(self.chunks):
            if stored.number == number:
                chosen = selection.positions(
                    self.index[position, "keys"], self.index[position, "coordinates"]
                )
                yield stored.spilled[chunk, "positions"][self.index[position, "rows"][chosen]]

    def _slices(self, selection: Selection, columns: Sequence[str]) -> Iterator[Batch]:
        for position in range(len(self.chunks)):
            if len(
                chosen := selection.positions(
                    self.index[position, "keys"], self.index[position, "coordinates"]
                )
            ):
                yield self._read(position, chosen, columns)

    def _read(self, position: int, chosen: Any, columns: Sequence[str]) -> Batch:
        stored, chunk = self.chunks[position]
        rows, keys, coordinates = (self.index[position, part][chosen] for part in _INDEX)
        added = {name: self.index[position, name][chosen] for name in columns if name in self.added}
        return Batch(
            stored.read(chunk, [name for name in columns if name not in added], rows) | added,
            keys,
            coordinates,
        )


def _keyed(
    splitter: Splitter, partitions: dict[int, StoredPartition], duplicates: Duplicates
) -> Iterator[tuple[StoredPartition, int, Columns, np.ndarray]]:
    repeated = list(chain.from_iterable(duplicates))
    for number, hashes in numbered_hashes(partitions):
        partition, chunk = divmod(number, _CHUNKS_PER_PARTITION)
        stored = partitions[partition]
        stored.number = partition
        yield stored, chunk, stored.read(chunk, splitter.columns), row_keys(number, hashes, repeated)
