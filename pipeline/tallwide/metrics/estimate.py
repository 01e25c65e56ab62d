"""Values with 95% intervals."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

BUCKETS = 200
NORMAL_95 = 1.959964


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


def jackknife(
    statistic: Callable[[np.ndarray], np.ndarray],
    sums: np.ndarray,
    confidence: float = 0.95,
    skewed: bool = True,
) -> tuple[float, float]:
    """The statistic and the half-width of its interval, from leaving out one random bucket at a time.

    `sums` has a row for each quantity and a column for each bucket; its first row is the weight. Rows of
    one group share a bucket, so the interval allows for their likeness. A few `skewed` buckets seldom
    show their full spread, and so count as fewer; differences between two models are not skewed.
    """
    from scipy.special import stdtrit

    filled = sums[:, sums[0] > 0]
    total, count = filled.sum(axis=1, keepdims=True), filled.shape[1]
    with np.errstate(divide="ignore", invalid="ignore"):
        value = float(statistic(total)[0])
        if count < 2:
            return value, np.nan
        return value, float(
            stdtrit((count - 1) * (0.6 if skewed else 1), (1 + confidence) / 2)
            * np.sqrt((count - 1) * statistic(total - filled).var())
        )


def bounded(value: float, margin: float, low: float = -np.inf, high: float = np.inf) -> Estimate:
    return Estimate(value, float(np.maximum(value - margin, low)), float(np.minimum(value + margin, high)))


def positive(value: float, margin: float) -> Estimate:
    """On the log scale, since losses are skewed."""
    factor = float(np.exp(np.minimum(margin / value, 50))) if value > 0 else 1.0
    return Estimate(value, value / factor, value * factor)


def share_within(value: float, margin: float, most_trials: float) -> Estimate:
    """A proportion, from as many independent trials as its jackknife margin is worth."""
    trials = NORMAL_95**2 * value * (1 - value) / margin**2 if margin > 0 and 0 < value < 1 else most_trials
    return proportion(value, min(trials, most_trials))


def proportion(value: float, trials: float) -> Estimate:
    """Wilson's interval, which keeps a width at 0 and 1."""
    ratio = NORMAL_95**2 / trials
    centre = (value + ratio / 2) / (1 + ratio)
    margin = float(np.sqrt(max(value * (1 - value), 0) * ratio + ratio**2 / 4)) / (1 + ratio)
    return Estimate(value, min(centre - margin, value), max(centre + margin, value))
