"""Quick fits on a sample."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from tallwide.data.batch import NOT_TEST
from tallwide.data.pool import Pool
from tallwide.metrics.scores import Scores
from tallwide.model.ensemble import Ensemble
from tallwide.settings.schema import Augment, Model
from tallwide.training.fitting import Order, fit

PILOT = Model(max_depth=5, learning_rate=0.35, params={"max_bin": 64, "subsample": 1.0})
_VALIDATION = 0.25
_WIDE = 300
_MOST_ROUNDS = 100


@dataclass(frozen=True)
class Flight:
    """One pilot fit, and its scores on the sample's validation rows."""

    model: Ensemble
    scores: Scores
    rows: int
    converged: bool


def pilot_order(order: Order) -> Order:
    plain = replace(
        order,
        target=order.target.plain,
        steps=None,
        rows=NOT_TEST,
        learner=PILOT,
        augment=Augment(),
        block_rows=None,
        most_rounds=_MOST_ROUNDS,
    )
    if len(order.columns) > _WIDE:
        # With few rows for each column, the time goes on the bins.
        plain = plain.tuned(max_depth=4, params={"max_bin": 24})
    return plain.validated_on(0, _VALIDATION)


def flight(order: Order, rows: int) -> Any:
    """A job for `side_by_side`, on this many of the sample's training rows."""
    return partial(_fly, order, rows)


def sampled(order: Order, rows: int, pool: Pool) -> Order:
    assert order.validation
    return replace(
        order,
        rows=pool.sample(order.rows, rows),
        validation=pool.sample(order.validation, max(rows // 4, 2_000)),
    )


def _fly(order: Order, rows: int, pool: Pool) -> Flight | None:
    if not (order.validation and pool.count(order.validation) and pool.count(order.rows)):
        return None
    fitted = fit(small := sampled(order, rows, pool), pool)
    return Flight(
        fitted.model,
        fitted.score(pool, order.validation),
        pool.count(small.rows),
        fitted.details.get("rounds", 0) < 0.8 * _MOST_ROUNDS,
    )
