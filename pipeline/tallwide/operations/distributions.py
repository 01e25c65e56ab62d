"""Small summaries of a column's values, which stand in for rows that may since have been rewritten."""

import numpy as np

from tallwide.data.batch import Columns
from tallwide.data.values import has_value, value_hashes
from tallwide.preprocess.arrays import Array, Learned

SHARES = np.r_[0.01, np.linspace(0.05, 0.95, 19), 0.99]
_MOST_LEVELS = 60


class Distribution(Learned):
    nulls: float
    """The share that is null or infinite."""
    quantiles: Array
    """At `SHARES` of the finite values. Empty for text, or if there are none."""
    size: float
    """The upper quartile of the sizes of the values that are not zero, or 0 if they are few."""
    levels: Array
    """The commonest values, commonest first."""
    shares: Array
    """Of all the rows, for each of those."""

    @classmethod
    def of(cls, values: np.ndarray) -> "Distribution":
        present = values[has_value(values)]
        levels, counts = np.unique(present, return_counts=True)
        common = np.argsort(-counts, kind="stable")[:_MOST_LEVELS]
        # A value seen once says nothing, and is one row's own.
        common = common[counts[common] > 1]
        finite = np.empty(0) if values.dtype == np.uint64 else present.real.astype(np.float64)
        sizes = np.abs(finite[finite != 0])
        return cls(
            nulls=1 - len(present) / len(values),
            quantiles=np.quantile(finite, SHARES) if len(finite) else finite,
            size=float(np.quantile(sizes, 0.75)) if len(sizes) >= 20 else 0.0,
            levels=levels[common] if values.dtype == np.uint64 else levels[common].real.astype(np.float64),
            shares=counts[common] / len(values),
        )

    @property
    def median(self) -> float:
        return float(self.quantiles[len(SHARES) // 2])

    @property
    def commonest(self) -> float:
        return float(self.shares.max(initial=0))

    @property
    def step(self) -> float:
        """The spacing of the grid that the common values lie on, or 0 if they show none."""
        if not len(self.quantiles) or len(values := np.unique(self.levels)) < 10 or self.shares.sum() < 0.1:
            return 0.0
        gaps = np.diff(values)
        multiples = gaps / (step := np.quantile(gaps, 0.3, method="lower"))
        return float(step) if np.mean(np.abs(multiples - multiples.round()) < 0.01) > 0.9 else 0.0

    def shares_of(self, levels: np.ndarray) -> np.ndarray:
        return np.equal.outer(value_hashes(levels), value_hashes(self.levels)) @ self.shares

    def distance(self, other: "Distribution") -> float:
        """From 0 to 1: for numbers the largest gap between the distribution functions."""
        if not (len(self.quantiles) and len(other.quantiles)):
            return self.level_distance(other)
        points = np.r_[self.quantiles, other.quantiles]
        below = [it.quantiles.searchsorted(points, side="right") for it in (self, other)]
        return float(np.abs(below[0] - below[1]).max() / len(SHARES))

    def level_distance(self, other: "Distribution") -> float:
        """The share of rows that would have to take another of the common values."""
        return max(
            float((it.shares - rest.shares_of(it.levels)).clip(0).sum())
            for it, rest in ((self, other), (other, self))
        )

    def stability_index(self, values: np.ndarray) -> float:
        """The population stability index of new values, over these deciles or ten commonest levels."""
        present = values[has_value(values)]
        # Where values are tied, the quantiles bound a share only roughly, and the levels give it exactly.
        if len(self.quantiles) and self.shares.sum() < 0.9 * (1 - self.nulls):
            edges = np.unique(self.quantiles[2:-2:2])
            below = SHARES[self.quantiles.searchsorted(edges, side="right") - 1]
            before = np.diff(np.r_[0, below, 1]) * (1 - self.nulls)
            counts = np.bincount(edges.searchsorted(present), minlength=len(before))
            return _stability(np.r_[before, self.nulls], counts, len(values))
        levels, shares = value_hashes(self.levels[:10]), self.shares[:10]
        counts = np.equal.outer(levels, value_hashes(present)).sum(axis=1)
        before = np.r_[shares, 1 - self.nulls - shares.sum(), self.nulls]
        return _stability(before, np.r_[counts, len(present) - counts.sum()], len(values))


def _stability(before: np.ndarray, counts: np.ndarray, rows: int) -> float:
    """`before` ends with the share of nulls, which `counts` lacks."""
    before, after = (it.clip(0) + 0.002 for it in (before, np.r_[counts, rows - counts.sum()] / rows))
    return float(((after - before) * np.log(after / before)).sum())


Distributions = dict[str, Distribution]


def distributions(columns: Columns, names: list[str]) -> Distributions:
    return {name: Distribution.of(columns[name]) for name in names if name in columns}
