"""The applicability domain: is this row like those that the model was trained on?

The score is Algorithm 20.1 of Kuhn and Johnson. It sees only how predictors go together, so ranges, gaps,
new levels and a distance on principal components have a say in `in_domain` too.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from tallwide.data.batch import Columns
from tallwide.data.values import is_null
from tallwide.preprocess.arrays import Array, Learned
from tallwide.preprocess.moments import principal_axes
from tallwide.trust.view import LARGEST, SmallTrees, View, conformal, for_trees, outliers

MOST_PREDICTORS = 20
SAMPLE_ROWS = 12_000
PLOTTED_ROWS = 400
# The shares of ordinary rows that each test may flag.
_BY_SCORE, _BY_RANGE, _BY_DISTANCE, _BY_LEVEL, _BY_NULL = 0.02, 0.005, 0.01, 0.02, 0.01
_HIGHEST_CUT = 0.3
"""Independent predictors score about 0.5 everywhere, which is no reason to flag a row."""
_LEAST_MARGIN = 0.05
_FOLDED_BELOW = 2_500
_FOLDS = 4
_RIDGE = 0.01
_LEAST_GAP = 0.1
_TRAINING_PAIRS = 2_000
_BINS = 5


class Tests(Learned):
    classifier: SmallTrees | None
    low: Array
    high: Array
    """Infinite for a column whose range means nothing."""
    axes: Array
    """Principal axes, each divided by its standard deviation."""

    @classmethod
    def of(cls, scores: np.ndarray, ranged: np.ndarray, seed: int) -> "Tests":
        filled = np.nan_to_num(scores)
        low, high = filled.min(axis=1, initial=0), filled.max(axis=1, initial=0)
        variances, axes = principal_axes(
            np.atleast_2d(filled @ filled.T / filled.shape[1]).astype(np.float64)
        )
        return cls(
            classifier=_classifier(scores, seed) if len(scores) > 1 else None,
            low=np.where(ranged, low, -np.inf).astype(np.float32),
            high=np.where(ranged, high, np.inf).astype(np.float32),
            axes=(axes / np.sqrt(variances + _RIDGE)[:, None]).astype(np.float32),
        )

    def score(self, scores: np.ndarray) -> np.ndarray:
        return (
            self.classifier.predict(for_trees(scores)) if self.classifier else np.full(scores.shape[1], 0.5)
        )

    def beyond(self, scores: np.ndarray) -> np.ndarray:
        """How far each value lies outside its range, as a share of the range."""
        low, high = self.low[:, None], self.high[:, None]
        return np.fmax(np.maximum(low - scores, scores - high), 0) / np.maximum(high - low, 1e-6)

    def components(self, scores: np.ndarray) -> np.ndarray:
        return self.axes @ np.where(np.isnan(scores), 0, scores).clip(-1e9, 1e9)

    def distance(self, scores: np.ndarray) -> np.ndarray:
        return np.linalg.norm(self.components(scores), axis=0)


@dataclass(frozen=True)
class Verdicts:
    score: np.ndarray
    reason: np.ndarray
    """An index into `Domain.reasons`, or -1 inside the domain."""


class Domain(Learned):
    view: View
    tests: Tests | None
    cut: float = 0.0
    margin: float = 0.0
    radius: float = 0.0
    gaps: list[tuple[int, float, float]] = []
    never_null: list[int] = []
    """Positions in the view of numbers that are seldom or never null."""
    filled: list[str] = []
    """The same of categories, by name."""
    watched: list[str]
    """Categories in which a new level is unusual."""
    training_points: list[tuple[float, float]] = []

    @classmethod
    def of(
        cls, view: View, sample: Columns, coordinates: np.ndarray, novelty: Mapping[str, float], seed: int
    ) -> "Domain":
        """Limits come from rows that the tests were not fitted on. Folds keep groups and times together."""
        watched, scores = _rarest(novelty, _BY_LEVEL), view.scores(sample, len(coordinates))
        seldom_null = _rarest(
            {name: is_null(sample[name]).mean() for name in [*view.names, *novelty]}, _BY_NULL
        )
        if not view.names:
            return cls(view=view, tests=None, watched=watched)
        # An infinity or a stray value among the training rows must not stretch the range.
        stray = [
            outliers(it) & (name not in view.levels) for name, it in zip(view.names, scores, strict=True)
        ]
        scores = np.where((np.abs(scores) < LARGEST) & ~np.array(stray), scores, scores * 0)
        ranged = np.array(
            [
                name not in view.levels and len(np.unique(it)) > 1
                for name, it in zip(view.names, scores, strict=True)
            ]
        )
        folds = (coordinates * _FOLDS).astype(int)
        # Every fold in turn where rows are few; otherwise one is enough.
        turns = (
            np.unique(folds).tolist()[: None if len(coordinates) < _FOLDED_BELOW else 1]
            if np.ptp(folds)
            else []
        )
        fitted = [(Tests.of(scores[:, folds != it], ranged, seed), scores[:, folds == it]) for it in turns]
        tests = fitted[0][0] if len(fitted) == 1 else Tests.of(scores, ranged, seed)
        held = fitted or [(tests, scores)]
        score, beyond, distance = np.hstack(
            [[it.score(z), it.beyond(z).max(axis=0), it.distance(z)] for it, z in held]
        )
        # Few rows cannot show a rare extreme, so the limits get some room.
        room = 1 + 20 / (len(score) + 20)
        return cls(
            view=view,
            tests=tests,
            cut=min(-conformal(-score, 1 - _BY_SCORE) / room, _HIGHEST_CUT),
            margin=float(np.clip(conformal(beyond, 1 - _BY_RANGE), _LEAST_MARGIN, 0.5)),
            radius=conformal(distance, 1 - _BY_DISTANCE) * room,
            gaps=[(index, *gap) for index in np.flatnonzero(ranged).tolist() for gap in _gaps(scores[index])],
            never_null=[
                index for index, it in enumerate(view.names) if it in seldom_null and it not in view.levels
            ],
            filled=[name for name in seldom_null if name in novelty],
            watched=watched,
            training_points=_plotted(tests, scores[:, :PLOTTED_ROWS]).round(2).tolist(),
        )

    @property
    def reasons(self) -> list[str]:
        """In rising order of precedence."""
        names = self.view.names
        return [
            "an unusual combination of values",
            "far from the training rows on their principal components",
            *(f"{names[index]} is in a gap between training values" for index, *_ in self.gaps),
            *(f"{names[index]} is null, unlike in training" for index in self.never_null),
            *(f"{name} is null, unlike in training" for name in self.filled),
            *(f"{name} has a level that training never saw" for name in self.watched),
            *(f"{name} is beyond its training range" for name in names),
        ]

    def judge(self, columns: Columns, scores: np.ndarray, unseen: Mapping[str, np.ndarray]) -> Verdicts:
        tests, none = self.tests, np.zeros(scores.shape[1], bool)
        score = tests.score(scores) if tests else none + 0.5
        gaps = np.array(self.gaps, np.float32).reshape(-1, 3)
        gapped = scores[gaps[:, 0].astype(int)]
        flags = np.vstack(
            [
                score < self.cut,
                tests.distance(scores) > self.radius if tests else none,
                (gapped > gaps[:, 1:2]) & (gapped < gaps[:, 2:]),
                np.isnan(scores[self.never_null]),
                *(is_null(columns[name]) for name in self.filled),
                *(unseen.get(name, none) for name in self.watched),
                *([tests.beyond(scores) > self.margin] if tests else []),
            ]
        )
        reason = (flags * np.arange(1, len(flags) + 1, dtype=np.int32)[:, None]).max(axis=0) - 1
        return Verdicts(score.astype(np.float64), reason)

    def points(self, scores: np.ndarray) -> np.ndarray:
        """A row of the first two principal components for each row."""
        return _plotted(self.tests, scores) if self.tests else np.zeros((scores.shape[1], 2))


def _rarest(shares: Mapping[str, float], budget: float) -> list[str]:
    """The most columns that can be watched for an event while flagging only `budget` of ordinary rows."""
    ordered = sorted(shares, key=lambda name: shares[name])
    return ordered[: int((np.cumsum([shares[name] for name in ordered]) <= budget).sum())]


def _plotted(tests: Tests, scores: np.ndarray) -> np.ndarray:
    return np.vstack([tests.components(scores), np.zeros(scores.shape[1])])[:2].T


def _classifier(scores: np.ndarray, seed: int) -> SmallTrees:
    """No one column tells real rows from permuted ones, so a tree's first splits are blind.

    Drawing with replacement lets it make them, and columns that depend on another are offered more often.
    Few rows are drawn several times, so that the classifier learns where none lies.
    """
    real, draw = for_trees(scores), np.random.default_rng(seed)
    shape = (len(real) * min(8, max(1, _TRAINING_PAIRS // len(real))), len(scores))
    features = np.vstack([real, np.take_along_axis(real, draw.integers(len(real), size=shape), axis=0)])
    return SmallTrees.fit(
        features,
        np.arange(len(features)) < len(real),
        40,
        _dependence(real),
        objective="binary:logistic",
        scale_pos_weight=shape[0] / len(real),
        base_score=0.5,
        max_depth=5,
        learning_rate=0.3,
        colsample_bytree=min(1, max(0.4, 3 / len(scores))),
        min_child_weight=3,
        reg_lambda=30,
        seed=seed % 2**31,
    )


def _dependence(rows: np.ndarray) -> np.ndarray:
    """For each column, a weight that grows with its largest chi-square against another."""
    edges = np.quantile(rows, np.arange(1, _BINS) / _BINS, axis=0)
    bins = np.eye(_BINS, dtype=np.float32)[(rows[:, :, None] > edges.T).sum(axis=2)].reshape(len(rows), -1)
    expected, count = np.outer(*[bins.sum(axis=0)] * 2) / len(rows), rows.shape[1]
    squares = (
        ((bins.T @ bins - expected) ** 2 / (expected + 1))
        .reshape(count, _BINS, count, _BINS)
        .sum(axis=(1, 3))
    )
    np.fill_diagonal(squares, 0)
    return 1 + 30 * (squares.max(axis=1) / (_BINS - 1) ** 2 - 2.5).clip(0, 1)


def _gaps(values: np.ndarray) -> list[tuple[float, float]]:
    """Wide, empty stretches inside a continuous column."""
    distinct = np.unique(values[np.isfinite(values)])
    inner = distinct[max(15, len(distinct) // 50) : -max(15, len(distinct) // 50)]
    if len(inner) < 2:
        return []
    widths = np.diff(inner)
    wide = np.flatnonzero(widths > max(_LEAST_GAP * (inner[-1] - inner[0]), 50 * np.median(widths)))
    return [(float(inner[it] + widths[it] / 50), float(inner[it + 1] - widths[it] / 50)) for it in wide]
