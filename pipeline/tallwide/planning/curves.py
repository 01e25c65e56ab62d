"""Learning curves: what the losses at some sizes say of the loss at others.

Many curves `a + b / (1 + (n / knee)^c)` are weighed by their fit to the largest sizes. A small knee gives
the power law `a + b n^-c`; a larger one gives the S-shaped curve that LCDB (Mohr and others, 2022) ranks
first. Their spread, widened for what no curve of the family foresees, is the forecast's 90% range.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tallwide.metrics.estimate import Estimate

LEAST_SIZES = 3
_SIZES_USED = 6
_DRAWS = 4_000
_EXPONENTS = np.geomspace(0.08, 1.6, 28)
_TYPICAL_EXPONENT, _EXPONENT_SPREAD = 0.33, 0.35
_KNEES = np.array([1e-9, 1 / 64, 1 / 16, 1 / 4, 1])
_SCATTERS = np.geomspace(0.001, 0.03, 10)
_SCATTER_GROWTH = 1.0
# The forecast gain may be off by this factor, and the loss by this share for each doubling ahead.
_GAIN_ERROR, _DRIFT = 0.35, 0.002
# A doubling can make a new effect learnable, such as a cross. The more rows, the less is left to find.
_JUMP_CHANCE, _JUMP, _JUMP_FADES_FROM = 0.3, 0.015, 5_000
_FURTHEST = 1_000


@dataclass(frozen=True)
class Curve:
    """Draws of plausible curves, with sizes relative to the largest measured one."""

    largest: float
    floor: np.ndarray
    height: np.ndarray
    exponent: np.ndarray
    knee: np.ndarray
    scatter: np.ndarray

    @classmethod
    def fit(cls, sizes: Sequence[float], losses: Sequence[float]) -> "Curve":
        order = np.argsort(sizes)[-_SIZES_USED:]
        relative, seen = np.array(sizes)[order] / max(sizes), np.maximum(np.array(losses)[order], 1e-12)
        exponent, knee, scatter = (grid.reshape(-1, 1) for grid in np.meshgrid(_EXPONENTS, _KNEES, _SCATTERS))
        shape = _shape(relative, exponent, knee)
        # Losses at small sizes are noisier, and say less of the large ones.
        weights = (scatter * seen * relative**-_SCATTER_GROWTH) ** -2
        total = weights.sum(axis=1)
        shape_mean, loss_mean = (weights * shape).sum(axis=1) / total, (weights * seen).sum(axis=1) / total
        centred = shape - shape_mean[:, None]
        spread = (weights * centred**2).sum(axis=1)
        # Neither the floor nor the height may be negative.
        height = ((weights * centred * seen).sum(axis=1) / spread).clip(0, loss_mean / shape_mean)
        misfit = (weights * (seen - loss_mean[:, None] - height[:, None] * centred) ** 2).sum(axis=1)
        prior = (np.log(exponent[:, 0] / _TYPICAL_EXPONENT) / _EXPONENT_SPREAD) ** 2
        evidence = -(misfit + prior) / 2 - (len(seen) - 2) * np.log(scatter[:, 0])
        chances = np.exp(evidence - evidence.max())

        draw = np.random.default_rng(0)
        picks = draw.choice(len(chances), _DRAWS, p=chances / chances.sum())
        level = loss_mean[picks] + draw.standard_normal(_DRAWS) / np.sqrt(total[picks])
        height = height[picks] + draw.standard_normal(_DRAWS) / np.sqrt(spread[picks])
        height = height.clip(0, level / shape_mean[picks])
        floor = level - height * shape_mean[picks]
        return cls(max(sizes), floor, height, exponent[picks, 0], knee[picks, 0], scatter[picks, 0])

    def _losses(self, rows: float) -> np.ndarray:
        return self.floor + self.height * _shape(rows / self.largest, self.exponent, self.knee)

    def forecast(self, rows: float) -> Estimate:
        now, then = self._losses(self.largest), self._losses(rows)
        doublings = max(math.log2(rows / self.largest), 0)
        draw = np.random.default_rng(1)
        gain_error, drift = draw.standard_normal((2, _DRAWS))
        jump = _JUMP * doublings * min(1, math.sqrt(_JUMP_FADES_FROM / self.largest))
        jumps = (draw.random(_DRAWS) < _JUMP_CHANCE) * draw.exponential(jump, _DRAWS)
        ratios = (then / now) ** np.exp(_GAIN_ERROR * min(doublings, 1) * gain_error)
        wander = np.hypot(
            _DRIFT * math.sqrt(doublings), self.scatter * (rows / self.largest) ** -_SCATTER_GROWTH
        )
        low, high = np.quantile(now * ratios * np.exp(wander * drift - jumps), [0.05, 0.95])
        return Estimate(float(np.median(then)), float(low), float(high))

    def gain(self, rows: float, more_rows: float) -> Estimate:
        """The share of the loss that goes, between two sizes."""
        middle, low, high = np.quantile(1 - self._losses(more_rows) / self._losses(rows), [0.5, 0.05, 0.95])
        return Estimate(float(middle), float(low), float(high))

    def enough_rows(self, tolerance: float, smallest: float) -> Estimate:
        """Rows that come within `tolerance` of the curve's end. Infinite where that is too far to say."""
        sizes = np.geomspace(smallest, _FURTHEST * self.largest, 200)
        near = np.array([self._losses(rows) <= (1 + tolerance) * self.floor for rows in sizes])
        needed = np.where(near.any(axis=0), sizes[near.argmax(axis=0)], np.inf)
        return Estimate(*np.quantile(needed, [0.5, 0.05, 0.95], method="nearest").tolist())


def back_test(sizes: Sequence[float], losses: Sequence[float]) -> dict[str, float] | None:
    """Forecast the largest measured size from those up to an eighth of it, or from the three smallest."""
    ordered = sorted(zip(sizes, losses, strict=True))
    if len(ordered) <= LEAST_SIZES:
        return None
    rows, measured = ordered[-1]
    known = ordered[: max(LEAST_SIZES, sum(size <= rows / 7.5 for size, _ in ordered))]
    forecast = Curve.fit(*zip(*known, strict=True)).forecast(rows).value
    error = abs(forecast - measured) / measured if measured else 0.0
    return {
        "from_rows": known[-1][0],
        "rows": rows,
        "forecast": forecast,
        "measured": measured,
        "error": error,
    }


def growth_exponent(sizes: Sequence[float], seconds: Sequence[float]) -> float | None:
    """The slope of log time on log size over the three largest sizes, where fixed costs matter least."""
    largest = sorted(zip(sizes, seconds, strict=True))[-3:]
    return (
        float(np.polyfit(np.log(largest)[:, 0], np.log(largest)[:, 1], 1)[0])
        if len({size for size, _ in largest}) > 1
        else None
    )


def _shape(relative: np.ndarray | float, exponent: np.ndarray, knee: np.ndarray) -> np.ndarray:
    """1 at the largest measured size, and 0 in the limit."""
    return (1 + knee**-exponent) / (1 + (relative / knee) ** exponent)
