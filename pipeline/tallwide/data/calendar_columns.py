"""Columns that tell the time. New rows are always later, so new values in them are no surprise."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tallwide.data.batch import Columns
from tallwide.data.schema import Kind
from tallwide.data.values import is_null, local_times

_PARTS = ("year", "quarter", "month", "iso_week", "day_of_year", "day", "day_of_week", "hour")
_PREFIX = r"((event|order|pickup|snapshot|report|load|partition|sale|transaction|calendar|fiscal)_?)?"
_NAMES = {
    "year": r"year|yr|year_?month|yyyy(mm(dd)?)?|date|dt|ds|period",
    "quarter": r"quarter|season",
    "month": r"month",
    "iso_week": r"week(_?of_?year)?",
    "day_of_year": r"day_?of_?year|doy",
    "day": r"day(_?of_?month)?",
    "day_of_week": r"day_?of_?week|weekday|dow|(is_?)?weekend",
    "hour": r"hour(_?of_?day)?",
}
_WRITTEN_DATE = r"^(19|20)\d\d[-/_]?([01]\d|[QW]\d\d?)([-/_]?[0-3]\d([ T][\d:.]+.*)?)?$"
_MOST_CLOCKS = 3
_LEAST_ROWS = 50


@dataclass(frozen=True)
class Calendar:
    advancing: list[str] = field(default_factory=list)
    """Their values never come back: the time itself, its year, `2021-03`, a running number."""
    cyclic: dict[str, str] = field(default_factory=dict)
    """The part of a date that each repeats, such as `month`."""
    times: list[str] = field(default_factory=list)
    first_year: bool = False
    """The training rows of a time split do not yet show the seasons coming round."""

    @property
    def columns(self) -> set[str]:
        return {*self.advancing, *self.cyclic, *self.times}


def find_calendar(
    sample: Columns,
    kinds: Mapping[str, Kind],
    zones: Mapping[str, str | None],
    clock: str | None,
    levels: Mapping[str, pa.Array],
) -> Calendar:
    """By their values against the `clock` and other times; failing that, by their names or written levels."""
    times = [name for name in kinds if kinds[name] == "time"]
    parts: dict[str, str] = {}
    for name in kinds.keys() - set(times):
        for part, pattern in _NAMES.items():
            if re.fullmatch(f"{_PREFIX}({pattern})", name, re.IGNORECASE):
                parts[name] = part
        if _are_written_dates(levels.get(name)):
            parts[name] = "year"
    few = {name: count for name in kinds if times and (count := len(np.unique(sample[name]))) <= 366}
    for time in sorted(times, key=lambda name: (name != clock, name))[:_MOST_CLOCKS]:
        local = local_times(sample[time], zones.get(time))
        for part in _PARTS if len(local) >= _LEAST_ROWS else []:
            values = pc.call_function(part, [local]).fill_null(-1).to_numpy()
            count = len(np.unique(values))
            for name in [it for it in few.keys() - parts.keys() - set(times) if few[it] == count]:
                codes = np.unique(sample[name], return_inverse=True)[1]
                same = 5 * count < len(codes) and len(np.unique(codes * 10_000 + values)) == count
                # Any constant goes with another, unless it is this very year.
                if same and (count > 1 or (part == "year" and sample[name][0] == values[0])):
                    parts[name] = part
    advancing = {name for name, part in parts.items() if part == "year"}
    if clock:
        order = np.argsort(sample[clock], kind="stable")
        advancing |= {name for name in kinds if name == clock or _advances(sample[name][order])}
    cyclic = {name: part for name, part in sorted(parts.items()) if part != "year"}
    return Calendar(sorted(advancing), cyclic, times)


def _are_written_dates(levels: pa.Array | None) -> bool:
    if levels is None or not (pa.types.is_string(levels.type) or pa.types.is_large_string(levels.type)):
        return False
    return bool(pc.all(pc.match_substring_regex(levels, _WRITTEN_DATE)).as_py())


def _advances(values: np.ndarray) -> bool:
    """Of values in time order."""
    values = values[~is_null(values)]
    if len(values) < _LEAST_ROWS:
        return False
    lag = len(values) // 20
    if values.dtype == np.uint64:
        _, first, codes = np.unique(values, return_index=True, return_inverse=True)
        if len(first) > len(values) / 5:
            return False
        values = first[codes]
    rises, falls = (values[lag:] > values[:-lag]).mean(), (values[lag:] < values[:-lag]).mean()
    return bool(max(rises, falls) > 0.03 and min(rises, falls) < 0.01 * max(rises, falls))
