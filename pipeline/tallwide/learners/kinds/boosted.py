"""Boosted trees, perhaps starting from an additive model."""

from functools import partial
from typing import Any

import numpy as np

from tallwide.learners.base import FitContext, FitResult, Learner
from tallwide.learners.links import Link
from tallwide.learners.smooth.additive import AdditiveModel
from tallwide.learners.smooth.backfitting import fit_additive
from tallwide.learners.trees.objective import objective_of
from tallwide.learners.trees.predictor import BaseMargin, Trees
from tallwide.learners.trees.schedule import Schedule, abridged, total_rounds
from tallwide.learners.trees.steps import BoostingSteps
from tallwide.settings.losses import LOG_OBJECTIVES, deviance_name

_TREND_ROWS, _TREND_CELLS = 200_000, 8_000_000


def fit(context: FitContext) -> FitResult:
    objective = objective_of(context)
    trend, gains = _trend(context, objective.link) if context.model.trend else (None, 0)
    base = BaseMargin(objective.base_margin, trend)
    steps = BoostingSteps(context, objective, base)
    (steps.search if context.spec.validation else steps.replay)()
    schedule, segments = steps.best()

    last = schedule[-1] | objective.parameters
    shown = ("rounds", "max_leaves" if last.get("max_leaves") else "max_depth", "learning_rate", "objective")
    details = {name: last.get(name) for name in shown}
    details |= {"rounds": total_rounds(schedule), "blocks": context.block_count, "trend": bool(trend)}
    if power := context.spec.target.power:
        details["objective"] = next(it for it, name in LOG_OBJECTIVES.items() if name == deviance_name(power))
    details |= {"timed_out": True} if steps.state.timed_out else {}
    trees = Trees([it.trees for it in segments], base, objective.final_link)
    gains = gains + np.sum([it.gains for it in segments], axis=0)
    return FitResult(trees, context.rows_in(len(segments)), details, gains, _chosen(context, schedule))


def default_parameters(rows: int, columns: int, classes: int) -> dict[str, Any]:
    """They change smoothly with the rows, so that learning curves have no steps of our making."""

    def by_size(at_hundreds: float, at_ten_thousands: float, at_millions: float) -> float:
        logs = np.log([at_hundreds, at_ten_thousands, at_millions])
        return float(f"{np.exp(np.interp(np.log(rows), np.log([300, 30_000, 1_000_000]), logs)):.2g}")

    if not classes:
        leaves = {"min_child_weight": by_size(2, 5, 10), "reg_lambda": by_size(2, 8, 30)}
    elif classes == 2:
        leaves = {"min_child_weight": by_size(0.05, 1, 1), "reg_lambda": by_size(0.3, 8, 20)}
    else:
        leaves = {"min_child_weight": by_size(0.003, 0.3, 5), "reg_lambda": by_size(0.03, 1, 10)}
        # A rare class has tiny hessians, so an uncapped Newton step overshoots and never recovers.
        leaves["max_delta_step"] = 2.0
    return leaves | {
        "learning_rate": by_size(0.05, 0.1, 0.2),
        # Each class's tree has a narrower task, and stays small unless depth pays.
        "max_depth": 7 if classes > 2 else 6,
        "colsample_bytree": 0.6 if columns > 8 else 1.0,
        "colsample_bynode": 0.8 if columns > 3 else 1.0,
        "subsample": by_size(0.75, 0.9, 1) if rows < 200_000 else 1.0,
    }


def _trend(context: FitContext, link: Link) -> tuple[AdditiveModel | None, Any]:
    encoder, dataset = context.encoder, context.dataset
    size = min(_TREND_ROWS, _TREND_CELLS // len(context.recipe.feature_columns)) // (1 + encoder.noise.copies)
    rows = dataset.sample(context.spec.rows, max(size, 2_000))
    return dataset.on_rows(partial(fit_additive, encoder, link, rows), [rows], encoder.columns)


def _chosen(context: FitContext, schedule: Schedule) -> dict[str, Any]:
    """Plain rounds, if those say it all. They reach every block, which early stopping may not have."""
    rounds = {"rounds": total_rounds(schedule)}
    if schedule == [rounds] and (context.model.rounds or context.block_count == 1):
        return rounds
    stages = {"schedule": abridged(schedule)}
    return stages | rounds if context.model.rounds else stages


LEARNER = Learner(fit, 80, lambda it: not (it.rounds or it.schedule), defaults=default_parameters)
