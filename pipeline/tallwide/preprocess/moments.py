"""Means, spreads and correlations over all training rows, for the steps that need them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from tallwide.data.batch import Columns
from tallwide.errors import InputError
from tallwide.preprocess.arrays import Array, Learned
from tallwide.preprocess.step import Stage

MAX_CORRELATED = 4_000


def stacked(columns: Columns, names: Sequence[str]) -> np.ndarray:
    """A row for each name."""
    return np.vstack([columns[name] for name in names], dtype=np.float64)


def steady(values: np.ndarray) -> np.ndarray:
    """Rounded to 30 bits, so that the order of a sum leaves no trace in the model."""
    fractions, exponents = np.frexp(values)
    return np.ldexp(np.rint(fractions * 2.0**30), exponents - 30)


@dataclass(frozen=True)
class _Moments:
    count: np.ndarray
    mean: np.ndarray
    squares: np.ndarray
    low: np.ndarray
    high: np.ndarray

    @classmethod
    def of(cls, names: Sequence[str], columns: Columns) -> "_Moments":
        values = stacked(columns, names)
        finite = np.isfinite(values)
        count = finite.sum(axis=1)
        mean = values.sum(axis=1, where=finite) / count.clip(1)
        squares = ((values - mean[:, None]) ** 2).sum(axis=1, where=finite)
        low, high = values.min(1, where=finite, initial=np.inf), values.max(1, where=finite, initial=-np.inf)
        return cls(count, mean, squares, low, high)

    def merged(self, other: "_Moments") -> "_Moments":
        count, gap = self.count + other.count, other.mean - self.mean
        share = other.count / count.clip(1)
        squares = self.squares + other.squares + gap**2 * self.count * share
        low, high = np.minimum(self.low, other.low), np.maximum(self.high, other.high)
        return _Moments(count, self.mean + gap * share, squares, low, high)


class Standard(Learned):
    """Each array is a column, with an entry for each name."""

    names: list[str]
    centre: Array
    scale: Array
    low: Array
    high: Array

    @classmethod
    def of(cls, stage: Stage, names: list[str], rescale: bool = False) -> "Standard":
        """Columns that an earlier step has scaled keep their scale, unless `rescale`."""
        found = stage.summarise(partial(_Moments.of, names))
        low, high = (np.where(found.count > 0, edge, 0) for edge in (found.low, found.high))
        scale = steady(np.sqrt(found.squares / (found.count - 1).clip(1)))
        scale[(low == high) | [name in stage.scaled and not rescale for name in names]] = 1
        # In steps of the scale, since a mean may be tiny or huge beside it.
        centre = low + scale * np.round((found.mean - low) / scale, 8)
        return cls(
            names=names, centre=centre[:, None], scale=scale[:, None], low=low[:, None], high=high[:, None]
        )

    def scores(self, columns: Columns) -> np.ndarray:
        """Infinity becomes the column's extreme value. Nulls stay."""
        values = stacked(columns, self.names)
        return (
            np.where(np.isinf(values), values.clip(self.low, self.high), values) - self.centre
        ) / self.scale

    def filled(self, columns: Columns) -> np.ndarray:
        return np.nan_to_num(self.scores(columns))

    def covariance(self, stage: Stage) -> np.ndarray:
        if len(self.names) > MAX_CORRELATED:
            raise InputError(
                f"PCA and the correlation filter take up to {MAX_CORRELATED:,} columns, "
                f"not {len(self.names):,}. Give the step fewer with its `columns` option."
            )
        rows, products = stage.summarise(self._products)
        products /= max(rows - 1, 1)
        unit = products.max() or 1
        return np.round(products / unit, 10) * unit

    def _products(self, columns: Columns) -> tuple[int, np.ndarray]:
        scores = self.filled(columns)
        return scores.shape[1], scores @ scores.T


def principal_axes(covariance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The variances, largest first, and a row for each axis, whose largest entry is positive."""
    variances, axes = np.linalg.eigh(covariance)
    axes = axes.T[::-1]
    signs = np.sign(axes[np.arange(len(axes)), np.abs(axes).round(9).argmax(axis=1)])
    return variances[::-1].clip(0), axes * signs[:, None]
