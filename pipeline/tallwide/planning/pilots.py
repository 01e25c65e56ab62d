"""Quick fits on a sample."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from tallwide.data.batch import NOT_TEST
from tallwide.data.dataset import Dataset
from tallwide.fitting.single import FitSpec, fit
from tallwide.metrics.scores import Scores
from tallwide.model.ensemble import Ensemble
from tallwide.settings.schema import AugmentSettings, ModelSettings

PILOT = ModelSettings(max_depth=5, learning_rate=0.35, params={"max_bin": 64, "subsample": 1.0})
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


def pilot_order(order: FitSpec) -> FitSpec:
    plain = replace(
        order,
        target=order.target.plain,
        steps=None,
        rows=NOT_TEST,
        learner=PILOT,
        augment=AugmentSettings(),
        block_rows=None,
        most_rounds=_MOST_ROUNDS,
    )
    if len(order.columns) > _WIDE:
        # With few rows for each column, the time goes on the bins.
        plain = plain.tuned(max_depth=4, params={"max_bin": 24})
    return plain.validated_on(0, _VALIDATION)


def flight(order: FitSpec, rows: int) -> Any:
    """A job for `side_by_side`, on this many of the sample's training rows."""
    return partial(_fly, order, rows)


def sampled(order: FitSpec, rows: int, dataset: Dataset) -> FitSpec:
    assert order.validation
    return replace(
        order,
        rows=dataset.sample(order.rows, rows),
        validation=dataset.sample(order.validation, max(rows // 4, 2_000)),
    )


def _fly(order: FitSpec, rows: int, dataset: Dataset) -> Flight | None:
    if not (order.validation and dataset.count(order.validation) and dataset.count(order.rows)):
        return None
    fitted = fit(small := sampled(order, rows, dataset), dataset)
    return Flight(
        fitted.model,
        fitted.score(dataset, order.validation),
        dataset.count(small.rows),
        fitted.details.get("rounds", 0) < 0.8 * _MOST_ROUNDS,
    )
