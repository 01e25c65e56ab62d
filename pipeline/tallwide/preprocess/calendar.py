"""The parts of a date or time, in the zone of the training data."""

from collections.abc import Mapping
from functools import cache

import numpy as np

from tallwide.data.batch import Columns
from tallwide.data.values import local_ticks
from tallwide.tracing import take

_MINUTE, _MINUTES_A_DAY = 60_000_000, 1_440
DAY = _MINUTE * _MINUTES_A_DAY
_CYCLE_DAYS = 146_097
"""The calendar repeats every 400 years."""
_THURSDAY = 3
# The length of each part's cycle.
PARTS = {"month": 12.0, "day of week": 7.0, "day of year": 365.25, "hour": 24.0, "time of day": 24.0}
DATE_PARTS = ("time", "month", "day of week", "day of year", "time of day")
"""Those that a time column gives unless the job names others."""


def part_name(column: str, part: str | None) -> str:
    return f"{column}\0{part}" if part else column


def with_parts(columns: Columns, zones: Mapping[str, str | None]) -> Columns:
    """`zones` has an entry for each time column."""
    parts: Columns = {}
    for name, zone in zones.items():
        minutes = local_ticks(columns[name], zone) // _MINUTE
        days = minutes // _MINUTES_A_DAY
        minutes = (minutes - days * _MINUTES_A_DAY).astype(np.float32)
        (months, year_days), in_cycle, hours = _cycle(), days % _CYCLE_DAYS, np.floor(minutes / 60)
        found = {
            "month": take(months, in_cycle),
            "day of week": (days + _THURSDAY) % 7,
            "day of year": take(year_days, in_cycle),
            "hour": hours,
            "time of day": hours + (minutes - 60 * hours) / 60,
        }
        nulls = np.isnan(columns[name])
        parts |= {
            part_name(name, part): np.where(nulls, np.nan, it.astype(np.float32))
            for part, it in found.items()
        }
    return columns | parts


@cache
def _cycle() -> tuple[np.ndarray, np.ndarray]:
    """The month and the day of the year, for each day from 1970 on."""
    days = np.arange(_CYCLE_DAYS).astype("M8[D]")
    months, year_days = days.astype("M8[M]").astype(int) % 12, (days - days.astype("M8[Y]")).astype(int)
    return (months + 1).astype(np.uint8), (year_days + 1).astype(np.int16)
