"""Columns that a source makes as it reads: under another name, from text, or from a vector."""

from collections.abc import Mapping
from dataclasses import dataclass

import pyarrow as pa

from tallwide.data.readings import read_text
from tallwide.data.vectors import elements
from tallwide.errors import InputError


@dataclass(frozen=True)
class Derived:
    column: str
    stored_type: pa.DataType
    reading: str | None = None
    nulls: tuple[str, ...] = ()
    element: tuple[int, int] | None = None
    """A position in a vector, and the vector's length."""


def derive(table: pa.Table, names: list[str], derived: Mapping[str, Derived]) -> pa.Table:
    columns, matrices = {}, {}
    for name in names:
        how = derived.get(name)
        column = table[how.column if how else name]
        if how and how.element:
            if how.column not in matrices:
                matrices[how.column] = elements(column.combine_chunks(), how.element[1])
            column = pa.array(matrices[how.column][how.element[0]], from_pandas=True)
        elif how and how.reading:
            column, unread = read_text(column.combine_chunks(), how.reading, how.nulls)
            if len(unread):
                raise InputError(f"Column {name!r} holds {unread[0].as_py()!r}, which is no {how.reading}.")
        columns[name] = column
    return pa.table(columns)
