"""Noticing a load that stopped part of the way."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tallwide.operations.faults import Fault, NewRows
from tallwide.operations.profile import Profile

_SHRUNK_BELOW, _THIN_BELOW, _BRIEFLY_THIN_BELOW, _FEW_BELOW = 0.7, 0.6, 0.4, 0.3
_LEAST_USUAL_ROWS, _LEAST_LOADS = 200, 2
_DATED = re.compile(r"(19|20)\d\d[-/_]?[01]\d|\b(month|week|day)=")


def shrinkage(before: Sequence[dict[str, Any]], now: Sequence[dict[str, Any]]) -> Iterator[Fault]:
    old, new = (sum(file["rows"] for file in files) for files in (before, now))
    if new < _SHRUNK_BELOW * old:
        yield Fault("rows", "", f"the table had {old:,} rows and has {new:,}, as after a partial load")


def few_rows(profile: Profile, files: Sequence[dict[str, Any]], root: str, rows: int) -> Iterator[Fault]:
    """Against the latest nights, or before there are any, the files of the latest dates."""
    loads = [night.rows for night in profile.nights if night.rows]
    if not loads and all(_DATED.search(file["path"].removeprefix(root)) for file in files):
        loads = [file["rows"] for file in files[-8:]]
    if len(loads) >= _LEAST_LOADS and min(loads) >= _LEAST_USUAL_ROWS and rows < _FEW_BELOW * min(loads):
        text = f"{rows:,} rows are new, where recent loads had at least {min(loads):,}"
        yield Fault("rows", "", f"{text}, as after a partial load")


def thin_rows(new: NewRows, past: np.ndarray, rows: float, rows_before: int) -> Iterator[Fault]:
    """Against earlier spans of the same length, so that weekends and nights are no surprise.

    `past` holds evenly spaced quantiles of the clock.
    """
    clock = new.profile.clock
    if clock not in new.batch.columns or len(steps := np.diff(np.unique(past))) < 2:
        return
    times = new.batch[str(clock)].real.astype(np.float64)
    times = times[times > new.profile.learned_until]
    if len(times) <= len(new.batch) / 2:
        return
    length = np.ptp(np.quantile(times, [0.002, 0.998], method="nearest")) + (
        np.median(steps) if np.median(steps) > 2 * np.ptp(past) / len(past) else 0
    )
    first = max(past[0], past[-1] - 12 * length)
    if past[-1] - first < 1.5 * length or not length:
        return
    ends = np.linspace(first + length, past[-1], 100)
    counts = past.searchsorted(ends, side="right") - past.searchsorted(ends - length, side="right")
    usual = np.quantile(counts, 0.1) * rows_before / len(past)
    if (
        np.quantile(counts, 0.1) >= 20
        and usual >= _LEAST_USUAL_ROWS
        and rows < usual * (_BRIEFLY_THIN_BELOW if new.is_brief else _THIN_BELOW)
    ):
        text = (
            f"{new.label} has {rows:,.0f} rows for a span of {clock!r} that used to have {usual:,.0f} or more"
        )
        yield Fault("rows", "", f"{text}, as after a partial load")
