"""How far a column has moved, beyond chance and beyond what its own past shows to be usual."""

from typing import Self

import numpy as np

from tallwide.data.values import is_null
from tallwide.operations.distributions import Distribution
from tallwide.preprocess.arrays import Array, Learned

WINDOWS = (3, 12, 48, 192)
"""Numbers of equal parts that the training rows are cut into, in time order."""
_MOST_LEVELS, _LEAST_WINDOW_ROWS = 30, 25


class Bins(Learned):
    """A column's quantiles or commonest levels. The last bin is for nulls."""

    edges: Array
    shares: Array
    rows: int
    usual: list[float] = []
    """For each of `WINDOWS`, the furthest that one of them was from the whole."""

    @classmethod
    def of(cls, values: np.ndarray, summary: Distribution, order: np.ndarray | None) -> Self:
        edges = (
            np.sort(summary.levels[:_MOST_LEVELS])
            if values.dtype == np.uint64
            else np.unique(summary.quantiles)
        )
        codes, size = _codes(edges, values), len(edges) + 2
        bins = cls(edges=edges, shares=np.bincount(codes, minlength=size) / len(codes), rows=len(codes))
        usual = []
        for count in (it for it in WINDOWS if order is not None and len(codes) >= it * _LEAST_WINDOW_ROWS):
            windows = np.arange(len(codes)) * count // len(codes)
            counts = np.bincount(windows * size + codes[order], minlength=count * size).reshape(count, size)
            usual.append(float(bins._distances(counts, 0.5 / count).max()))
        return bins.model_copy(update={"usual": usual})

    def counts(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(_codes(self.edges, values), minlength=len(self.shares))

    def distance(self, values: np.ndarray, risk: float) -> float:
        """From 0 to 1, and above 0 by chance no more often than `risk`."""
        return float(self._distances(self.counts(values)[None], risk)[0])

    def usual_distance(self, share: float) -> float:
        """For rows that span this share of the training rows' time."""
        return max(
            (it for count, it in zip(WINDOWS, self.usual, strict=False) if count * share < 2), default=0
        )

    def _distances(self, counts: np.ndarray, risk: float) -> np.ndarray:
        rows = counts.sum(axis=1)
        gaps, noise = counts / rows[:, None] - self.shares, np.sqrt(1 / rows + 1 / self.rows)
        if self.edges.dtype == np.uint64:
            # The total variation, less what sampling gives it on average.
            by_chance = 0.4 * noise * np.sqrt(self.shares * (1 - self.shares)).sum()
            distances = np.abs(gaps).sum(axis=1) / 2 - by_chance
        else:
            # Kolmogorov and Smirnov's, with nulls above all values.
            distances = np.abs(gaps.cumsum(axis=1)).max(axis=1)
        return (distances - noise * np.sqrt(np.log(2 / risk) / 2)).clip(0)


def _codes(edges: np.ndarray, values: np.ndarray) -> np.ndarray:
    if edges.dtype == np.uint64:
        codes = np.where(np.isin(values, edges), edges.searchsorted(values), len(edges))
    else:
        # In 32 bits, so that a common value stays in its bin whichever width its file has.
        with np.errstate(over="ignore"):
            codes = edges.astype(np.float32).searchsorted(values.real.astype(np.float32))
    return np.where(is_null(values), len(edges) + 1, codes)
