"""A table as partitions that workers read for themselves."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import groupby
from typing import TYPE_CHECKING, Any, Protocol

import pyarrow as pa

from tallwide import progress
from tallwide.data.io.derived import Derived, derive
from tallwide.data.io.filters import ScanFilter, TextFilter
from tallwide.data.schema import Schema, conform
from tallwide.data.vectors import may_be_vectors
from tallwide.sizes import BATCH_BYTES, CELL_BYTES, batch_rows, rows_in_batch

if TYPE_CHECKING:
    from tallwide.execution.workers import Workers

_PARTITION_CELLS, _SENT_CELLS = 40_000_000, 6_000_000
_LIST_CELLS = 300
_PARTITION_ROWS = 1_000_000
_LEAST_SHARE_ROWS = 2_000


class Container(Protocol):
    """Holds row groups: a Parquet file, or a piece of a data frame or of a CSV file."""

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
    derived: dict[str, Derived]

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
        for table in self._read(payloads):
            waiting.append(table)
            rows, size = rows + len(table), size + table.nbytes
            if rows >= batch_rows(len(self.types)) * 0.6 or size >= 2 * BATCH_BYTES:
                yield pa.concat_tables(waiting)
                waiting, rows, size = [], 0, 0
        if rows:
            yield pa.concat_tables(waiting)

    def _read(self, payloads: Any) -> Iterator[pa.Table]:
        stored = {name: it for name, it in self.types.items() if name not in self.derived}
        stored |= {it.column: it.stored_type for it in self.derived.values()}
        for _, same in groupby(self.spans, key=lambda span: id(span.container)):
            spans = list(same)
            container = spans[0].container
            for table in container.read(spans, list(stored), payloads):
                whole = conform(table, stored, container.keys)
                # A sparse vector may grow a thousandfold.
                step = batch_rows(len(self.types)) if self.derived else len(whole)
                for start in range(0, len(whole), step or 1):
                    yield self._finished(whole.slice(start, step))

    def _finished(self, table: pa.Table) -> pa.Table:
        table = derive(table, list(self.types), self.derived) if self.derived else table
        for row_filter in self.filters:
            table = table.filter(row_filter.matches(table[row_filter.column]))
        return table.select(self.columns)


@dataclass(frozen=True)
class Source:
    name: str
    schema: Schema
    spans: list[Span]
    filters: list[ScanFilter | TextFilter] = field(default_factory=list)
    files: list[dict[str, Any]] = field(default_factory=list)
    payloads: dict[int, Any] = field(default_factory=dict)
    """For a data frame or CSV files, the pieces that hold the rows, by row group."""
    on_workers: bool = False
    """The payloads are futures."""
    derived: dict[str, Derived] = field(default_factory=dict)
    delimiter: str | None = None
    """Set for CSV files, whose columns are all text."""
    snapshot: dict[str, Any] | None = None
    """The `format` and `version` of a Delta or Iceberg table."""
    notes: list[str] = field(default_factory=list)

    @property
    def rows(self) -> int:
        """Before filtering."""
        return sum(map(len, self.spans))

    @property
    def cells(self) -> int:
        """A column of lists may stand for many."""
        return self.rows * sum(_LIST_CELLS if may_be_vectors(it) else 1 for it in self.schema.types.values())

    def head(self) -> "Source":
        """What can be read without workers, which for a source is all of it."""
        return self

    def partitions(self, columns: Sequence[str], threads: int = 1) -> list[Partition]:
        """Consecutive runs of rows, enough of them to give each thread an even share."""
        needed = dict.fromkeys([*columns, *(row_filter.column for row_filter in self.filters)])
        types = {
            name: self.schema.types[name] if name in self.schema.types else self.derived[name].stored_type
            for name in needed
        }
        derived = {name: self.derived[name] for name in needed if name in self.derived}
        # A payload may have to travel to its reader, whole and through memory.
        cells = _SENT_CELLS if self.on_workers else _PARTITION_CELLS
        width = max(len(types), len(self.schema.types) * self.on_workers, 1)
        most = max(1, min(cells // width, _PARTITION_ROWS))
        count = threads * max(2, math.ceil(self.rows / most / threads))
        size = max(math.ceil(self.rows / count), _LEAST_SHARE_ROWS)
        runs: dict[int, list[Span]] = {}
        passed = 0
        for whole in self.spans:
            # Each reader of a row group decodes it from its start, so cut it no finer than the threads need.
            for span in _cut(whole, min(threads, math.ceil(len(whole) / size))):
                runs.setdefault((passed + len(span) // 2) // size, []).append(span)
                passed += len(span)
        return [
            Partition(spans, types, list(columns), self.filters, derived) for spans in runs.values() or [[]]
        ]

    def payloads_of(self, partition: Partition) -> dict[int, Any]:
        return {span.group: self.payloads[span.group] for span in partition.spans if self.payloads}

    def map(
        self,
        function: Callable[[Partition, Any], Any],
        partitions: Sequence[Partition],
        workers: "Workers",
        label: str,
    ) -> list[tuple[str, Any]]:
        """Each partition's worker, and its finished future."""
        homes = workers.spread([it.rows for it in partitions])
        futures = (
            workers.submit(partial(function, it), self.payloads_of(it), on=home)
            for it, home in zip(partitions, homes, strict=True)
        )
        done = {}
        with progress.stage(label, len(partitions)) as advance:
            # A worker fetches the payloads of all its waiting tasks at once.
            for position, future in workers.completed(
                futures, workers.threads + 1 if self.on_workers else None
            ):
                done[position] = future
                advance(1)
        return [(home, done[position]) for position, home in enumerate(homes)]

    def tables(self, columns: Sequence[str]) -> Iterator[pa.Table]:
        """Read in this process."""
        for partition in self.partitions(columns):
            yield from partition.tables(self.payloads_of(partition))


def _cut(span: Span, parts: int) -> Iterator[Span]:
    for part in range(parts):
        start, stop = (span.start + len(span) * edge // parts for edge in (part, part + 1))
        yield replace(span, start=start, stop=stop)
