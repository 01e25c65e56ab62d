"""One set of column types for files that disagree."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from tallwide.data.readings import EMPTY, LABEL, TEXT
from tallwide.data.vectors import is_spark_vector
from tallwide.errors import InputError, suggestion

Kind = Literal["number", "text", "time", "empty", "nested"]
MAX_COLUMNS = 20_000
KIND_NAMES = {"number": "numbers", "text": "text", "time": "dates or times", "nested": "lists or maps"}


@dataclass(frozen=True)
class Schema:
    types: dict[str, pa.DataType]
    index_columns: frozenset[str]
    missing_from: dict[str, int]
    """How many files lack each column that some lack."""
    unreadable: frozenset[str] = frozenset()
    """Ignored columns whose types differ between files."""
    categories: frozenset[str] = frozenset()
    """Numbers that the table marks as labels."""
    readings: dict[str, str] = field(default_factory=dict)
    """For columns that are not stored as what they stand for."""
    as_stored: dict[str, str] = field(default_factory=dict)
    """For some of those, the name under which a source gives the stored values."""
    fields: frozenset[str] = frozenset()
    """Columns that are part of a struct."""

    @property
    def conversions(self) -> dict[str, str]:
        """The readings that turn text or lists into something else."""
        return {name: it for name, it in self.readings.items() if it not in (LABEL, TEXT, EMPTY)}

    def kind(self, name: str) -> Kind:
        return kind_of(self.types[name])

    def missing_notes(self, names: Iterable[str]) -> list[str]:
        counts = {name: self.missing_from[name] for name in names if name in self.missing_from}
        return [
            f"{name!r} is missing from {count:,} of the files, and is null there."
            for name, count in counts.items()
        ]

    def require(self, name: str, setting: str) -> None:
        if name not in self.types:
            raise InputError(
                f"{setting} names {name!r}, which is not a column. {suggestion(name, self.types)}"
            )


def kind_of(arrow_type: pa.DataType) -> Kind:
    if types.is_null(arrow_type):
        return "empty"
    if types.is_timestamp(arrow_type) or types.is_date(arrow_type):
        return "time"
    if types.is_nested(arrow_type) or types.is_interval(arrow_type):
        return "nested"
    return "number" if types.is_primitive(arrow_type) or types.is_decimal(arrow_type) else "text"


def leaf_types(fields: Iterable[pa.Field], prefix: str = "") -> Iterator[tuple[str, pa.DataType]]:
    """Struct fields become `parent.child`, and encodings give way to the type of their values."""
    return ((name, _plain(arrow_type)) for name, arrow_type in _leaves(fields, prefix))


def has_fields(arrow_type: pa.DataType) -> bool:
    return types.is_struct(arrow_type) and not is_spark_vector(arrow_type)


def flattened(table: pa.Table) -> dict[str, pa.ChunkedArray]:
    columns: dict[str, pa.ChunkedArray] = {}
    for name, column in zip(table.column_names, table.columns, strict=True):
        columns |= (
            flattened(pa.table({name: column}).flatten()) if has_fields(column.type) else {name: column}
        )
    return columns


def _leaves(fields: Iterable[pa.Field], prefix: str = "") -> Iterator[tuple[str, pa.DataType]]:
    for each in fields:
        if has_fields(each.type):
            yield from _leaves(each.type, f"{prefix}{each.name}.")
        else:
            yield prefix + each.name, each.type


def unify(schemas: Iterable[tuple[object, pa.Schema, frozenset[str]]], ignored: Iterable[str] = ()) -> Schema:
    """Takes each file with its schema and the columns that it holds only nulls in."""
    seen: dict[str, dict[pa.DataType, object]] = {}
    hollow: dict[str, pa.DataType] = {}
    present: Counter[str] = Counter()
    index_columns: set[str] = set()
    categories: set[str] = set()
    alike: dict[tuple[int, frozenset[str]], list[tuple[object, pa.Schema]]] = {}
    for file, schema, all_null in schemas:
        alike.setdefault((id(schema), all_null), []).append((file, schema))
    for (_, all_null), files in alike.items():
        file, schema = files[0]
        leaves = list(leaf_types(schema))
        _check_names(file, [name for name, _ in leaves])
        of_pandas = json.loads((schema.metadata or {}).get(b"pandas", b"{}"))
        index_columns.update(_index_columns(schema, of_pandas))
        categories.update(_categories(schema, of_pandas))
        for name, arrow_type in leaves:
            present[name] += len(files)
            seen.setdefault(name, {})
            if name in all_null or types.is_null(arrow_type):
                hollow.setdefault(name, arrow_type)
            else:
                seen[name].setdefault(arrow_type, file)
    unreadable = frozenset(name for name in ignored if len(seen.get(name, ())) > 1)
    for name in unreadable:
        seen[name] = dict(list(seen[name].items())[:1])
    total = sum(map(len, alike.values()))
    return Schema(
        {name: _common_type(name, found) if found else hollow[name] for name, found in seen.items()},
        frozenset(index_columns),
        {name: total - count for name, count in present.items() if count < total},
        unreadable,
        frozenset(categories),
        fields=frozenset(seen).difference(*(files[0][1].names for files in alike.values())),
    )


def conform(
    table: pa.Table, wanted: Mapping[str, pa.DataType], constants: Mapping[str, pa.Scalar]
) -> pa.Table:
    """`table` with exactly the wanted columns and types; what it lacks is a constant or null."""
    present, columns = flattened(table), {}
    for name, arrow_type in wanted.items():
        column = present.get(name)
        if column is None and name in constants:
            column = pa.repeat(constants[name], len(table))
        if column is None or column.null_count == len(table):
            column = pa.nulls(len(table), arrow_type)
        columns[name] = column if column.type == arrow_type else _cast(name, column, arrow_type)
    return pa.table(columns) if columns else table.select([])


def _cast(name: str, column: pa.ChunkedArray, arrow_type: pa.DataType) -> pa.ChunkedArray:
    if types.is_dictionary(column.type):
        # Arrow cannot decode a dictionary of string views.
        plain = _plain(column.type)
        column = pa.chunked_array([it.dictionary.cast(plain).take(it.indices) for it in column.chunks], plain)
    if types.is_decimal(column.type) and types.is_floating(arrow_type):
        column = column.cast(pa.string())
    try:
        lossy = pc.CastOptions(arrow_type, allow_time_truncate=True, allow_float_truncate=True)
        return pc.cast(column, options=lossy)
    except pa.ArrowException as error:
        raise InputError(f"Column {name!r} cannot be read as {arrow_type}: {error}") from None


def _plain(arrow_type: pa.DataType) -> pa.DataType:
    if types.is_dictionary(arrow_type):
        return _plain(arrow_type.value_type)
    if isinstance(arrow_type, pa.BaseExtensionType):
        return _plain(arrow_type.storage_type)
    if types.is_string_view(arrow_type):
        return pa.large_string()
    if types.is_binary_view(arrow_type):
        return pa.large_binary()
    return pa.float32() if types.is_float16(arrow_type) else arrow_type


def _common_type(name: str, found: dict[pa.DataType, object]) -> pa.DataType:
    (first, first_file), *others = found.items()
    for other, other_file in others:
        if kind_of(other) != kind_of(first) or _is_clock(other) != _is_clock(first):
            raise InputError(
                f"Column {name!r} is {first} in {first_file} but {other} in {other_file}. "
                "Rewrite one of them, or leave the column out with --drop."
            )
    if not others or kind_of(first) == "nested":
        return first
    if kind_of(first) == "text":
        strings = all(types.is_string(each) or types.is_large_string(each) for each in found)
        return pa.large_string() if strings else pa.large_binary()
    if kind_of(first) == "time":
        zones = {getattr(each, "tz", None): file for each, file in found.items()}
        for zone in [it for it in zones if None in zones and it not in (None, "UTC")]:
            raise InputError(
                f"Column {name!r} has the zone {zone} in {zones[zone]} but none in {zones[None]}. "
                "Rewrite one of them, or leave the column out with --drop."
            )
        # Microseconds reach the year 9999, which nanoseconds do not.
        return pa.timestamp("us", next(iter(zones)) if len(zones) == 1 else "UTC")
    if _is_clock(first):
        return pa.duration("us") if types.is_duration(first) else pa.time64("us")
    if all(types.is_unsigned_integer(each) for each in found):
        return pa.uint64()
    if all(types.is_integer(each) or types.is_boolean(each) for each in found):
        return pa.decimal128(20, 0) if pa.uint64() in found else pa.int64()
    return pa.float64()


def _is_clock(arrow_type: pa.DataType) -> tuple[bool, ...]:
    """Empty unless the type is a duration or a time of day, and different for the two."""
    clock = types.is_duration(arrow_type) or types.is_time(arrow_type)
    return (types.is_duration(arrow_type),) if clock else ()


def _check_names(file: object, names: list[str]) -> None:
    if len(names) > MAX_COLUMNS:
        raise InputError(f"{file} has {len(names):,} columns; the limit is {MAX_COLUMNS:,}.")
    for name, count in Counter(names).items():
        if count > 1:
            raise InputError(f"{file} has {count} columns named {name!r}. Rename all but one.")


def _categories(schema: pa.Schema, of_pandas: dict[str, Any]) -> list[str]:
    """Parquet keeps no dictionary of numbers, so there only pandas' own record shows one."""
    marked = {
        it.get("field_name") for it in of_pandas.get("columns", []) if it.get("pandas_type") == "categorical"
    }
    return [
        name
        for name, it in _leaves(schema)
        if (types.is_dictionary(it) or name in marked) and kind_of(_plain(it)) == "number"
    ]


def _index_columns(schema: pa.Schema, of_pandas: dict[str, Any]) -> list[str]:
    stored = of_pandas.get("index_columns", [])
    unnamed = [name for name in schema.names if re.fullmatch(r"__(index_level_\d+|null_dask_index)__", name)]
    return [name for name in stored if isinstance(name, str)] + unnamed
