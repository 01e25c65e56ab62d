"""The parts of a date or time, in the zone of the training data."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tallwide.data.batch import Columns

# The length of each part's cycle. The time itself is the trend.
PARTS = {"month": 12.0, "day of week": 7.0, "day of year": 365.25, "hour": 24.0}
_FURTHEST_MICROSECONDS = 4e17


def part_name(column: str, part: str | None) -> str:
    return f"{column}\0{part}" if part else column


def local_times(microseconds: np.ndarray, zone: str | None) -> pa.Array:
    ticks = np.floor(np.nan_to_num(microseconds).clip(-_FURTHEST_MICROSECONDS, _FURTHEST_MICROSECONDS))
    times = pa.array(ticks.astype(np.int64), pa.timestamp("us", zone), mask=np.isnan(microseconds))
    return pc.local_timestamp(times) if zone else times


def with_parts(columns: Columns, zones: Mapping[str, str | None]) -> Columns:
    """`zones` has an entry for each time column."""
    parts = {}
    for name, zone in zones.items():
        local = local_times(columns[name], zone)
        for part in PARTS:
            values = pc.call_function(part.replace(" ", "_"), [local])
            parts[part_name(name, part)] = values.cast(pa.float32()).to_numpy(zero_copy_only=False)
    return columns | parts
