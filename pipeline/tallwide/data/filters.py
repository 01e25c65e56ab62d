"""Row filters, applied as early as possible: to folders, then row groups, then rows."""

import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from tallwide.data.schema import Schema, kind_of
from tallwide.errors import InputError
from tallwide.settings.conditions import Condition

_COMPARISONS = {
    "==": pc.equal,
    "!=": pc.not_equal,
    "<": pc.less,
    "<=": pc.less_equal,
    ">": pc.greater,
    ">=": pc.greater_equal,
}


@dataclass(frozen=True)
class RowFilter:
    column: str
    comparison: str
    values: pa.Array

    @classmethod
    def of(cls, condition: Condition, arrow_type: pa.DataType) -> "RowFilter":
        given = condition.value if condition.operator.endswith("in") else [condition.value]
        try:
            return cls(condition.column, condition.operator, _literals(list(given), arrow_type))
        except (pa.ArrowException, ValueError, TypeError):
            raise InputError(
                f"data.filter compares {condition.column!r}, which is {arrow_type}, with {condition.value!r}."
            ) from None

    def matches(self, column: pa.Array | pa.ChunkedArray) -> pa.Array:
        """As in SQL, a null matches nothing."""
        if self.comparison in _COMPARISONS:
            return _COMPARISONS[self.comparison](column, self.values[0])
        inside = pc.is_in(column, self.values)
        return inside if self.comparison == "in" else pc.and_(pc.invert(inside), pc.is_valid(column))

    def may_match(self, bounds: tuple[Any, Any] | None) -> bool:
        """Whether a row group with this least and greatest value can hold a match."""
        if bounds is None or self.comparison in ("!=", "not in"):
            return True
        low, high = bounds
        try:
            values = self.values.to_pylist()
            if self.comparison in ("==", "in"):
                return any(not (value < low or value > high) for value in values)
            bound, beyond = (low, operator.gt) if self.comparison.startswith("<") else (high, operator.lt)
            return not beyond(bound, values[0])
        except TypeError:  # The statistics are of another type than the unified column.
            return True


def row_filters(conditions: Sequence[Condition], schema: Schema) -> list[RowFilter]:
    for condition in conditions:
        schema.require(condition.column, "data.filter")
    return [RowFilter.of(condition, schema.types[condition.column]) for condition in conditions]


def keys_match(conditions: Sequence[Condition], keys: Mapping[str, pa.Scalar]) -> bool:
    """Whether a file under these hive keys can hold a match."""
    for condition in conditions:
        if (key := keys.get(condition.column)) is not None:
            passes = key.is_valid and RowFilter.of(condition, key.type).matches(pa.repeat(key, 1))[0].as_py()
            if not passes:
                return False
    return True


def _literals(values: list[Any], arrow_type: pa.DataType) -> pa.Array:
    kind = kind_of(arrow_type)
    if kind == "text":
        return pa.array([str(value) for value in values], pa.string()).cast(arrow_type)
    if kind == "time":
        import pandas as pd

        zone = getattr(arrow_type, "tz", None)
        times = [pd.Timestamp(str(value)) for value in values]
        return pa.array([time if time.tz else time.tz_localize(zone) for time in times]).cast(arrow_type)
    literals = pa.array(values)
    if kind != "number" or kind_of(literals.type) == "text":
        raise TypeError
    # A float32 column holds 0.1 as the nearest float32, which the double 0.1 does not equal.
    narrow = pa.types.is_floating(arrow_type) or pa.types.is_boolean(arrow_type)
    return literals.cast(arrow_type, safe=False) if narrow else literals
