"""Row filters as users write them."""

import re
import tomllib
from typing import Any, Literal, NamedTuple

_CONDITION = re.compile(r"\s*(.+?)\s*(==|!=|<=|>=|<|>|=|\snot in\b|\sin\b)\s*(.+?)\s*", re.DOTALL)
_OPERATORS = ("==", "=", "!=", "<", "<=", ">", ">=", "in", "not in")


class Condition(NamedTuple):
    column: str
    operator: Literal["==", "!=", "<", "<=", ">", ">=", "in", "not in"]
    value: Any


def parse_value(text: str) -> Any:
    """A TOML value, or else the text itself."""
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return text


def parse_conditions(conditions: Any) -> list[tuple[Any, ...]]:
    """Takes `"year >= 2020"` or `["year", ">=", 2020]`, or a list of either."""
    if not isinstance(conditions, list | tuple) or (len(conditions) == 3 and conditions[1] in _OPERATORS):
        conditions = [conditions]
    return [_parse(condition) for condition in conditions]


def _parse(condition: Any) -> tuple[Any, ...]:
    if isinstance(condition, str) and (match := _CONDITION.fullmatch(condition)):
        value = parse_value(match[3])
        if value == match[3] and re.search(r"[<>=&|'\"]|\s(and|or)\s", value):
            raise ValueError(f"cannot read {condition!r}; give one comparison in each condition")
        condition = (match[1].strip("`\"'"), match[2].strip(), value)
    if not isinstance(condition, list | tuple) or len(condition) != 3:
        raise ValueError(f"cannot read {condition!r}; write a condition like 'year >= 2020'")
    column, operator, value = condition
    if operator in ("in", "not in") and not isinstance(value, list | tuple):
        raise ValueError(f"{operator!r} takes a list, like {column} {operator} ['a', 'b']")
    return column, "==" if operator == "=" else operator, value
