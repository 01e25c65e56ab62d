"""The most important predictors as standardised numbers, whichever way the learner encodes them."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from tallwide.data.batch import Columns
from tallwide.learners.trees.predictor import load_booster
from tallwide.preprocess.arrays import Array, Learned
from tallwide.preprocess.cell_means import FOLD_BITS, CellIndex
from tallwide.summaries import mean_and_deviation
from tallwide.tracing import stack, take, traceable

_MOST_LEVELS = 250
LARGEST = 1e30
_FENCE, _ROWS_FOR_FENCES = 3, 200


class View(Learned):
    names: list[str]
    levels: dict[str, tuple[Array, Array]]
    """For a category: its commonest levels' hashes in order, and the rank of each by frequency."""
    centre: Array
    scale: Array

    @classmethod
    def of(cls, names: Sequence[str], sample: Columns) -> "View":
        levels = {}
        for name in names:
            if sample[name].dtype == np.uint64:
                hashes, counts = np.unique(sample[name], return_counts=True)
                ranks = np.argsort(np.argsort(-counts, kind="stable"))
                levels[name] = (hashes[ranks < _MOST_LEVELS], ranks[ranks < _MOST_LEVELS])
        unscaled = cls(
            names=list(names), levels=levels, centre=np.zeros(len(names)), scale=np.ones(len(names))
        )
        found = [mean_and_deviation(it[np.isfinite(it) & ~outliers(it)]) for it in unscaled._numbers(sample)]
        centre, scale = np.array([it for it, _ in found]), np.array([it or 1.0 for _, it in found])
        return unscaled.model_copy(update={"centre": centre, "scale": scale})

    @cached_property
    def _lookups(self) -> dict[str, tuple[CellIndex, np.ndarray]]:
        return {
            name: (CellIndex(hashes >> FOLD_BITS), np.r_[ranks, len(ranks)])
            for name, (hashes, ranks) in self.levels.items()
        }

    def _numbers(self, columns: Columns) -> list[np.ndarray]:
        ranked = {
            name: take(ranks, it.positions(columns[name])) for name, (it, ranks) in self._lookups.items()
        }
        return [ranked.get(name, columns[name].real) for name in self.names]

    def scores(self, columns: Columns, rows: int) -> np.ndarray:
        """A row for each name, with NaN for null."""
        values = stack(self._numbers(columns), rows, np.float64)
        values -= self.centre[:, None]
        values /= self.scale[:, None]
        return values.clip(-LARGEST, LARGEST, out=values).astype(np.float32)


def outliers(values: np.ndarray) -> np.ndarray:
    """Stray values, far beyond the rest, which must not pass for part of a column's range."""
    distinct, counts = np.unique(finite := values[np.isfinite(values)], return_counts=True)
    if len(finite) < _ROWS_FOR_FENCES or len(distinct) < _ROWS_FOR_FENCES // 10:
        return np.zeros(len(values), bool)
    # The commonest value counts for less, or a column that is mostly zero would have no range at all.
    counts = np.minimum(counts, (len(finite) - counts.max()) // 10 + 1)
    low, high = distinct[counts.cumsum().searchsorted(np.array([0.02, 0.98]) * counts.sum())].astype(
        np.float64
    )
    return (values < low - _FENCE * (high - low)) | (values > high + _FENCE * (high - low))


def for_trees(scores: np.ndarray) -> np.ndarray:
    """Nulls go below every value, which keeps XGBoost's matrix dense."""
    return np.fmax(scores, np.float32(-2 * LARGEST)).T


class SmallTrees(Learned):
    saved: Array

    @classmethod
    def fit(
        cls,
        features: np.ndarray,
        labels: np.ndarray,
        rounds: int,
        feature_weights: np.ndarray | None = None,
        **parameters: Any,
    ) -> "SmallTrees":
        import xgboost

        matrix = xgboost.QuantileDMatrix(
            features, labels, max_bin=32, nthread=1, feature_weights=feature_weights
        )
        booster = xgboost.train(parameters | {"max_bin": 32, "nthread": 1}, matrix, rounds)
        return cls(saved=np.frombuffer(booster.save_raw(), np.uint8))

    @cached_property
    def _booster(self) -> Any:
        return load_booster(self.saved.tobytes(), threads=1)

    @traceable
    def predict(self, features: np.ndarray) -> np.ndarray:
        return self._booster.inplace_predict(features, validate_features=False)


def conformal(scores: np.ndarray, share: float) -> float:
    """What a new score stays below with about this probability; the largest, if scores are too few."""
    return float(np.sort(scores)[min(int(np.ceil((len(scores) + 1) * share)), len(scores)) - 1])
