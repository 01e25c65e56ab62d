"""Adds, for each date or time column, whether it is a public holiday and the days to the nearest."""

from collections.abc import Iterator
from functools import cache

import numpy as np
from pydantic import field_validator

from tallwide.data.batch import Columns
from tallwide.data.values import local_ticks
from tallwide.preprocess.arrays import Array
from tallwide.preprocess.calendar import DAY
from tallwide.preprocess.step import Stage, Step, StepKind, StepOptions
from tallwide.tracing import take

_YEARS = range(1970, 2071)
_FURTHEST_DAYS = 14


class HolidaysOptions(StepOptions):
    country: str
    """An ISO code, such as `US`, or one with a subdivision, such as `GB-SCT`."""

    @field_validator("country")
    @classmethod
    def _is_known(cls, country: str) -> str:
        _days(country)
        return country


class Holidays(Step):
    days: Array
    """Saved, so that a later release of the calendar cannot change the model."""
    zones: list[str | None]

    def values(self, columns: Columns) -> Iterator[np.ndarray]:
        for name, zone in zip(self.inputs, self.zones, strict=True):
            days = np.where(np.isnan(columns[name]), np.nan, local_ticks(columns[name], zone) // DAY)
            nearest = np.searchsorted((self.days[1:] + self.days[:-1]) / 2, days)
            distance = (take(self.days, nearest) - days).clip(-_FURTHEST_DAYS, _FURTHEST_DAYS)
            yield from (columns[name], (distance == 0).astype(np.float32), distance)


def learn(stage: Stage, options: HolidaysOptions) -> Holidays | None:
    if not (names := stage.names(options, "time")):
        return None
    return Holidays(
        kind="holidays",
        inputs=names,
        outputs=[it for name in names for it in (name, f"{name}\0holiday", f"{name}\0days to a holiday")],
        days=_days(options.country),
        zones=[stage.zones.get(name) for name in names],
        summary=f"the calendar of {options.country}, {_YEARS[0]} to {_YEARS[-1]}",
    )


@cache
def _days(code: str) -> np.ndarray:
    from holidays import country_holidays

    country, _, region = code.upper().partition("-")
    try:
        calendar = country_holidays(country, subdiv=region or None, years=_YEARS)
    except NotImplementedError:
        raise ValueError(f"there is no calendar for {code!r}; give a code such as US or GB-SCT") from None
    return np.array(sorted(calendar), "datetime64[D]").astype(np.int64)


STEP = StepKind(learn, Holidays, HolidaysOptions)
