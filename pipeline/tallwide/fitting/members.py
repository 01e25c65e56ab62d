"""Which fits make up a trained model, and running them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from tallwide import progress
from tallwide.data.batch import LABELLED, Selection
from tallwide.data.dataset import Dataset
from tallwide.data.keyed import LARGEST_VALIDATION_SHARE
from tallwide.data.prepare import PreparedTable
from tallwide.execution.checkpoints import Checkpoints
from tallwide.fitting.single import Fit, FitSpec, fit, side_by_side
from tallwide.learners import learner
from tallwide.model.ensemble import Member
from tallwide.settings.schema import Settings
from tallwide.trust import intervals

_FOLDS = 5
_TINY = 150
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
    held_out: list[tuple[Fit, Selection]]
    """Fits, each with rows that it did not learn. Their errors there set the prediction intervals."""
    settled: list[FitSpec]
    """For each fit, the order that repeats its choices without validation rows."""


def fit_members(
    order: FitSpec,
    prepared: PreparedTable,
    settings: Settings,
    gathered: Any,
    enough: int | None,
    checkpoints: Checkpoints,
) -> Members:
    """`gathered` holds all the order's rows, if they are few enough to fit side by side in memory."""
    dataset = prepared.dataset
    orders, trials = _plan(order, prepared, settings, in_memory=gathered is not None)
    validation = orders[0].validation
    refit = bool(settings.split.time and validation)
    turns = len(orders) if gathered is None else math.ceil(len(orders + trials) / dataset.workers.threads)
    seconds = (settings.train.max_seconds or math.inf) / (turns + refit)
    planned = [replace(each, seconds=seconds) for each in orders + trials]

    if enough:
        planned = [replace(each, rows=dataset.sample(each.rows, enough)) for each in planned]
    done = _fit_all(planned, prepared, gathered, checkpoints)
    held_out = [(it, each.validation) for it, each in zip(done, planned, strict=True) if each.validation]
    fits = done[: len(orders)]
    settled = [each.settled_by(it) for each, it in zip(planned, fits, strict=False)]
    if refit:
        # The latest rows chose the settings. They say most about the future, so they are learned too.
        fits = _fit_all(settled, prepared, gathered, checkpoints)
    unlearned = validation if len(fits) == 1 and not refit else None
    return Members(fits, dataset.count(validation) if validation else 0, unlearned, held_out, settled)


def refit_on_every_row(members: Members, dataset: Dataset, checkpoints: Checkpoints) -> list[Member]:
    return [
        fit(replace(it, rows=LABELLED), dataset, checkpoints=checkpoints).model.members[0]
        for it in members.settled
    ]


def _plan(
    order: FitSpec, prepared: PreparedTable, settings: Settings, in_memory: bool
) -> tuple[list[FitSpec], list[FitSpec]]:
    """One order for each member, and others that are fitted only to see their errors."""
    dataset, classes, chosen = prepared.dataset, len(prepared.class_rows), learner(order.learner.kind)
    rows = dataset.count(order.rows)

    def folded(count: int, step: float, share: float) -> list[FitSpec]:
        orders = (
            replace(order, seed=order.seed + index).validated_on(index * step, index * step + share)
            for index in range(count)
        )
        return [each for each in orders if 0 < dataset.count(each.rows) < rows]

    if chosen.validates(order.learner) and rows >= _LEAST_ROWS_TO_VALIDATE:
        cheap = (
            in_memory and rows * (len(order.columns) + 10) * (classes if classes > 2 else 1) <= _FOLDED_CELLS
        )
        folds = (
            1
            if settings.split.time
            else settings.train.folds or (_FOLDS * (1 + (rows < _TINY)) if cheap and chosen.averaged else 1)
        )
        share = settings.split.validation or (
            1 / folds if folds > 1 else _validation_share(rows, prepared.class_rows)
        )
        return folded(folds, 1 / folds, share) or [order], []
    orders = [replace(order, seed=order.seed + index) for index in range(settings.train.folds or 1)]
    if classes:
        return orders, []
    if in_memory:
        needed = 1 if settings.split.time else min(_FOLDS, math.ceil(intervals.ENOUGH_ROWS * _FOLDS / rows))
        return orders, folded(needed, 1 / _FOLDS, 1 / _FOLDS)
    # A large table can spare a few rows more easily than a second fit.
    share = min(max(0.02, 2 * intervals.ENOUGH_ROWS / rows), intervals.MOST_ROWS / rows, 0.05)
    return ([each.validated_on(0, share) for each in orders] if folded(1, 0, share) else orders), []


def _validation_share(rows: int, class_rows: list[int]) -> float:
    events = rows - max(class_rows, default=0)
    wanted = max(_VALIDATION_ROWS / rows, min(_VALIDATION_EVENTS / events, 5 * _VALIDATION_ROWS / rows))
    return min(wanted, LARGEST_VALIDATION_SHARE if rows < 20_000 else 0.1)


def _fit_all(
    orders: Sequence[FitSpec], prepared: PreparedTable, gathered: Any, checkpoints: Checkpoints
) -> list[Fit]:
    if gathered is None:
        rounds = orders[0].learner.rounds
        with progress.stage("Training", rounds and rounds * len(orders)) as advance:
            return [fit(order, prepared.dataset, advance, checkpoints) for order in orders]
    fits = {}
    with progress.stage("Training", len(orders)) as advance:
        for position, fitted in side_by_side(
            prepared.dataset.workers, gathered, [partial(fit, it) for it in orders]
        ):
            fits[position] = fitted
            advance(1)
    return [fits[position] for position in sorted(fits)]
