"""A smooth start for boosting: a curve for each feature, and products of curves for some pairs.

Trees need hundreds of rounds to build such shapes out of steps. `backfitting.py` finds them in a moment.
"""

from collections.abc import Iterator

import numpy as np

from tallwide.preprocess.arrays import Array, Learned
from tallwide.preprocess.numbers import BEYOND
from tallwide.tracing import traceable

CELLS = 96


class Grid(Learned):
    """Even cells over each feature's usual range. Cell 0 is for nulls."""

    features: Array
    low: Array
    high: Array

    @classmethod
    def of(cls, matrix: np.ndarray, features: np.ndarray) -> "Grid":
        values = np.sort(matrix[:20_000, features].T, axis=1)
        nulls, rows = (values < -BEYOND / 2).sum(axis=1), values.shape[1]
        shares = np.array([[0], [0.005], [0.995], [1]])
        ranks = (nulls + shares * (rows - 1 - nulls)).round().astype(int).clip(max=rows - 1)
        least, low, high, most = values[np.arange(len(values)), ranks].astype(np.float64)
        room = np.where(high > low, (high - low) / 4, np.inf)
        low, high = np.maximum(least, low - room), np.minimum(most, high + room)
        return cls(features=features, low=low.astype(np.float32), high=high.astype(np.float32))

    def only(self, positions: list[int]) -> "Grid":
        return Grid(features=self.features[positions], low=self.low[positions], high=self.high[positions])

    def cells(self, matrix: np.ndarray) -> np.ndarray:
        """A row for each feature."""
        values, low, high = matrix.T[self.features], self.low[:, None], self.high[:, None]
        present = values > -BEYOND / 2
        values.clip(low, high, out=values)
        values -= low
        values *= (CELLS - 1.01) / np.maximum(high - low, np.float32(1e-30))
        return values.astype(np.uint8) + present


class AdditiveModel(Learned):
    grid: Grid
    terms: list[tuple[int, ...]]
    """Each holds one to three positions in the grid."""
    curves: Array
    """One for each entry of each term, in order: a row of cells for each margin."""

    def term_values(self, matrix: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Each term's features, and a row of its values for each margin."""
        cells, curves = self.grid.cells(matrix), iter(self.curves)
        for first, *others in self.terms:
            values = next(curves).take(cells[first], axis=1)
            for other in others:
                values *= next(curves).take(cells[other], axis=1)
            yield self.grid.features.take([first, *others]), values

    @traceable
    def margins(self, matrix: np.ndarray) -> np.ndarray:
        total = np.zeros((self.curves.shape[1], len(matrix)), np.float32)
        for _, values in self.term_values(matrix):
            total += values
        return total.T
