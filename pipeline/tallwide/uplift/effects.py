"""Modelling each arm's effect, two ways, and choosing between them.

The doubly robust learner (Kennedy, 2023) gives each row a noisy score whose mean is its true effect, and fits
a model to the scores. Their squared error also ranks any estimates of the effect as the unknown truth would.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from tallwide.data.batch import NOT_TEST, Batch, Columns
from tallwide.data.dataset import ClusterDataset
from tallwide.data.target import Target
from tallwide.fitting.single import FitSpec
from tallwide.metrics.scores import Scores
from tallwide.model.ensemble import Ensemble, scores_of
from tallwide.settings.schema import AugmentSettings, ModelSettings
from tallwide.uplift.arms import Arms
from tallwide.uplift.balance import Propensity
from tallwide.uplift.crossfit import Crossed, cross_fit, linear_if_narrow

SAME, TWO_MODEL = "the same for everyone", "two-model difference"
_DIRECT = {
    "doubly robust, trees": ("trees",),
    "doubly robust, linear": ("linear",),
    "doubly robust, trees and linear": ("trees", "linear"),
}
_CONFIDENCE = 0.995


@dataclass(frozen=True)
class Effect:
    method: str
    candidates: list[dict[str, Any]]
    model: Ensemble | None
    """`None` for the two-model difference."""


def score_column(arm: int) -> str:
    return f"\0effect {arm}"


def response_column(arm: int) -> str:
    return f"\0response {arm}"


def effect_scores(arms: Arms, responses: Sequence[Crossed], propensity: Propensity, batch: Batch) -> Columns:
    """Each arm's expected response, and the doubly robust score of its effect."""
    means = np.column_stack([model.predict(batch)[:, -1] for model in responses])
    outcomes = arms.outcome.outcomes(batch.columns)[:, None]
    assigned = arms.assigned.outcomes(batch.columns)[:, None] == np.arange(len(responses))
    robust = means + np.where(assigned, (outcomes - means) / propensity.predict(batch), 0)
    columns = {response_column(arm): it for arm, it in enumerate(means.T)}
    return columns | {score_column(arm): it - robust[:, 0] for arm, it in enumerate(robust.T) if arm}


def fit_effects(dataset: ClusterDataset, whole: FitSpec, arms: Arms, method: str) -> list[Effect]:
    """One for each arm but the control. `pool` holds the scores."""
    # Effects are faint beside the scores' noise, so trees are shallow and leaves large.
    leaves = {
        "min_child_weight": min(300, dataset.count(NOT_TEST) / 50),
        "reg_lambda": 100,
        "colsample_bytree": 1.0,
    }
    learners = {"trees": ModelSettings(max_depth=3, learning_rate=0.08, params=leaves)} | linear_if_narrow(
        whole
    )
    orders: dict[tuple[int, str], tuple[FitSpec, None]] = {}
    targets = {
        arm: Target(name=score_column(arm), kind="number", weight=whole.target.weight)
        for arm in range(1, len(arms.names))
    }
    for arm, target in targets.items():
        order = replace(whole, target=target, augment=AugmentSettings())
        orders[arm, SAME] = replace(order, learner=ModelSettings(), steps=None).on([]), None
        if method != "two_model":
            orders |= {(arm, name): (replace(order, learner=it), None) for name, it in learners.items()}
    fitted = cross_fit(dataset, orders, "Modelling the effects")

    effects = []
    for arm, target in targets.items():
        models = {name: crossed for (owner, name), crossed in fitted.items() if owner == arm}
        columns = [*whole.predictors.names, *target.columns, response_column(0), response_column(arm)]
        scores = dataset.summarise(partial(_judge, target, arm, models), NOT_TEST, columns)
        gains = {name: scores[SAME].loss_less(it) for name, it in scores.items()}
        allowed = {"two_model": [TWO_MODEL], "doubly_robust": list(set(scores) & set(_DIRECT))}.get(
            method, scores
        )
        best = max(sorted(allowed), key=lambda name: gains[name].value)
        # Differences between people must be shown, or targeting on them would chase noise.
        if method == "auto" and not scores[SAME].loss_less(scores[best], _CONFIDENCE).low > 0:
            best = SAME
        model = (
            None
            if best == TWO_MODEL
            else Ensemble.averaging([models[it].model for it in _DIRECT.get(best, [SAME])])
        )
        effects.append(Effect(best, [{"method": name, **it._asdict()} for name, it in gains.items()], model))
    return effects


def _judge(target: Target, arm: int, models: dict[str, Crossed], batch: Batch) -> dict[str, Scores]:
    each = {name: model.predict(batch) for name, model in models.items()}
    estimates = {
        SAME: each[SAME],
        TWO_MODEL: (batch[response_column(arm)] - batch[response_column(0)])[:, None],
    }
    estimates |= {
        name: np.mean([each[it] for it in parts], axis=0)
        for name, parts in _DIRECT.items()
        if set(parts) <= set(each)
    }
    return {name: scores_of(target, np.zeros(1), it, batch) for name, it in estimates.items()}
