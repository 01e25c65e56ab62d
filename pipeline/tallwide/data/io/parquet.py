"""Parquet files as a source. Opening reads only their footers."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from tallwide import storage
from tallwide.data.io.files import REMOTE_REQUESTS, File
from tallwide.data.io.filters import row_filters
from tallwide.data.io.snapshot import Snapshot, stored_names
from tallwide.data.io.source import Source, Span, rows_like
from tallwide.data.schema import Kind, Schema, flattened, kind_of, leaf_types, unify
from tallwide.settings.schema import Settings
from tallwide.sizes import batch_rows, rows_in_batch

_FIRST_ROWS, _GROWTH = 256, 16


@dataclass(frozen=True)
class ParquetContainer:
    file: File
    keys: Mapping[str, pa.Scalar]
    live: pa.Array | None = None
    """For each row, whether it has not been deleted. Spans count only those that have not."""
    names: Mapping[str, str] | None = None
    """In a Delta or Iceberg table, the name that each column has in this file."""

    def __str__(self) -> str:
        return str(self.file)

    def read(self, groups: Sequence[Span], columns: list[str], payloads: Any) -> Iterator[pa.Table]:
        self.file.check_unchanged()
        with self.file.parquet() as parquet:
            for span in groups:
                passed = 0
                for batch in self._tables(parquet, span.group, columns):
                    first, last = max(span.start - passed, 0), min(span.stop - passed, len(batch))
                    if first < last:
                        yield batch.slice(first, last - first)
                    passed += len(batch)
                    if passed >= span.stop:
                        break
        self.file.check_unchanged()

    def _tables(self, parquet: pq.ParquetFile, group: int, columns: list[str]) -> Iterator[pa.Table]:
        names = {it: self.names[it] for it in columns if it in self.names} if self.names is not None else {}
        passed = (
            0 if self.live is None else sum(parquet.metadata.row_group(it).num_rows for it in range(group))
        )
        for batch in _batches(parquet, group, columns if self.names is None else list(names.values())):
            table = pa.Table.from_batches([batch])
            if self.names is not None:
                stored = flattened(table)
                table = pa.table({now: stored[it] for now, it in names.items()} or {"": pa.nulls(len(table))})
            yield table if self.live is None else table.filter(self.live.slice(passed, len(table)))
            passed += len(batch)


def _batches(parquet: pq.ParquetFile, group: int, columns: list[str]) -> Iterator[pa.RecordBatch]:
    """Sized by bytes. The footer gives those of text and lists, and reading shows what a dictionary hides."""
    wanted, about = set(columns), parquet.metadata.row_group(group)
    chunks = (about.column(index) for index in range(about.num_columns))
    varying = [
        it
        for it in chunks
        if (it.physical_type.endswith("BYTE_ARRAY") or it.num_values > about.num_rows)
        and not wanted.isdisjoint([it.path_in_schema, it.path_in_schema.partition(".")[0]])
    ]
    size = most = batch_rows(len(columns))
    if varying:
        most = min(most, rows_in_batch(sum(it.total_uncompressed_size for it in varying) / about.num_rows))
        size = min(most, _FIRST_ROWS)
    for batch in parquet.iter_batches(size, [group], columns, use_threads=False):
        yield batch
        if varying:
            parquet.reader.set_batch_size(size := min(most, rows_like(batch), _GROWTH * size))


@dataclass(frozen=True)
class _Footer:
    schema: pa.Schema
    group_rows: list[int]
    bounds: list[dict[str, tuple[Any, Any]]]
    names: dict[str, str] | None


def open_parquet(
    name: str,
    containers: list[ParquetContainer],
    settings: Settings,
    expected: Mapping[str, Kind],
    snapshot: Snapshot | None,
) -> Source:
    """Row groups that cannot pass the filters are left out. The filters themselves are not yet set."""
    conditions = settings.data.filter
    footers = _read_footers(containers, {it.column for it in conditions}, snapshot)
    if snapshot:
        schema = unify([(name, snapshot.schema, frozenset())])
    else:
        schema = _common_schema(containers, footers, set(settings.unread), expected)
    usable = [it for it in conditions if it.column in schema.types.keys() - settings.data.types.keys()]
    filters, spans, seen = row_filters(usable, schema), [], []
    for container, footer in zip(containers, footers, strict=True):
        counts, live = footer.group_rows, container.live
        if live is not None:
            live = pa.concat_arrays([live, pa.repeat(True, sum(counts) - len(live))])
            counts = [
                live[end - rows : end].true_count
                for rows, end in zip(counts, accumulate(counts), strict=True)
            ]
        container = replace(container, live=live, names=footer.names)
        seen.append(container.file.identity | {"rows": sum(counts)})
        spans += [
            Span(container, group, 0, rows)
            for group, rows in enumerate(counts)
            if rows and all(each.may_match(footer.bounds[group].get(each.column)) for each in filters)
        ]
    about = {"format": snapshot.format, "version": snapshot.version} if snapshot else None
    return Source(name, schema, spans, files=seen, snapshot=about)


def _common_schema(
    containers: list[ParquetContainer],
    footers: list[_Footer],
    ignored: set[str],
    expected: Mapping[str, Kind],
) -> Schema:
    undecided = _columns_of_several_kinds(footers)
    if expected:
        ignored |= undecided - set(expected)
    described = [
        (container.file, footer.schema, _all_null(container.file, undecided - ignored))
        for container, footer in zip(containers, footers, strict=True)
    ]
    return unify(described, ignored)


def _read_footers(
    containers: list[ParquetContainer], filtered: Collection[str], snapshot: Snapshot | None
) -> list[_Footer]:
    # Files that agree share one schema object, so that ten thousand of them cost no more than one.
    shared: dict[tuple[Any, ...], tuple[pa.Schema, dict[str, str] | None]] = {}

    def read(container: ParquetContainer) -> _Footer:
        with container.file.parquet() as parquet:
            stored = schema = parquet.schema_arrow
            groups = [parquet.metadata.row_group(index) for index in range(parquet.num_row_groups)]
            for name, key in container.keys.items():
                if name not in schema.names:
                    schema = schema.append(pa.field(name, key.type))
            signature = (schema.remove_metadata().serialize().to_pybytes(), _pandas_signature(schema))
            if signature not in shared:
                shared[signature] = schema, dict(stored_names(snapshot.schema, stored)) if snapshot else None
            schema, names = shared[signature]
            there = {it if names is None else names.get(it, ""): it for it in filtered}
            bounds = [_bounds(group, there) if filtered else {} for group in groups]
        return _Footer(schema, [group.num_rows for group in groups], bounds, names)

    if storage.is_local(containers[0].file.filesystem):
        return [read(container) for container in containers]
    with ThreadPoolExecutor(REMOTE_REQUESTS) as threads:
        return list(threads.map(read, containers))


def _pandas_signature(schema: pa.Schema) -> tuple[str, ...]:
    stored = schema.pandas_metadata or {}
    categories = [it["name"] for it in stored.get("columns", []) if it.get("pandas_type") == "categorical"]
    return *(name for name in stored.get("index_columns", []) if isinstance(name, str)), "", *categories


def _statistics(group: pq.RowGroupMetaData, names: Collection[str]) -> dict[str, pq.Statistics | None]:
    chunks = (group.column(index) for index in range(group.num_columns))
    return {chunk.path_in_schema: chunk.statistics for chunk in chunks if chunk.path_in_schema in names}


def _bounds(group: pq.RowGroupMetaData, names: Mapping[str, str]) -> dict[str, tuple[Any, Any]]:
    """Text that may stand for numbers or dates is in another order than they are, so it has none."""
    return {
        names[name]: (it.min, it.max)
        for name, it in _statistics(group, names).items()
        if it is not None
        and it.has_min_max
        and not (isinstance(it.min, str) and re.search(r"\d", it.min + it.max))
    }


def _columns_of_several_kinds(footers: list[_Footer]) -> set[str]:
    kinds: dict[str, set[Kind]] = {}
    for schema in {id(footer.schema): footer.schema for footer in footers}.values():
        for name, arrow_type in leaf_types(schema):
            kinds.setdefault(name, set()).add(kind_of(arrow_type))
    return {name for name, found in kinds.items() if len(found - {"empty"}) > 1}


def _all_null(file: File, names: set[str]) -> frozenset[str]:
    """Writers give a column of nulls any type they like, and that type should have no say."""
    if not names:
        return frozenset()
    with file.parquet() as parquet:
        hollow = set(names)
        for index in range(parquet.num_row_groups):
            group = parquet.metadata.row_group(index)
            statistics = _statistics(group, names)
            nulls = {name: it.null_count for name, it in statistics.items() if it is not None}
            hollow = {name for name in hollow if nulls.get(name, 0) == group.num_rows}
    return frozenset(hollow)
