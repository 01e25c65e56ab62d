"""Columns that live in folder names, such as `year=2024/`."""

import datetime
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from tallwide.data.schema import Kind

_NULL = "__HIVE_DEFAULT_PARTITION__"
_READINGS: list[tuple[Callable[[str], Any], Callable[[Any], str], pa.DataType]] = [
    (int, str, pa.int64()),
    (float, repr, pa.float64()),
    (datetime.date.fromisoformat, str, pa.date32()),
    (datetime.datetime.fromisoformat, lambda time: str(time.replace(tzinfo=None)), pa.timestamp("us")),
]
_TYPES = {
    "number": [pa.int64(), pa.float64(), pa.bool_()],
    "time": [pa.date32(), pa.timestamp("us"), pa.timestamp("us", "UTC")],
}


def written_keys(folder: str) -> dict[str, str | None]:
    pairs = (part.split("=", 1) for part in folder.split("/") if "=" in part[1:])
    return {unquote(name): None if value == _NULL else unquote(value) for name, value in pairs}


def typed_keys(
    written: Sequence[dict[str, str | None]], kinds: Mapping[str, Kind]
) -> list[dict[str, pa.Scalar]]:
    """Each file's keys: of the kind a model knows, or else typed only if every value reads back unchanged."""
    scalars: dict[str, dict[str | None, pa.Scalar]] = {}
    for name in dict.fromkeys(name for keys in written for name in keys):
        values = list({keys[name] for keys in written if name in keys})
        typed = _read_as(values, kinds[name]) if name in kinds else _read(values)
        scalars[name] = dict(zip(values, typed, strict=True))
    return [{name: scalars[name][value] for name, value in keys.items()} for keys in written]


def _read_as(values: list[str | None], kind: Kind) -> pa.Array:
    text = pa.array(values, pa.string())
    for arrow_type in _TYPES.get(kind, []):
        with suppress(pa.ArrowInvalid):
            return text.cast(arrow_type)
    return text


def _read(values: list[str | None]) -> pa.Array:
    if values == [None]:
        return pa.nulls(1)
    for parse, write, arrow_type in _READINGS:
        try:
            parsed = [None if value is None else parse(value) for value in values]
            if [None if value is None else write(value) for value in parsed] == values:
                return pa.array(parsed, arrow_type)
        except (ValueError, OverflowError):
            continue
    return pa.array(values, pa.string())
