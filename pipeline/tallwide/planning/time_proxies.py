"""With a time split, later rows decide whether time and its proxies stay among the predictors.

Trees give every future row the level of the last days that they saw. That is right after a lasting change,
and wrong after a passing one.
"""

from dataclasses import replace
from itertools import accumulate

import numpy as np

from tallwide.data.calendar_columns import Calendar
from tallwide.learners.base import FitSpec
from tallwide.planning.pilots import Pilots, pilot_spec
from tallwide.planning.plan import Plan
from tallwide.preprocess.calendar import DATE_PARTS

MISLEADING = "a stand-in for time that did not help on later rows"
_PILOT_ROWS, _LEAST_ROWS = 20_000, 200
_SPANS = ((0.0, 0.08), (0.08, 0.3))
"""Of the latest rows. The short one sees a recent change that the long one cannot."""
_WORTH_KEEPING = 0.01
_DATING = ("day_of_year", "iso_week", "day")
_SEASONAL = ("month", "quarter")
_YEARLY = ("day_of_year", "iso_week", *_SEASONAL)

Feature = tuple[str, str | None]
"""A time column and one of its parts, or another column and `None`."""


def choose_time_features(spec: FitSpec, pilots: Pilots) -> Plan:
    """As many go as can at no cost on later rows."""
    assert spec.calendar
    plans = [_without(spec, it) for it in _candidates(spec, spec.calendar)]
    plans = [it for index, it in enumerate(plans) if it not in plans[:index]]
    plans = [it for it in plans if it.values.get("train.predictors") != []]
    spans = [(pilots.sample.fold(0, high)[0], pilots.sample.fold(low, high)[1]) for low, high in _SPANS]
    spans = [it for it in spans if all(map(pilots.dataset.count, it))]
    if len(plans) < 2 or not spans or pilots.rows < _LEAST_ROWS:
        return _without(spec, [])
    tried = [
        replace(pilot_spec(spec.updated(plan.values), pilots.sample), rows=earlier, validation=later)
        for plan in plans
        for earlier, later in spans
    ]
    losses = np.reshape([it.loss for it in pilots.fits(tried, [_PILOT_ROWS] * len(tried))], (len(plans), -1))
    relative = ((losses + 1e-300) / (losses.min(axis=0) + 1e-300)).mean(axis=1)
    return plans[np.flatnonzero(relative <= (1 + _WORTH_KEEPING) * relative.min())[-1]]


def _candidates(spec: FitSpec, calendar: Calendar) -> list[list[Feature]]:
    """To leave out: nothing; what never comes back; then what picks out a date; then the seasons."""
    times = [it for it in calendar.advancing if it in calendar.times and it in spec.predictors.names]

    def features(parts: tuple[str, ...], *own: str) -> list[Feature]:
        columns = [name for name, part in calendar.cyclic.items() if part in parts]
        return [*((name, part) for name in times for part in own), *((name, None) for name in columns)]

    # Until a year has come round, its parts only repeat the time itself, and then jump back at New Year.
    unproven = features(_YEARLY, "day of year", "month") if calendar.first_year else []
    advancing: list[Feature] = [(name, "time" if name in times else None) for name in calendar.advancing]
    dating, seasonal = features(_DATING, "day of year"), features(_SEASONAL, "month")
    return list(accumulate([unproven if times else [], advancing + unproven, dating, seasonal]))


def _without(spec: FitSpec, features: list[Feature]) -> Plan:
    """Only as far as the job leaves them open."""
    train, kinds, plan = spec.settings.train, spec.predictors.kinds, Plan()
    given = train.date_parts or {}
    times = [name for name in kinds if kinds[name] == "time" and name not in given]
    if parts := {name: [it for it in DATE_PARTS if (name, it) not in features] for name in times}:
        plan |= Plan.of("train.date_parts", parts | given, "later rows did no worse with only these")
    dropped = {name: MISLEADING for name in kinds if (name, None) in features}
    if dropped and train.predictors == "auto":
        kept = [name for name in kinds if name not in dropped]
        plan |= Plan.of("train.predictors", kept, "the others only tell the time") | Plan(left_out=dropped)
    return plan
