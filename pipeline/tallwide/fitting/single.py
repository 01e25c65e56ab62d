"""One fit: learn the preprocessing, then call the learner."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from statistics import median_low
from typing import Any

import numpy as np

from tallwide.data.batch import Selection
from tallwide.data.dataset import Dataset
from tallwide.execution.checkpoints import Checkpoints
from tallwide.fitting.crosses import with_crosses
from tallwide.learners import constant, learner
from tallwide.learners.base import Encoder, FitContext, FitSpec
from tallwide.metrics.own import check_outcomes
from tallwide.model.ensemble import Ensemble, Member
from tallwide.preprocess.learn import learn_recipe
from tallwide.settings.losses import fitted_power, objective_name
from tallwide.summaries import merge_all


@dataclass(frozen=True)
class Fit:
    """One fitted model, or the average of several."""

    model: Ensemble
    rows_used: int
    details: dict[str, Any]
    gains: dict[str, float]
    """Each predictor's share of the fall in training loss."""
    chosen: list[dict[str, Any]]
    """For each member, the `model` settings that its validation rows chose."""
    held_out: list[tuple[Ensemble, Selection]] = field(default_factory=list)
    """Models of this spec, each with rows that it did not learn."""

    @property
    def by_gain(self) -> list[str]:
        return sorted(self.model.predictors, key=lambda name: -self.gains[name])

    @classmethod
    def averaging(cls, fits: Sequence["Fit"]) -> "Fit":
        details = {name: value for it in reversed(fits) for name, value in it.details.items()}
        if rounds := [it.details["rounds"] for it in fits if "rounds" in it.details]:
            details["rounds"] = median_low(rounds)
        return cls(
            Ensemble.averaging([it.model for it in fits]),
            sum(it.rows_used for it in fits),
            details,
            merge_all(it.gains for it in fits),
            [each for it in fits for each in it.chosen],
        )


def fit_single(
    spec: FitSpec,
    dataset: Dataset,
    advance: Callable[[float], None] = lambda rounds: None,
    checkpoints: Checkpoints | None = None,
    odds: list[float] | None = None,
) -> Fit:
    settings, model = spec.settings, spec.settings.model
    deadline, chosen = time.monotonic() + (settings.train.max_seconds or math.inf), learner(model.kind)
    if objective_name(model):
        # A candidate may minimise another loss than the job is judged by.
        spec = replace(spec, target=spec.target.model_copy(update={"power": fitted_power(settings)}))
    steps = chosen.steps(settings.preprocess.steps)
    recipe, noise = learn_recipe(
        dataset, spec.rows, spec.predictors, spec.target, settings, steps, chosen.for_trees
    )
    check_outcomes(spec.target.plain, recipe.outcome.low)
    recipe = with_crosses(spec, Encoder(recipe, spec.target, noise), dataset)
    if not (spec.validation and chosen.validates(model) and dataset.count(spec.validation)):
        spec = replace(spec, validation=None)
    checkpoints = checkpoints and checkpoints.within(
        spec.rows, spec.validation, spec.columns, model, steps, settings.seed
    )
    context = FitContext(spec, dataset, Encoder(recipe, spec.target, noise), advance, checkpoints, deadline)
    outcome = recipe.outcome
    varies = spec.target.task == "regression" or np.sort(outcome.constant)[-2] * outcome.rows > 0.5
    result = (chosen.fit if recipe.encoders and (varies or chosen.for_trees) else constant.fit)(context)
    kinds = dict(spec.predictors.kinds)
    fitted = Ensemble(spec.target, [Member(recipe.for_scoring(), result.predictor, odds)], kinds, kinds)
    gains = recipe.by_column(result.gains / (result.gains.sum() or 1))
    return Fit(fitted, result.rows_used, result.details, gains, [result.chosen])
