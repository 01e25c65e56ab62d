"""Fitting a trend on a sample: one Newton step on one curve at a time (Hastie and Tibshirani, 1990)."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from tallwide.data.batch import Batch, Selection
from tallwide.learners.lesson import Feed
from tallwide.learners.links import Link
from tallwide.learners.trend import CELLS, Grid, Trend
from tallwide.preprocess.numbers import BEYOND
from tallwide.preprocess.recipe import Recipe

MOST_CLASSES, MOST_COLUMNS = 12, 3_000
_KNOTS = (2, 4, 7, 13, 25)
# What a curve, and each of its knots, must gain, in units of the noise's variance.
_CURVE_PRICE, _KNOT_PRICE = 6.0, 2.5
_LONGEST_STEP = 2.0
_MOST_NEW_PAIRS = 32
_PAIR_CELLS = 3_000_000


def trend_features(recipe: Recipe) -> np.ndarray:
    """All but the second copy of a column with nulls."""
    cuts = (each for encoder in recipe.encoders for each in getattr(encoder, "cuts", []))
    return np.flatnonzero([not (len(each) and each[-1] > BEYOND / 4) for each in cuts])


def fit_trend(feed: Feed, link: Link, rows: Selection, batch: Batch) -> tuple[Trend | None, np.ndarray]:
    """The trend, and about how much each feature's curves lower the loss."""
    examples = feed.all_examples(batch, rows, training=True)
    grid = Grid.of(examples.features, trend_features(feed.recipe))
    start = link.start(feed.recipe.outcome).astype(np.float32)
    state = _Backfit(
        link,
        grid.cells(examples.features),
        link.labels(examples.outcomes).astype(np.float32),
        examples.weights.astype(np.float32) if np.ptp(examples.weights) else None,
        np.tile(start[:, None], len(examples.keys)),
    )
    singles = [(index,) for index in range(len(grid.features))]
    for _ in range(2):
        state.sweep(singles)
    state.sweep([*state.terms, *state.new_pairs()])
    state.sweep([*state.terms, *state.new_pairs()])
    if not (terms := list(state.terms)):
        return None, np.zeros(examples.features.shape[1])
    used, gains = sorted({index for term in terms for index in term}), np.zeros(examples.features.shape[1])
    for term in terms:
        gains[grid.features[list(term)]] += state.gains[term] / len(term)
    trend = Trend(
        grid=grid.only(used),
        terms=[tuple(map(used.index, term)) for term in terms],
        curves=np.concatenate([state.terms[term] for term in terms]),
    )
    return trend, gains * feed.recipe.outcome.rows / len(examples.keys)


def pair_evidence(values: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    """For each two rows of centred values, how far beyond chance their product follows the residuals."""
    values = values[:MOST_COLUMNS]
    weighted = values * ((residuals - residuals.mean()) / (residuals.std() or 1)).astype(np.float32)
    evidence = np.abs(weighted @ values.T) / np.sqrt(weighted**2 @ (values**2).T + 1e-30)
    np.fill_diagonal(evidence, 0)
    return evidence - np.sqrt(4 * np.log(len(evidence) + 1)) - 1


@dataclass
class _Backfit:
    link: Link
    cells: np.ndarray
    labels: np.ndarray
    weights: np.ndarray | None
    margins: np.ndarray
    """A row for each output."""
    terms: dict[tuple[int, ...], np.ndarray] = field(default_factory=dict)
    gains: dict[tuple[int, ...], float] = field(default_factory=dict)
    bases: dict[int, list[np.ndarray]] = field(default_factory=dict)

    def sweep(self, terms: Sequence[tuple[int, ...]]) -> None:
        for term in terms:
            curves = self.terms.get(term)
            if is_new := curves is None:
                curves = np.zeros((len(term), len(self.margins), CELLS), np.float32)
                curves[1:] = self._line(term[-1])
            assert curves is not None
            for side in [0] if len(term) == 1 else [0, 1, 0] if is_new else [1, 0]:
                self.gains[term] = self._step(term, curves, side)
            self.terms[term] = curves
            if not curves.any(axis=(1, 2)).all():
                del self.terms[term]

    def new_pairs(self) -> list[tuple[int, ...]]:
        rows = slice(_PAIR_CELLS // len(self.cells))
        values = np.array([self._line(index)[cells[rows]] for index, cells in enumerate(self.cells)])
        evidence = np.triu(np.max([pair_evidence(values, it[rows]) for it in self._gradients()[0]], axis=0))
        found = np.argwhere(evidence > 0)
        pairs = map(tuple, found[np.argsort(-evidence[tuple(found.T)].round(3), kind="stable")].tolist())
        return [pair for pair in pairs if pair not in self.terms][:_MOST_NEW_PAIRS]

    def _line(self, index: int) -> np.ndarray:
        """Each cell's rank, centred."""
        counts = np.bincount(self.cells[index, :5_000], minlength=CELLS)[1:]
        return np.r_[0, (counts.cumsum() - counts / 2) / max(counts.sum(), 1) * 2 - 1].astype(np.float32)

    def _gradients(self) -> tuple[np.ndarray, np.ndarray]:
        slopes, curvatures = (each.T for each in self.link.gradients(self.margins.T, self.labels))
        return (
            (slopes, curvatures)
            if self.weights is None
            else (slopes * self.weights, curvatures * self.weights)
        )

    def _step(self, term: tuple[int, ...], curves: np.ndarray, side: int) -> float:
        index, (slopes, curvatures) = term[side], self._gradients()
        cells, gain = self.cells[index].astype(np.intp), 0.0
        for output, (slope, curvature) in enumerate(zip(slopes, curvatures, strict=True)):
            noise = float(slope @ slope / curvature.sum())
            other = curves[1 - side, output].take(self.cells[term[1 - side]]) if len(term) > 1 else None
            if other is not None:
                slope, curvature = slope * other, curvature * other**2
            old, weights = curves[side, output], np.bincount(cells, curvature, CELLS)
            new = _smooth(
                self._bases(index), weights, weights * old - np.bincount(cells, slope, CELLS), noise
            )
            change = (new - old).astype(np.float32)
            if self.link.kind != "identity":
                change = change.clip(-_LONGEST_STEP, _LONGEST_STEP)
            if change.any():
                old += change
                self.margins[output] += change.take(cells) if other is None else change.take(cells) * other
            gain += float(weights @ old**2)
        return gain

    def _bases(self, index: int) -> list[np.ndarray]:
        """Ever finer broken lines, with knots between even ranks and even spacing, and a level for nulls."""
        if index not in self.bases:
            spread = np.linspace(0, 1, CELLS - 1) + (self._line(index)[1:] + 1) / 2
            position = (spread - spread[0]) / (spread[-1] - spread[0])
            self.bases[index] = []
            for knots in _KNOTS:
                along = np.linspace(0, 1, CELLS - 1) if knots == 2 else position
                edges = np.interp(np.linspace(0, 1, knots), along, np.arange(CELLS - 1))
                where = np.interp(np.arange(CELLS - 1), edges, np.arange(knots))
                basis = np.zeros((CELLS, knots + 1))
                basis[0, 0], basis[1:, 1:] = 1, (1 - np.abs(where[:, None] - np.arange(knots))).clip(0)
                self.bases[index].append(basis)
        return self.bases[index]


def _smooth(bases: list[np.ndarray], weights: np.ndarray, totals: np.ndarray, noise: float) -> np.ndarray:
    """The curve that best repays its knots, or none."""
    best, best_gain = np.zeros(CELLS), 0.0
    for basis in bases:
        moments = totals @ basis
        heights = np.linalg.solve(basis.T * weights @ basis + 0.5 * np.eye(len(moments)), moments)
        if (
            gain := heights @ moments - noise * (_CURVE_PRICE + _KNOT_PRICE * (len(moments) - 1))
        ) > best_gain:
            best, best_gain = basis @ heights, gain
    return best
