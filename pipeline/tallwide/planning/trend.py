"""`model.trend`: is the signal smooth or sharp?"""

from tallwide.learners.base import FitSpec
from tallwide.learners.smooth.backfitting import MOST_CLASSES
from tallwide.learners.smooth.interactions import MOST_COLUMNS
from tallwide.planning.pilots import PilotFit
from tallwide.planning.plan import Plan

_LEAST_GAIN = 0.01
"""A trend that gains less on a sample may lose on many rows, where trees must undo its errors."""


def may_try_a_trend(spec: FitSpec) -> bool:
    return len(spec.target.classes) <= MOST_CLASSES and len(spec.predictors.names) <= MOST_COLUMNS


def choose_trend(fits: list[PilotFit]) -> Plan:
    """From pilots without a trend and with one."""
    plain, with_trend = fits
    smooth = bool(with_trend.scores.loss_less(plain.scores).high < -_LEAST_GAIN * plain.loss)
    change = with_trend.loss / (plain.loss or 1) - 1
    reason = f"with it, a pilot's loss {'rose' if change > 0 else 'fell'} {abs(change):.1%}"
    return Plan.of("model.trend", smooth, reason + ", which is too little" * (change < 0 and not smooth))
