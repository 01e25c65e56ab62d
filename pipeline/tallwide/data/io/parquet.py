"""Parquet files as a source. Opening reads only their footers."""

import posixpath
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from tallwide import storage
from tallwide.data.io import hive
from tallwide.data.io.files import File, list_files
from tallwide.data.io.filters import keys_match, row_filters
from tallwide.data.io.source import Source, Span, rows_like
from tallwide.data.schema import Kind, kind_of, leaf_types, unify
from tallwide.errors import InputError
from tallwide.settings.schema import Settings
from tallwide.sizes import batch_rows, rows_in_batch

_REMOTE_REQUESTS = 32
_FIRST_ROWS, _GROWTH = 256, 16


@dataclass(frozen=True)
class ParquetContainer:
    file: File
    keys: Mapping[str, pa.Scalar]

    def __str__(self) -> str:
        return str(self.file)

    def read(self, groups: Sequence[Span], columns: list[str], payloads: Any) -> Iterator[pa.Table]:
        self.file.check_unchanged()
        with self.file.parquet() as parquet:
            for span in groups:
                passed = 0
                for batch in _batches(parquet, span.group, columns):
                    first, last = max(span.start - passed, 0), min(span.stop - passed, len(batch))
                    if first < last:
                        yield pa.Table.from_batches([batch]).slice(first, last - first)
                    passed += len(batch)
                    if passed >= span.stop:
                        break
        self.file.check_unchanged()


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


def open_parquet(
    location: str,
    settings: Settings,
    expected: Mapping[str, Kind] | None = None,
    key_kinds: Mapping[str, Kind] | None = None,
    excluded: Sequence[Mapping[str, Any]] = (),
) -> Source:
    """`expected` holds the kinds of the columns that scoring needs. With `key_kinds`, it types hive keys."""
    expected = expected or {}
    conditions = settings.data.filter
    root, files = list_files(location, settings.storage)
    if not (files := [file for file in files if file.identity not in excluded]):
        raise InputError(f"Every file of {storage.redact(location)} is excluded from this store.")
    # Pointing at one partition's folder must not hide that partition's key from a model that needs it.
    outer = {name: value for name, value in hive.written_keys(root).items() if name in expected}
    written = [outer | hive.written_keys(posixpath.dirname(file.path)[len(root) :]) for file in files]
    keys = hive.typed_keys(written, {**(key_kinds or {}), **expected})
    containers = [ParquetContainer(*pair) for pair in zip(files, keys, strict=True)]
    if not (containers := [each for each in containers if keys_match(conditions, each.keys)]):
        raise InputError(f"No rows of {storage.redact(location)} pass data.filter.")

    footers = _read_footers(containers, {condition.column for condition in conditions})
    undecided = _columns_of_several_kinds(footers)
    ignored = set(settings.unread)
    if expected:
        ignored |= undecided - set(expected)
    described = [
        (container.file, footer.schema, _all_null(container.file, undecided - ignored))
        for container, footer in zip(containers, footers, strict=True)
    ]
    schema = unify(described, ignored)
    filters = row_filters(conditions, schema)
    spans = [
        Span(container, group, 0, rows)
        for container, footer in zip(containers, footers, strict=True)
        for group, rows in enumerate(footer.group_rows)
        if rows and all(each.may_match(footer.bounds[group].get(each.column)) for each in filters)
    ]
    seen = [
        each.file.identity | {"rows": sum(it.group_rows)}
        for each, it in zip(containers, footers, strict=True)
    ]
    return Source(storage.redact(location), schema, spans, filters, seen)


def _read_footers(containers: list[ParquetContainer], filtered: Collection[str]) -> list[_Footer]:
    # Files that agree share one schema object, so that ten thousand of them cost no more than one.
    shared: dict[tuple[Any, ...], pa.Schema] = {}

    def read(container: ParquetContainer) -> _Footer:
        with container.file.parquet() as parquet:
            schema = parquet.schema_arrow
            groups = [parquet.metadata.row_group(index) for index in range(parquet.num_row_groups)]
            bounds = [_bounds(group, filtered) if filtered else {} for group in groups]
        for name, key in container.keys.items():
            if name not in schema.names:
                schema = schema.append(pa.field(name, key.type))
        signature = (schema.remove_metadata().serialize().to_pybytes(), _index_signature(schema))
        return _Footer(shared.setdefault(signature, schema), [group.num_rows for group in groups], bounds)

    if storage.is_local(containers[0].file.filesystem):
        return [read(container) for container in containers]
    with ThreadPoolExecutor(_REMOTE_REQUESTS) as threads:
        return list(threads.map(read, containers))


def _index_signature(schema: pa.Schema) -> tuple[str, ...]:
    stored = (schema.pandas_metadata or {}).get("index_columns", [])
    return tuple(name for name in stored if isinstance(name, str))


def _statistics(group: pq.RowGroupMetaData, names: Collection[str]) -> dict[str, pq.Statistics | None]:
    chunks = (group.column(index) for index in range(group.num_columns))
    return {chunk.path_in_schema: chunk.statistics for chunk in chunks if chunk.path_in_schema in names}


def _bounds(group: pq.RowGroupMetaData, names: Collection[str]) -> dict[str, tuple[Any, Any]]:
    statistics = _statistics(group, names)
    return {name: (it.min, it.max) for name, it in statistics.items() if it is not None and it.has_min_max}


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
