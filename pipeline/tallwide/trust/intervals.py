"""90% prediction intervals: conformal, on errors divided by a model of their size."""

from typing import Any

import numpy as np

from tallwide.preprocess.arrays import Learned
from tallwide.trust.view import SmallTrees, conformal, for_trees

COVERAGE = 0.9
ENOUGH_ROWS = 2_500
MOST_ROWS = 10_000
_LEAST_ROWS_FOR_SIZES = 60
_PILED_UP = 0.005


class Intervals(Learned):
    sizes: SmallTrees | None
    below: float
    above: float
    limits: tuple[float, float] = (-np.inf, np.inf)

    @classmethod
    def of(
        cls,
        scores: np.ndarray,
        predictions: np.ndarray,
        outcomes: np.ndarray,
        halves: np.ndarray,
        limits: tuple[float, float],
    ) -> "Intervals":
        """From rows that the model did not learn. Each half is scaled by the other's sizes."""
        errors, features = outcomes - predictions, _features(scores, predictions)
        unit = float(np.abs(errors).mean())
        sizes, ratios = None, errors
        if unit and min(halves.sum(), (~halves).sum()) >= _LEAST_ROWS_FOR_SIZES:
            # The floor keeps a run of exact predictions from dividing by nothing.
            labels = np.abs(errors) / unit + 0.01
            sizes, ratios = _sizes(features, labels), errors.copy()
            for half in (halves, ~halves):
                ratios[half] /= _sizes(features[~half], labels[~half]).predict(features[half])
        below, above = (max(conformal(side * ratios, (1 + COVERAGE) / 2), 0) for side in (-1, 1))
        return cls(sizes=sizes, below=below, above=above, limits=limits)

    def bounds(self, scores: np.ndarray, predictions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        size = self.sizes.predict(_features(scores, predictions)).astype(np.float64) if self.sizes else 1.0
        lower, upper = predictions - self.below * size, predictions + self.above * size
        return lower.clip(*self.limits), upper.clip(*self.limits)


def natural_limits(sample: np.ndarray, low: float, high: float) -> tuple[float, float]:
    """What the target cannot pass: an extreme that many rows sit on, zero, or the top of a share.

    `low` and `high` are its extremes. Any others are only the furthest that it has gone so far.
    """
    at_low, at_high = (
        np.count_nonzero(sample == it) >= max(5, _PILED_UP * len(sample)) for it in (low, high)
    )
    tops = [top for top in (1.0, 100.0) if low >= 0 and 0.9 * top < high <= top]
    return (
        low if at_low else 0.0 if low >= 0 else -np.inf,
        high if at_high else tops[0] if tops else 0.0 if high <= 0 else np.inf,
    )


def _features(scores: np.ndarray, predictions: np.ndarray) -> np.ndarray:
    return for_trees(np.vstack([scores, predictions.clip(-1e30, 1e30).astype(np.float32)]))


def _sizes(features: np.ndarray, labels: np.ndarray) -> SmallTrees:
    leaves: dict[str, Any] = {"max_depth": 3, "min_child_weight": 30, "reg_lambda": 20, "gamma": 4}
    return SmallTrees.fit(
        features, labels, 20, objective="reg:gamma", learning_rate=0.25, base_score=1.0, **leaves
    )
