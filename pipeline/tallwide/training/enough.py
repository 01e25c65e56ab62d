"""`train.rows = "auto"`: stop adding rows once the learning curve says that the rest would not help."""

from dataclasses import replace

from tallwide.data.pool import Pool
from tallwide.journal import Journal
from tallwide.training.curves import LEAST_SIZES, Curve
from tallwide.training.fitting import Fit, Order, fit

_STEP = 3
_FIRST_ROWS = 10_000
_TOLERANCE = 0.002
_STILL_LEARNING = 0.015
_LEAST_EVENTS = 1_000


def fit_on_enough_rows(order: Order, pool: Pool, rarest_share: float, journal: Journal) -> Fit | None:
    """A fit on fewer rows that is as good as one on all, or `None` as soon as more rows clearly help."""
    assert order.validation
    rows = pool.count(order.rows)
    size = max(
        _FIRST_ROWS, round(_LEAST_EVENTS / rarest_share / _STEP ** (LEAST_SIZES - 1)), rows // _STEP**6
    )
    if size * _STEP**LEAST_SIZES > rows:
        return None
    sizes, scores = [], []
    while size * _STEP <= rows:
        fitted = fit(replace(order, rows=pool.sample(order.rows, size)), pool, journal=journal)
        sizes.append(size)
        scores.append(fitted.score(pool, order.validation).plain)
        losses = [each.loss.value for each in scores]
        if len(sizes) > 1 and losses[-1] < (1 - _STILL_LEARNING) * losses[-2]:
            return None
        if len(sizes) >= LEAST_SIZES:
            # The last step must agree with the curve, or a signal that needs many rows may just be showing.
            last_step = scores[-2].loss_less(scores[-1]).value / (losses[-1] or 1)
            if Curve.fit(sizes, losses).gain(size, rows).value < _TOLERANCE and last_step < 2 * _TOLERANCE:
                return fitted
        size *= _STEP
    return None
