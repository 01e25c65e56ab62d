"""Fitting a trend on a sample: one Newton step on one curve at a time (Hastie and Tibshirani, 1990)."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import reduce

import numpy as np

from tallwide.data.batch import Batch, Selection
from tallwide.learners.base import Encoder
from tallwide.learners.links import Link
from tallwide.learners.smooth.additive import CELLS, AdditiveModel, Grid
from tallwide.learners.smooth.interactions import LINE, Term, probes, promising_terms
from tallwide.preprocess.numbers import BEYOND
from tallwide.preprocess.recipe import Recipe

MOST_CLASSES = 12
_KNOTS = (2, 4, 7, 13, 25)
# What a curve, and each of its knots, must gain, in units of the noise's variance.
_CURVE_PRICE, _KNOT_PRICE = 6.0, 2.5
_LONGEST_STEP = 2.0
_MOST_NEW_TERMS = 48
_MOST_SWEEPS, _WORTH_A_SWEEP = 4, 4
_SEARCHED_CELLS = 3_000_000


def smooth_features(recipe: Recipe) -> np.ndarray:
    """All but the second copy of a column with nulls."""
    return np.flatnonzero([not (len(each) and each[-1] > BEYOND / 4) for each in recipe.cuts])


def fit_additive(
    encoder: Encoder, link: Link, rows: Selection, batch: Batch
) -> tuple[AdditiveModel | None, np.ndarray]:
    """The trend, and about how much each feature's curves lower the loss."""
    examples = encoder.all_examples(batch, rows, training=True)
    grid = Grid.of(examples.features, smooth_features(encoder.recipe))
    start = link.start(encoder.recipe.outcome).astype(np.float32)
    state = _Backfit(
        link,
        grid.cells(examples.features),
        link.labels(examples.outcomes).astype(np.float32),
        examples.weights.astype(np.float32) if np.ptp(examples.weights) else None,
        np.tile(start[:, None], len(examples.keys)),
    )
    for _ in range(2):
        state.sweep([((index, LINE),) for index in range(len(grid.features))])
    for sweep in range(_MOST_SWEEPS):
        new = state.new_terms()
        if sweep > 1 and len(new) < _WORTH_A_SWEEP:
            break
        state.sweep([*state.terms, *new])
    gains = np.zeros(examples.features.shape[1])
    if not (terms := {term: [index for index, _ in term] for term in state.terms}):
        return None, gains
    used = sorted({index for indices in terms.values() for index in indices})
    for term, indices in terms.items():
        gains[grid.features[indices]] += state.gains[term] / len(term)
    trend = AdditiveModel(
        grid=grid.only(used),
        terms=[tuple(map(used.index, indices)) for indices in terms.values()],
        curves=np.concatenate(list(state.terms.values())),
    )
    return trend, gains * encoder.recipe.outcome.rows / len(examples.keys)


@dataclass
class _Backfit:
    link: Link
    cells: np.ndarray
    labels: np.ndarray
    weights: np.ndarray | None
    margins: np.ndarray
    """A row for each output."""
    terms: dict[Term, np.ndarray] = field(default_factory=dict)
    gains: dict[Term, float] = field(default_factory=dict)
    """Of every term that has been tried."""
    bases: dict[int, list[np.ndarray]] = field(default_factory=dict)

    def sweep(self, terms: Sequence[Term]) -> None:
        for term in terms:
            sides = [*range(1, len(term)), 0]
            if (curves := self.terms.get(term)) is None:
                curves = np.zeros((len(term), len(self.margins), CELLS), np.float32)
                for side in sides[:-1]:
                    curves[side] = probes(self._line(term[side][0]))[term[side][1]]
                sides = [0, *sides] if len(term) > 1 else sides
            self.terms[term] = curves
            for side in sides:
                self.gains[term] = self._step([index for index, _ in term], curves, side)
                if not curves[side].any():
                    del self.terms[term]
                    break

    def new_terms(self) -> list[Term]:
        rows = slice(_SEARCHED_CELLS // len(self.cells))
        lines = np.array([self._line(index)[cells[rows]] for index, cells in enumerate(self.cells)])
        used = np.zeros(len(lines))
        for term in self.terms:
            used[[index for index, _ in term]] += self.gains[term]
        found = promising_terms(lines, self._gradients()[0][:, rows], used)
        return [term for term in found if term not in self.gains][:_MOST_NEW_TERMS]

    def _line(self, index: int) -> np.ndarray:
        """Each cell's rank, centred."""
        counts = np.bincount(self.cells[index, :5_000], minlength=CELLS)[1:]
        return np.r_[0, (counts.cumsum() - counts / 2) / max(counts.sum(), 1) * 2 - 1].astype(np.float32)

    def _gradients(self) -> tuple[np.ndarray, np.ndarray]:
        gradients, hessians = (each.T for each in self.link.gradients(self.margins.T, self.labels))
        return (
            (gradients, hessians)
            if self.weights is None
            else (gradients * self.weights, hessians * self.weights)
        )

    def _step(self, term: list[int], curves: np.ndarray, side: int) -> float:
        index, (gradients, hessians) = term[side], self._gradients()
        cells, gain = self.cells[index].astype(np.intp), 0.0
        for output, (gradient, hessian) in enumerate(zip(gradients, hessians, strict=True)):
            noise = float(gradient @ gradient / hessian.sum())
            others = [curves[it, output].take(self.cells[term[it]]) for it in range(len(term)) if it != side]
            other = reduce(np.multiply, others) if others else None
            if other is not None:
                gradient, hessian = gradient * other, hessian * other**2
            old, weights = curves[side, output], np.bincount(cells, hessian, CELLS)
            new = _smooth(
                self._bases(index), weights, weights * old - np.bincount(cells, gradient, CELLS), noise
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
