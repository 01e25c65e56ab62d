"""Which fits make up a trained model, and running them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from tallwide import progress
from tallwide.data.batch import Selection
from tallwide.data.prepare import LARGEST_VALIDATION_SHARE, Prepared
from tallwide.journal import Journal
from tallwide.settings.schema import Settings
from tallwide.training.enough import fit_on_enough_rows
from tallwide.training.fitting import Fit, Order, fit, side_by_side

_FOLDS = 5
_FOLDED_CELLS = 2_000_000
_LEAST_ROWS_TO_VALIDATE = 10
_VALIDATION_ROWS = 100_000
_VALIDATION_EVENTS = 2_000


@dataclass(frozen=True)
class Members:
    fits: list[Fit]
    validation_rows: int
    unlearned: Selection | None
    """Validation rows that no member learned from."""


def fit_members(
    order: Order, prepared: Prepared, settings: Settings, gathered: Any, journal: Journal
) -> Members:
    """`gathered` holds all the order's rows, if they are few enough to fit side by side in memory."""
    pool = prepared.pool
    orders = _plan(order, prepared, settings, in_memory=gathered is not None)
    validation = orders[0].validation
    refit = bool(settings.split.time and validation)
    turns = len(orders) if gathered is None else math.ceil(len(orders) / pool.team.threads)
    seconds = (settings.train.max_seconds or math.inf) / (turns + refit)
    orders = [replace(each, seconds=seconds) for each in orders]

    fewer = None
    if (
        settings.train.rows == "auto"
        and validation
        and len(orders) == 1
        and not refit
        and math.isinf(seconds)
    ):
        rarest = min(prepared.class_rows, default=1) / (sum(prepared.class_rows) or 1)
        fewer = fit_on_enough_rows(orders[0], pool, rarest, journal)
    fits = [fewer] if fewer else _fit_all(orders, prepared, gathered, journal)
    validation_rows = pool.count(validation) if validation else 0
    if refit:
        # The latest rows chose the settings. They say most about the future, so they are learned too.
        chosen: dict[str, Any] = {
            name: fits[0].details[name] for name in ("rounds", "penalty") if name in fits[0].details
        }
        if "least_leaf_rows" in fits[0].details:
            chosen["params"] = {"min_child_weight": fits[0].details["least_leaf_rows"]} | order.learner.params
        fits = _fit_all([replace(order.tuned(**chosen), seconds=seconds)], prepared, gathered, journal)
    return Members(fits, validation_rows, validation if len(fits) == 1 and not refit else None)


def _plan(order: Order, prepared: Prepared, settings: Settings, in_memory: bool) -> list[Order]:
    """One order for each member."""
    rows, classes, kind = prepared.pool.count(order.rows), len(prepared.class_rows), settings.model.kind
    settled = (
        settings.model.rounds or kind == "forest" or (kind == "linear" and settings.model.penalty is not None)
    )
    if settled or rows < _LEAST_ROWS_TO_VALIDATE:
        return [replace(order, seed=order.seed + index) for index in range(settings.train.folds or 1)]
    cheap = in_memory and rows * (len(order.columns) + 10) * (classes if classes > 2 else 1) <= _FOLDED_CELLS
    # An average of trees is no longer a single tree.
    folds = 1 if settings.split.time else settings.train.folds or (_FOLDS if cheap and kind != "tree" else 1)
    share = settings.split.validation or (
        1 / folds if folds > 1 else _validation_share(rows, prepared.class_rows)
    )
    orders = [
        replace(order, seed=order.seed + index).validated_on(index / folds, index / folds + share)
        for index in range(folds)
    ]
    return [each for each in orders if 0 < prepared.pool.count(each.rows) < rows] or [order]


def _validation_share(rows: int, class_rows: list[int]) -> float:
    events = rows - max(class_rows, default=0)
    wanted = max(_VALIDATION_ROWS / rows, min(_VALIDATION_EVENTS / events, 5 * _VALIDATION_ROWS / rows))
    return min(wanted, LARGEST_VALIDATION_SHARE if rows < 20_000 else 0.1)


def _fit_all(orders: Sequence[Order], prepared: Prepared, gathered: Any, journal: Journal) -> list[Fit]:
    if gathered is None:
        rounds = orders[0].learner.rounds
        with progress.stage("Training", rounds and rounds * len(orders)) as advance:
            return [fit(order, prepared.pool, advance, journal) for order in orders]
    fits = {}
    with progress.stage("Training", len(orders)) as advance:
        for position, fitted in side_by_side(
            prepared.pool.team, gathered, [partial(fit, it) for it in orders]
        ):
            fits[position] = fitted
            advance(1)
    return [fits[position] for position in sorted(fits)]
