"""Modelling each arm's effect, two ways, and choosing between them.

The doubly robust learner (Kennedy, 2023) gives each row a noisy score whose mean is its true effect, and fits
a model to the scores. Their squared error also ranks any estimates of the effect as the unknown truth would.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from tallwide.data.batch import NOT_TEST, Batch, Columns
from tallwide.data.dataset import ClusterDataset
from tallwide.data.target import Target
from tallwide.learners.base import FitSpec
from tallwide.metrics.scores import Scores
from tallwide.model.ensemble import Ensemble, scores_of
from tallwide.settings.schema import ModelSettings
from tallwide.uplift.arms import Arms
from tallwide.uplift.balance import Propensity
from tallwide.uplift.crossfit import CrossFit, cross_fit, helper_specs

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


def effect_scores(arms: Arms, responses: Sequence[CrossFit], propensity: Propensity, batch: Batch) -> Columns:
    """Each arm's expected response, and the doubly robust score of its effect."""
    means = np.column_stack([model.predict(batch)[:, -1] for model in responses])
    outcomes = arms.outcome.outcomes(batch.columns)[:, None]
    assigned = arms.assigned.outcomes(batch.columns)[:, None] == np.arange(len(responses))
    robust = means + np.where(assigned, (outcomes - means) / propensity.predict(batch), 0)
    columns = {response_column(arm): it for arm, it in enumerate(means.T)}
    return columns | {score_column(arm): it - robust[:, 0] for arm, it in enumerate(robust.T) if arm}


def fit_effect(dataset: ClusterDataset, spec: FitSpec, arm: int, method: str) -> Effect:
    """`dataset` holds the scores."""
    # Effects are faint beside the scores' noise, so trees are shallow and leaves large.
    leaves = {
        "min_child_weight": min(300, dataset.count(NOT_TEST) / 50),
        "reg_lambda": 100,
        "colsample_bytree": 1.0,
    }
    target = Target(name=score_column(arm), kind="number", weight=spec.target.weight)
    specs = helper_specs(spec, ModelSettings(max_depth=3, learning_rate=0.08, params=leaves), target=target)
    constant = specs["trees"].updated({"preprocess.steps": None}).on([])
    specs = {SAME: constant} | ({} if method == "two_model" else specs)
    models = {name: cross_fit(it, dataset) for name, it in specs.items()}
    columns = [*spec.predictors.names, *target.columns, response_column(0), response_column(arm)]
    scores = dataset.summarise(partial(_judge, target, arm, models), NOT_TEST, columns)
    gains = {name: scores[SAME].loss_less(it) for name, it in scores.items()}
    allowed = {"two_model": {TWO_MODEL}, "doubly_robust": set(scores) & set(_DIRECT)}.get(method, set(scores))
    best = max(sorted(allowed), key=lambda name: gains[name].value)
    # Differences between people must be shown, or targeting on them would chase noise.
    if method == "auto" and not scores[SAME].loss_less(scores[best], _CONFIDENCE).low > 0:
        best = SAME
    model = (
        None
        if best == TWO_MODEL
        else Ensemble.averaging([models[it].model for it in _DIRECT.get(best, [SAME])])
    )
    return Effect(best, [{"method": name, **it._asdict()} for name, it in gains.items()], model)


def _judge(target: Target, arm: int, models: dict[str, CrossFit], batch: Batch) -> dict[str, Scores]:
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
