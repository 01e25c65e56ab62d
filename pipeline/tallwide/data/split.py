"""Giving each row its place: test, validation or training."""

from dataclasses import dataclass, field

import numpy as np

from tallwide.data.batch import Columns
from tallwide.data.values import value_hashes
from tallwide.errors import InputError
from tallwide.hashing import uniform
from tallwide.settings.schema import Split
from tallwide.summaries import KeyedSample

_TIME_SAMPLE = 200_000
_LAST_PLACE = np.nextafter(1.0, 0.0)


@dataclass(frozen=True)
class Best:
    """The highest place that any row of a class has."""

    place: float

    def merged(self, other: "Best") -> "Best":
        return Best(max(self.place, other.place))


@dataclass(frozen=True)
class Survey:
    best: dict[int, Best]
    times: KeyedSample | None


@dataclass(frozen=True)
class Splitter:
    split: Split
    seed: int
    classes_in: str | None
    """The target, if it holds classes."""
    times: np.ndarray | None = None
    """A sorted sample of the times before the test rows."""
    test_from: float = np.inf
    rescued: list[float] = field(default_factory=list)
    """Places that move to the training rows, because a class would have none there."""
    validate_by_row: bool = False
    """For when groups or times are too few to give validation rows."""

    @property
    def columns(self) -> list[str]:
        return [
            name for name in (self.split.column, self.split.group, self.split.time, self.classes_in) if name
        ]

    def places(self, columns: Columns, keys: np.ndarray) -> np.ndarray:
        split = self.split
        units = keys
        if split.group:
            groups = value_hashes(columns[split.group])
            units = np.where(groups == 0, keys, groups)
        places = uniform(units, "place", self.seed)
        if split.column:
            test = columns[split.column] > 0
        elif split.time:
            test = columns[split.time] >= self.test_from
        else:
            test = uniform(units, "test", self.seed) < split.test
        places = np.where(test, places - 1, places)
        if self.times is not None:
            later = len(self.times) - self.times.searchsorted(columns[str(split.time)], side="right")
            places = np.where(test, places, np.minimum(later / len(self.times), _LAST_PLACE))
        rescued = np.isin(places, self.rescued)
        if self.validate_by_row:
            places = np.where(test, places, uniform(keys, "place", self.seed))
        return np.where(rescued, _LAST_PLACE, places)

    def survey(self, columns: Columns, keys: np.ndarray) -> Survey:
        if self.split.time:
            return Survey({}, KeyedSample.of(keys, columns[self.split.time], _TIME_SAMPLE))
        classes = (
            value_hashes(columns[self.classes_in]) if self.classes_in else np.zeros(len(keys), np.uint64)
        )
        labels, codes = np.unique(classes, return_inverse=True)
        best = np.full(len(labels), -np.inf)
        np.maximum.at(best, codes, self.places(columns, keys))
        return Survey({int(label): Best(place) for label, place in zip(labels, best, strict=True)}, None)

    def informed(self, survey: Survey, validation: float) -> "Splitter":
        """The splitter that knows where time is cut and which classes need a training row."""
        if survey.times is None:
            # A split column is the user's word on test rows, so only validation rows may move.
            lowest = 0 if self.split.column else -1
            rescued = [best.place for best in survey.best.values() if lowest <= best.place < validation]
            return Splitter(self.split, self.seed, self.classes_in, rescued=rescued)
        times = np.sort(survey.times.values)
        test_from = np.inf
        if self.split.test:
            starts = np.flatnonzero(times[1:] != times[:-1]) + 1
            if not len(starts):
                raise InputError(f"The time column {self.split.time!r} has one value, so no rows are latest.")
            test_from = times[starts[np.abs(starts - (1 - self.split.test) * len(times)).argmin()]]
        return Splitter(self.split, self.seed, self.classes_in, times[times < test_from], test_from)
