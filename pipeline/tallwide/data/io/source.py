"""A table as partitions that workers read for themselves."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any, Protocol

import pyarrow as pa

from tallwide.data.io.filters import ScanFilter, TextFilter
from tallwide.data.schema import Schema, conform
from tallwide.sizes import BATCH_BYTES, CELL_BYTES, batch_rows, rows_in_batch

_PARTITION_CELLS = 40_000_000
_PARTITION_ROWS = 1_000_000
_LEAST_SHARE_ROWS = 2_000


class Container(Protocol):
    """Holds row groups: a Parquet file, or a piece of a data frame."""

    @property
    def keys(self) -> Mapping[str, pa.Scalar]: ...

    def read(self, groups: Sequence["Span"], columns: list[str], payloads: Any) -> Iterator[pa.Table]: ...


@dataclass(frozen=True)
class Span:
    """Some rows of one row group."""

    container: Container
    group: int
    start: int
    stop: int

    def __len__(self) -> int:
        return self.stop - self.start


def bytes_of(table: pa.Table | pa.RecordBatch) -> int:
    """As Arrow holds it once dictionaries are decoded, or as plain arrays if they take more."""
    decoded = sum(
        len(chunk) * chunk.dictionary.nbytes // max(len(chunk.dictionary), 1)
        for column in table.columns
        if pa.types.is_dictionary(column.type)
        for chunk in getattr(column, "chunks", [column])
    )
    return max(table.nbytes + decoded, CELL_BYTES * table.num_columns * len(table))


def rows_like(table: pa.Table | pa.RecordBatch) -> int:
    """How many rows such as these make a batch."""
    return rows_in_batch(bytes_of(table) / max(len(table), 1))


@dataclass(frozen=True)
class Partition:
    spans: list[Span]
    types: dict[str, pa.DataType]
    """Of the columns asked for and those that the filters need."""
    columns: list[str]
    filters: list[ScanFilter | TextFilter]

    @property
    def rows(self) -> int:
        """Before filtering."""
        return sum(map(len, self.spans))

    def empty(self) -> pa.Table:
        return pa.table({name: pa.nulls(0, self.types[name]) for name in self.columns})

    def tables(self, payloads: Any = None) -> Iterator[pa.Table]:
        """The rows in order, in tables of a bounded size however the files were cut."""
        waiting: list[pa.Table] = []
        rows = size = 0
        for _, same in groupby(self.spans, key=lambda span: id(span.container)):
            spans = list(same)
            container = spans[0].container
            for table in container.read(spans, list(self.types), payloads):
                table = conform(table, self.types, container.keys)
                for row_filter in self.filters:
                    table = table.filter(row_filter.matches(table[row_filter.column]))
                waiting.append(table.select(self.columns))
                rows, size = rows + len(table), size + table.nbytes
                if rows >= batch_rows(len(self.types)) * 0.6 or size >= 2 * BATCH_BYTES:
                    yield pa.concat_tables(waiting)
                    waiting, rows, size = [], 0, 0
        if rows:
            yield pa.concat_tables(waiting)


@dataclass(frozen=True)
class Source:
    name: str
    schema: Schema
    spans: list[Span]
    filters: list[ScanFilter | TextFilter]
    files: list[dict[str, Any]] = field(default_factory=list)
    payloads: dict[int, Any] = field(default_factory=dict)
    """For a data frame, its pieces by row group: Dask futures, or tables when there is no cluster."""

    @property
    def rows(self) -> int:
        """Before filtering."""
        return sum(map(len, self.spans))

    def partitions(self, columns: Sequence[str], threads: int = 1) -> list[Partition]:
        """Consecutive runs of rows, enough of them to give each thread an even share."""
        needed = dict.fromkeys([*columns, *(row_filter.column for row_filter in self.filters)])
        types = {name: self.schema.types[name] for name in needed}
        most = max(1, min(_PARTITION_CELLS // max(len(types), 1), _PARTITION_ROWS))
        count = threads * max(2, math.ceil(self.rows / most / threads))
        size = max(math.ceil(self.rows / count), _LEAST_SHARE_ROWS)
        runs: dict[int, list[Span]] = {}
        passed = 0
        for whole in self.spans:
            # Each reader of a row group decodes it from its start, so cut it no finer than the threads need.
            for span in _cut(whole, min(threads, math.ceil(len(whole) / size))):
                runs.setdefault((passed + len(span) // 2) // size, []).append(span)
                passed += len(span)
        return [Partition(spans, types, list(columns), self.filters) for spans in runs.values() or [[]]]

    def payloads_of(self, partition: Partition) -> dict[int, Any]:
        return {span.group: self.payloads[span.group] for span in partition.spans if self.payloads}

    def tables(self, columns: Sequence[str]) -> Iterator[pa.Table]:
        """Read in this process."""
        for partition in self.partitions(columns):
            yield from partition.tables(self.payloads_of(partition))


def _cut(span: Span, parts: int) -> Iterator[Span]:
    for part in range(parts):
        start, stop = (span.start + len(span) * edge // parts for edge in (part, part + 1))
        yield replace(span, start=start, stop=stop)
