"""The keyed and placed rows that one worker holds."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from tallwide.data.batch import Batch, Columns, Selection, coalesce
from tallwide.data.identity import row_keys
from tallwide.data.ingest import Stored
from tallwide.data.scratch import Stash
from tallwide.data.source import batch_rows
from tallwide.data.split import Splitter, Survey
from tallwide.summaries import merge_all

_CHUNKS_PER_PARTITION = 2**32


def numbered_hashes(partitions: dict[int, Stored]) -> Iterator[tuple[int, np.ndarray]]:
    for number, stored in partitions.items():
        for chunk in range(len(stored.layouts)):
            yield number * _CHUNKS_PER_PARTITION + chunk, stored.hashes(chunk)


def survey(splitter: Splitter, partitions: dict[int, Stored], duplicates: list[Stash]) -> Survey:
    keyed = _keyed(splitter, partitions, duplicates)
    return merge_all(splitter.survey(columns, keys) for _, _, columns, keys in keyed)


@dataclass(frozen=True)
class Shard:
    chunks: list[tuple[Stored, int]]
    index: Stash

    @classmethod
    def of(cls, splitter: Splitter, partitions: dict[int, Stored], duplicates: list[Stash]) -> "Shard":
        shard = cls([], Stash())
        for position, (stored, chunk, columns, keys) in enumerate(_keyed(splitter, partitions, duplicates)):
            order = np.argsort(keys, kind="stable").astype(np.int32)
            shard.index[position, "rows"] = order
            shard.index[position, "keys"] = keys[order]
            shard.index[position, "places"] = splitter.places(columns, keys)[order]
            shard.chunks.append((stored, chunk))
        return shard

    def batches(self, selection: Selection, columns: Sequence[str]) -> Iterator[Batch]:
        return coalesce(self._slices(selection, columns), batch_rows(len(columns)) // 2)

    def _slices(self, selection: Selection, columns: Sequence[str]) -> Iterator[Batch]:
        for position, (stored, chunk) in enumerate(self.chunks):
            keys, places = self.index[position, "keys"], self.index[position, "places"]
            if len(chosen := selection.positions(keys, places)):
                rows = self.index[position, "rows"][chosen]
                yield Batch(stored.read(chunk, columns, rows), keys[chosen], places[chosen])


def _keyed(
    splitter: Splitter, partitions: dict[int, Stored], duplicates: list[Stash]
) -> Iterator[tuple[Stored, int, Columns, np.ndarray]]:
    duplicates = [stash for stash in duplicates if stash.nbytes_on_disk]
    for number, hashes in numbered_hashes(partitions):
        partition, chunk = divmod(number, _CHUNKS_PER_PARTITION)
        stored = partitions[partition]
        yield stored, chunk, stored.read(chunk, splitter.columns), row_keys(number, hashes, duplicates)
