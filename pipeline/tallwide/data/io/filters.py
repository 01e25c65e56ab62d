"""Row filters, applied as early as possible: to folders, then row groups, then rows."""

import datetime
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from tallwide.data.schema import Schema, kind_of
from tallwide.errors import InputError
from tallwide.settings.conditions import Condition

_COMPARISONS = {
    "==": (pc.equal, operator.eq),
    "!=": (pc.not_equal, operator.ne),
    "<": (pc.less, operator.lt),
    "<=": (pc.less_equal, operator.le),
    ">": (pc.greater, operator.gt),
    ">=": (pc.greater_equal, operator.ge),
    "in": (None, lambda value, values: value in values),
    "not in": (None, lambda value, values: value not in values),
}
_DECIMAL_DIGITS = 76
_BOOLEANS = {"true": Decimal(1), "false": Decimal(0)}
_UNREADABLE = (pa.ArrowException, ValueError, TypeError, ArithmeticError)


@dataclass(frozen=True)
class ScanFilter:
    column: str
    comparison: str
    values: pa.Array
    widened: bool = False
    """The column is compared in the values' type, since its own cannot hold them."""

    @classmethod
    def of(cls, condition: Condition, arrow_type: pa.DataType) -> "ScanFilter | TextFilter":
        given = list(condition.value) if condition.operator.endswith("in") else [condition.value]
        try:
            if kind_of(arrow_type) == "text" and not all(map(_is_plain_text, given)):
                return TextFilter.of(condition, given)
            values = _literals(condition.column, given, arrow_type)
        except InputError:
            raise
        except _UNREADABLE:
            raise InputError(
                f"data.filter compares {condition.column!r}, which is {arrow_type}, with {condition.value!r}."
            ) from None
        widened = pa.types.is_decimal(values.type) or pa.types.is_timestamp(values.type)
        return cls(condition.column, condition.operator, values, widened and values.type != arrow_type)

    def matches(self, column: pa.Array | pa.ChunkedArray) -> pa.Array:
        """As in SQL, a null matches nothing."""
        column = column.cast(self.values.type) if self.widened else column
        if compare := _COMPARISONS[self.comparison][0]:
            return compare(column, self.values[0])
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


@dataclass(frozen=True)
class TextFilter:
    """Text against a number, a boolean or a time, as in the folder `month=01`. Each text is read as one."""

    column: str
    comparison: str
    values: list[Any]
    read: Callable[[Any], Any]

    @classmethod
    def of(cls, condition: Condition, given: list[Any]) -> "TextFilter":
        read = _time if any(isinstance(it, datetime.date) for it in given) else _number
        values = [it if _is_plain_text(it) else read(it) for it in given]
        return cls(condition.column, condition.operator, values, read)

    def matches(self, column: pa.Array | pa.ChunkedArray) -> pa.Array:
        texts = pc.unique(column).drop_null()
        passing = [self._passes(it) for it in texts.cast(pa.large_string()).to_pylist()]
        return pc.is_in(column, texts.filter(pa.array(passing, pa.bool_())))

    def may_match(self, bounds: tuple[Any, Any] | None) -> bool:
        return True

    def _passes(self, text: str) -> bool:
        compare, wanted = _COMPARISONS[self.comparison][1], self.values
        operand = wanted if self.comparison.endswith("in") else wanted[0]
        try:
            return compare(text if text in wanted else self.read(text), operand)
        except _UNREADABLE:
            if self.comparison[0] not in "<>":
                return compare(text, operand)
            raise InputError(
                f"data.filter asks if {self.column!r} is {self.comparison} {operand}, but it holds {text!r}. "
                "To compare as text, put the value in quotes."
            ) from None


def row_filters(conditions: Sequence[Condition], schema: Schema) -> list[ScanFilter | TextFilter]:
    for condition in conditions:
        schema.require(condition.column, "data.filter")
    return [ScanFilter.of(condition, schema.types[condition.column]) for condition in conditions]


def keys_match(conditions: Sequence[Condition], keys: Mapping[str, pa.Scalar]) -> bool:
    """Whether a file under these hive keys can hold a match."""
    for condition in conditions:
        if (key := keys.get(condition.column)) is not None:
            passes = key.is_valid and ScanFilter.of(condition, key.type).matches(pa.repeat(key, 1))[0].as_py()
            if not passes:
                return False
    return True


def _is_plain_text(value: Any) -> bool:
    """`True` is no TOML value, so it arrives as text."""
    return isinstance(value, bytes) or (isinstance(value, str) and value not in ("True", "False"))


def _number(value: Any) -> Decimal:
    """Through its text, so that 19.99 is not the double nearest to it."""
    text = str(value).strip().lower()
    return _BOOLEANS[text] if text in _BOOLEANS else Decimal(text)


def _time(value: Any) -> Any:
    import pandas as pd

    return pd.Timestamp(str(value))


def _literals(column: str, values: list[Any], arrow_type: pa.DataType) -> pa.Array:
    kind = kind_of(arrow_type)
    if kind == "text":
        return pa.array(values).cast(arrow_type)
    if kind == "time":
        zone, times = getattr(arrow_type, "tz", None), list(map(_time, values))
        if not zone and any(time.tz for time in times):
            raise InputError(
                f"data.filter gives a zone, and the times in {column!r} have none. Leave it off."
            )
        unit = "ns" if getattr(arrow_type, "unit", None) == "ns" else "us"
        return pa.array(
            [time if time.tz else time.tz_localize(zone) for time in times], pa.timestamp(unit, zone)
        )
    if kind != "number":
        raise TypeError
    if pa.types.is_temporal(arrow_type):
        return pa.array(values).cast(arrow_type)
    numbers = list(map(_number, values))
    if pa.types.is_floating(arrow_type):
        # A float32 column holds 0.1 as the nearest float32, which the double 0.1 does not equal.
        return pa.array(list(map(float, numbers))).cast(arrow_type, safe=False)
    if pa.types.is_boolean(arrow_type):
        return pa.array([[False, True][[0, 1].index(it)] for it in numbers], arrow_type)  # type: ignore[arg-type]
    wide = pa.decimal256(_DECIMAL_DIGITS, max(getattr(arrow_type, "scale", 0), 30))
    exact = pa.array(numbers, wide)
    try:
        return exact.cast(arrow_type)
    except pa.ArrowInvalid:
        return exact
