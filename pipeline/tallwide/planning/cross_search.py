"""The search for crosses: forward selection among groups of up to three factors.

Each candidate's cells learn the mean error of some rows, and are judged by how much they explain on others.
The best is taken out of the errors, its extensions become candidates, and so on.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

_MOST_FACTORS, _PAIRED = 3, 14
_FEW_CELLS = 40
"""Trees learn so few by themselves."""
_LEAST_Z = 4
_PRIOR_ROWS = (4, 40)
_CALIBRATION_BINS = 24


@dataclass(frozen=True, eq=False)
class CodedFactor:
    """One column at one grain."""

    column: str
    grain: str
    codes: np.ndarray
    """Each row's cell, numbered from 0."""
    size: int


Candidate = tuple[CodedFactor, ...]


@dataclass(frozen=True)
class _Fit:
    gain: float
    """The share of the judged rows' squared error that it would explain, had it all the training rows."""
    prior_rows: int = _PRIOR_ROWS[0]
    slope: float = 1.0


class CrossSearch:
    """The first `learned` rows fill the cells, and the rest judge. They are a sample of `rows` rows."""

    def __init__(
        self, signals: np.ndarray, expected: np.ndarray, weights: np.ndarray, learned: int, rows: int
    ) -> None:
        self._learned, self._more, self._weights = learned, rows / learned, weights
        self._even = bool(np.all(weights == 1))
        self._errors = signals - expected
        # A quick model is too timid, and any cell that sorts the rows as it does would seem to mend that.
        for index, each in enumerate(expected):
            edges = np.linspace(each.min(), each.max(), _CALIBRATION_BINS + 1)[1:-1]
            cells = edges.searchsorted(each)
            totals, counts = (np.bincount(cells, it * weights) for it in (self._errors[index], 1))
            self._errors[index] -= (totals / (counts + 1))[cells]
        self._weighted, self._total = self._errors * weights, 1.0

    @property
    def explained(self) -> float:
        return 1 - self._squares() / self._total

    def run(
        self,
        factors: Sequence[CodedFactor],
        most: int,
        least_gain: float,
        apply: Callable[..., Iterable[_Fit]],
    ) -> list[Candidate]:
        """`factors` come in the order of their promise. `apply` is a `map`."""
        for it in factors:
            if it.size <= _FEW_CELLS:
                self._take_out((it,), _Fit(0))
        self._total = self._squares() or 1.0
        gains: dict[Candidate, float] = {}

        def consider(groups: Iterable[Iterable[CodedFactor]]) -> None:
            candidates = (tuple(sorted(it, key=lambda each: each.column)) for it in groups)
            new = [it for it in dict.fromkeys(candidates) if it not in gains and _is_worth_trying(it)]
            gains.update(zip(new, (it.gain for it in apply(self._fit, new)), strict=True))

        consider([it] for it in factors)
        paired = sorted(factors, key=lambda it: -gains.get((it,), 0))[:_PAIRED]
        consider(combinations(paired, 2))
        chosen: list[Candidate] = []
        while gains and len(chosen) < most:
            # Gains only fall as errors are taken out, so only the leader needs fitting again.
            fits: dict[Candidate, _Fit] = {}
            while (best := max(gains, key=gains.__getitem__)) not in fits:
                fits[best] = self._fit(best)
                gains[best] = fits[best].gain
            if gains[best] < least_gain:
                break
            self._take_out(best, fits[best])
            chosen.append(best)
            gains[best] = 0
            if len(best) < _MOST_FACTORS and len(chosen) < most:
                consider([*best, it] for it in (factors if len(best) == 1 else paired))
        return chosen

    def _squares(self) -> float:
        return float((self._errors * self._weighted)[:, self._learned :].sum())

    def _sums(self, candidate: Candidate) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each row's cell, and the weight and the weighted errors of the learned rows in each cell."""
        import pandas as pd

        cells, size = candidate[0].codes.astype(np.intp), math.prod(it.size for it in candidate)
        for it in candidate[1:]:
            cells *= it.size
            cells += it.codes
        if size > 4 * len(cells):
            cells, distinct = pd.factorize(cells, size_hint=len(cells))
            size = len(distinct)
        own = cells[: self._learned]
        rows = np.bincount(own, None if self._even else self._weights[: self._learned], size)
        return cells, rows, np.array([np.bincount(own, it[: self._learned], size) for it in self._weighted])

    def _fit(self, candidate: Candidate) -> _Fit:
        cells, rows, totals = self._sums(candidate)
        judged, best = slice(self._learned, None), _Fit(0)
        rows, totals = rows[cells[judged]], totals.take(cells[judged], axis=1)
        products = (totals * self._weighted[:, judged]).sum(axis=0)
        squares = (totals**2).sum(axis=0) * self._weights[judged]
        for prior in _PRIOR_ROWS:
            terms, spread = products / (rows + prior), (squares / (rows + prior) ** 2).sum()
            if (shared := terms.sum()) > _LEAST_Z * np.sqrt((terms**2).sum()):
                # More rows would fill the cells, and their means would be shrunk less.
                fuller = (rows / (rows + prior / self._more)).sum() / (rows / (rows + prior)).sum()
                gain = float(f"{shared**2 / spread / self._total * fuller:.6g}")
                best = _Fit(gain, prior, shared / spread) if gain > best.gain else best
        return best

    def _take_out(self, candidate: Candidate, fit: _Fit) -> None:
        """A learned row loses the mean of the others in its cell."""
        cells, rows, totals = self._sums(candidate)
        rows, totals, learned = rows[cells].astype(float), totals.take(cells, axis=1), slice(self._learned)
        rows[learned] -= self._weights[learned]
        totals[:, learned] -= self._weighted[:, learned]
        self._errors -= totals * (fit.slope / (rows + fit.prior_rows))
        self._weighted = self._errors if self._even else self._errors * self._weights


def _is_worth_trying(candidate: Candidate) -> bool:
    """Trees cross ranges well enough."""
    distinct = len({it.column for it in candidate}) == len(candidate)
    is_fine = math.prod(it.size for it in candidate) > _FEW_CELLS
    return distinct and is_fine and any(it.grain != "range" for it in candidate)
