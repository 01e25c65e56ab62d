"""The parts of a date or time, in the zone of the training data."""

from collections.abc import Mapping

import pyarrow as pa
import pyarrow.compute as pc

from tallwide.data.batch import Columns
from tallwide.data.values import local_times

# The length of each part's cycle.
PARTS = {"month": 12.0, "day of week": 7.0, "day of year": 365.25, "hour": 24.0, "time of day": 24.0}
DATE_PARTS = ("time", "month", "day of week", "day of year", "time of day")
"""Those that a time column gives unless the job names others."""


def part_name(column: str, part: str | None) -> str:
    return f"{column}\0{part}" if part else column


def with_parts(columns: Columns, zones: Mapping[str, str | None]) -> Columns:
    """`zones` has an entry for each time column."""
    parts = {}
    for name, zone in zones.items():
        local = local_times(columns[name], zone)
        for part in ("month", "day of week", "day of year", "hour", "minute"):
            values = pc.call_function(part.replace(" ", "_"), [local])
            parts[part_name(name, part)] = values.cast(pa.float32()).to_numpy(zero_copy_only=False)
        minutes = parts.pop(part_name(name, "minute"))
        parts[part_name(name, "time of day")] = parts[part_name(name, "hour")] + minutes / 60
    return columns | parts
