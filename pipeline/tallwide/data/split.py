"""Giving each row its fold coordinate: test, validation or training."""

from dataclasses import dataclass, field, replace

import numpy as np

from tallwide.data.batch import Columns
from tallwide.data.entities import Grouping
from tallwide.data.values import has_value, value_hashes
from tallwide.errors import InputError
from tallwide.hashing import uniform
from tallwide.settings.schema import SplitSettings
from tallwide.summaries import KeyedSample

_TIME_SAMPLE = 200_000
_FEW_GROUPS = 1_000
_MOST_VALIDATION = 0.5
_LAST_COORDINATE = np.nextafter(1.0, 0.0)
_UNLABELLED, _UNLABELLED_TEST = 1.5, 2.5


@dataclass(frozen=True)
class Best:
    """The highest coordinate that any row of a class has."""

    coordinate: float

    def merged(self, other: "Best") -> "Best":
        return Best(max(self.coordinate, other.coordinate))


@dataclass(frozen=True)
class Groups:
    """The lowest coordinates of groups outside the test rows."""

    coordinates: np.ndarray

    def merged(self, other: "Groups") -> "Groups":
        return Groups(np.union1d(self.coordinates, other.coordinates)[: _FEW_GROUPS + 1])


@dataclass(frozen=True)
class Survey:
    best: dict[int, Best]
    times: KeyedSample | None
    groups: Groups | None


@dataclass(frozen=True)
class TimeCut:
    """Where a time split's test rows begin, given what an earlier model has seen."""

    learned_until: float = -np.inf
    tested_from: float | None = None

    def start(self, times: np.ndarray, starts: np.ndarray, share: float) -> int:
        """Among the `starts` of runs of equal sorted times."""
        wanted, unseen = (1 - share) * len(times), times.searchsorted(self.learned_until, side="right")
        if unseen == len(times) and self.tested_from is not None:
            wanted = float(times.searchsorted(self.tested_from))
        elif 0 < unseen < len(times):
            # The later half of the new rows at most, so that the new model has the earlier half to gain from.
            starts, wanted = starts[starts >= unseen], max(wanted, (unseen + len(times)) / 2)
        return int(starts[np.abs(starts - wanted).argmin()])


@dataclass(frozen=True)
class Splitter:
    split: SplitSettings
    seed: int
    target: str | None
    has_classes: bool
    """The target may have classes, so the survey looks at each of its values."""
    grouping: Grouping | None = None
    cut: TimeCut = TimeCut()
    times: np.ndarray | None = None
    """A sorted sample of the times."""
    test_from: float = np.inf
    groups: np.ndarray | None = None
    """If groups are few, their coordinates, which are spaced evenly so that every fold has some."""
    rescued: list[float] = field(default_factory=list)
    """Coordinates that move to the training rows, because a class would have none there."""
    validate_by_row: bool = False
    """For when groups or times are too few to give validation rows."""

    @property
    def columns(self) -> list[str]:
        named = (self.split.column, self.split.time, self.target)
        return list(dict.fromkeys([*filter(None, named), *(self.grouping.columns if self.grouping else [])]))

    def coordinates(self, columns: Columns, keys: np.ndarray) -> np.ndarray:
        split = self.split
        units = keys
        if self.grouping:
            groups = self.grouping.hashes(columns)
            units = np.where(groups == 0, keys, groups)
        coordinates = uniform(units, "place", self.seed)
        if split.column:
            test = columns[split.column] > 0
        elif split.time:
            test = columns[split.time] >= self.test_from
        else:
            test = uniform(units, "test", self.seed) < split.test
        coordinates = np.where(test, coordinates - 1, coordinates)
        if self.times is not None:
            before, after = np.split(self.times, [self.times.searchsorted(self.test_from)])
            times = columns[str(split.time)]
            coordinates = np.where(test, share_later(after, times) - 1, share_later(before, times))
        rescued = np.isin(coordinates, self.rescued)
        if self.validate_by_row:
            coordinates = np.where(test, coordinates, uniform(keys, "place", self.seed))
        elif self.groups is not None:
            coordinates = np.where(test, coordinates, _spaced(self.groups, coordinates))
        coordinates = np.where(rescued, _LAST_COORDINATE, coordinates)
        labelled = has_value(columns[self.target]) if self.target else True
        return np.where(labelled, coordinates, np.where(test, _UNLABELLED_TEST, _UNLABELLED))

    def survey(self, columns: Columns, keys: np.ndarray) -> Survey:
        assert self.target is not None
        labelled = has_value(columns[self.target])
        columns, keys = {name: values[labelled] for name, values in columns.items()}, keys[labelled]
        if self.split.time:
            return Survey({}, KeyedSample.of(keys, columns[self.split.time], _TIME_SAMPLE), None)
        classes = value_hashes(columns[self.target]) if self.has_classes else np.zeros(len(keys), np.uint64)
        labels, codes = np.unique(classes, return_inverse=True)
        best, coordinates = np.full(len(labels), -np.inf), self.coordinates(columns, keys)
        np.maximum.at(best, codes, coordinates)
        groups = (
            Groups(np.unique(coordinates[coordinates >= 0])[: _FEW_GROUPS + 1]) if self.grouping else None
        )
        return Survey({int(label): Best(it) for label, it in zip(labels, best, strict=True)}, None, groups)

    def informed(self, survey: Survey, has_classes: bool) -> "Splitter":
        """The splitter that knows where time is cut and which classes need a training row."""
        if survey.times is None:
            groups = survey.groups.coordinates if survey.groups else np.empty(0)
            few = groups if 0 < len(groups) <= _FEW_GROUPS else None
            best = sorted(it.coordinate for it in survey.best.values())[0 if has_classes else -1 :]
            # A split column is the user's word on test rows, so only validation rows may move.
            rescued = [
                coordinate
                for coordinate in best
                if (coordinate >= 0 or not self.split.column)
                and (coordinate if few is None else _spaced(few, np.array(coordinate))) < _MOST_VALIDATION
            ]
            return replace(self, groups=few, rescued=rescued)
        times = np.sort(survey.times.values)
        test_from = np.inf
        if self.split.test:
            starts = np.flatnonzero(times[1:] != times[:-1]) + 1
            if not len(starts):
                raise InputError(f"The time column {self.split.time!r} has one value, so no rows are latest.")
            test_from = times[self.cut.start(times, starts, self.split.test)]
        return replace(self, times=times, test_from=test_from)


def share_later(ordered: np.ndarray, times: np.ndarray) -> np.ndarray:
    """For each time, the share of a sorted sample that comes after it."""
    later = len(ordered) - ordered.searchsorted(times, side="right")
    return np.minimum(later / max(len(ordered), 1), _LAST_COORDINATE)


def _spaced(groups: np.ndarray, coordinates: np.ndarray) -> np.ndarray:
    # The small step keeps a coordinate off the edge of a fold, where rounding would decide.
    return (groups.searchsorted(coordinates) + 1e-6) / len(groups)
