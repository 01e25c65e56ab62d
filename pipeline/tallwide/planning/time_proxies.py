"""With a time split, later rows decide whether time and its proxies stay among the predictors.

Trees give every future row the level of the last days that they saw. That is right after a lasting change,
and wrong after a passing one.
"""

from dataclasses import replace
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np

from tallwide.data.batch import NOT_TEST
from tallwide.data.calendar_columns import Calendar
from tallwide.data.dataset import Dataset
from tallwide.data.prepare import PreparedTable
from tallwide.fitting.single import FitSpec, all_side_by_side, fit
from tallwide.planning.pilots import pilot_order
from tallwide.preprocess.learn import Feature, Predictors

_PILOT_ROWS, _LEAST_ROWS = 20_000, 200
_SPANS = ((0.0, 0.08), (0.08, 0.3))
"""Of the latest rows. The short one sees a recent change that the long one cannot."""
_WORTH_KEEPING = 0.01
_SEASONS_REPEAT_AFTER = 400 * 86_400e6
_YEARLY = ("day_of_year", "iso_week", "month", "quarter")
_DATING = ("day_of_year", "iso_week", "day")
_SEASONAL = ("month", "quarter")


def misleading_features(order: FitSpec, prepared: PreparedTable, sample: Any) -> list[Feature]:
    """The most that can go at no cost on later rows."""
    splitter, calendar = prepared.splitter, prepared.facts.calendar
    assert splitter.times is not None
    span = np.ptp(splitter.times[splitter.times < splitter.test_from])
    first_year = splitter.split.time in calendar.times and span < _SEASONS_REPEAT_AFTER
    choices = _choices(order.predictors, calendar, bool(first_year))
    if len(choices) < 2 or splitter.validate_by_row or prepared.dataset.count(NOT_TEST) < _LEAST_ROWS:
        return []
    pilots = [pilot_order(replace(order, predictors=order.predictors.without(it))) for it in choices]
    jobs = [partial(_later_loss, pilot, *span) for pilot in pilots for span in _SPANS]
    losses = np.reshape(all_side_by_side(prepared.dataset.workers, sample, jobs), (len(choices), -1))
    relative = ((losses + 1e-300) / (losses.min(axis=0) + 1e-300)).mean(axis=1)
    return choices[np.flatnonzero(relative <= (1 + _WORTH_KEEPING) * relative.min())[-1]]


def _choices(predictors: Predictors, calendar: Calendar, first_year: bool) -> list[list[Feature]]:
    """Nothing; what never comes back; then what picks out a date; then the seasons."""
    names = predictors.names
    times = [it for it in calendar.advancing if it in calendar.times and it in names]

    def features(parts: tuple[str, ...], *own: str) -> list[Feature]:
        columns = [name for name, part in calendar.cyclic.items() if part in parts and name in names]
        return [*((name, part) for name in times for part in own), *((name, None) for name in columns)]

    # Until a year has come round, its parts only repeat the time itself, and then jump back at New Year.
    unproven = features(_YEARLY, "day of year", "month") if first_year else []
    advancing: list[Feature] = [(name, None) for name in calendar.advancing if name in names]
    steps = (
        unproven if times else [],
        advancing + unproven,
        features(_DATING, "day of year"),
        features(_SEASONAL, "month"),
    )
    choices = [list(dict.fromkeys(it)) for it in accumulate(steps)]
    distinct = [it for index, it in enumerate(choices) if it not in choices[:index]]
    return [it for it in distinct if predictors.without(it).names]


def _later_loss(pilot: FitSpec, low: float, high: float, dataset: Dataset) -> float:
    earlier, later = NOT_TEST.within(high, 1), NOT_TEST.within(low, high)
    if not (dataset.count(earlier) and dataset.count(later)):
        return 0.0
    later = dataset.sample(later, _PILOT_ROWS // 4)
    fitted = fit(replace(pilot, rows=dataset.sample(earlier, _PILOT_ROWS), validation=later), dataset)
    return fitted.score(dataset, later).loss.value
