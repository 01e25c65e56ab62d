"""What boosting minimises, and the margin that it starts from."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tallwide.errors import InputError
from tallwide.learners.base import FitContext
from tallwide.learners.links import Link
from tallwide.learners.trees.parameters import (
    by_feature,
    check_for_classes,
    in_scaled_units,
    try_parameters,
    xgboost_parameters,
)
from tallwide.learners.trees.validation import ValidationLoss
from tallwide.settings.losses import DEVIANCES

_DEFAULTS = {"identity": "reg:squarederror", "logistic": "binary:logistic", "softmax": "multi:softprob"}
_LONGEST_LOG_STEP = 1.0
_STOPPING_LOSSES = (*DEVIANCES, "mae", "mape", "pinball", "brier")
"""XGBoost measures the areas. Errors and costs move in steps, which would stop boosting at random."""


@dataclass(frozen=True)
class Objective:
    parameters: dict[str, Any]
    link: Link
    base_margin: np.ndarray
    own_gradients: bool
    """Otherwise XGBoost works them out, for an objective of the user's."""
    constant_loss: float | None
    """About what a constant scores, unless the job has an objective or a metric of XGBoost's."""
    own_loss: ValidationLoss | None
    """Otherwise XGBoost's metric says when to stop."""

    @property
    def final_link(self) -> Link | None:
        return self.link if self.own_gradients or self.link.kind != "identity" else None


def objective_of(context: FitContext) -> Objective:
    target = context.spec.target
    outcome, classes = context.recipe.outcome, len(target.classes)
    link, given = Link.minimising(outcome, target.power), xgboost_parameters(context.model)
    if target.power:
        # The gradients are ours, so XGBoost needs to know nothing of the deviance.
        given = {
            name: it for name, it in given.items() if name not in ("objective", "tweedie_variance_power")
        }
    check_for_classes(context.model, classes)
    name = _DEFAULTS["identity" if link.kind == "log" else link.kind]
    if classes and not str(given.pop("objective", name)).startswith(("multi:", name)):
        raise InputError(f"model.objective does not suit a target with {classes} classes.")
    # The margins we pass take the place of the base score, which XGBoost would otherwise estimate.
    parameters = (
        {"objective": name, "base_score": 0.5} | given | ({"num_class": classes} if classes > 2 else {})
    )
    # Of several metrics the last decides, as in XGBoost's own early stopping.
    for metric in np.atleast_1d(given.get("eval_metric", [])).tolist():
        parameters["eval_metric"] = metric
    own_gradients = parameters["objective"] == name and "scale_pos_weight" not in given
    if not own_gradients:
        link = Link(kind=link.kind)
    is_log, margin = link.kind == "log", link.start(outcome)
    # One huge outcome in a leaf would otherwise multiply its predictions without bound.
    parameters = (
        {"max_delta_step": _LONGEST_LOG_STEP} | parameters
        if is_log
        else in_scaled_units(parameters, link.scale)
    )
    if "base_score" in given and own_gradients and not classes:
        margin, parameters["base_score"] = link.labels(np.array([float(given["base_score"])])), 0.5
        margin = np.log(margin.clip(1e-12)) if is_log else margin
    elif "base_score" in given or not (own_gradients or classes):
        parameters["base_score"] = given.get("base_score", float(outcome.constant[0]))
        plain = {name: value for name, value in parameters.items() if not name.endswith("_constraints")}
        margin = try_parameters(plain, [outcome.low, outcome.high])
        if len(margin) > max(classes, 1):
            raise InputError("model.params asks for several predictions a row; train one model for each.")
    parameters = by_feature(parameters, context.recipe.feature_columns)
    constant_loss = float(-outcome.constant @ np.log(outcome.constant)) if classes else 1.0
    usual = own_gradients and "eval_metric" not in parameters
    judged = target if target.metric in _STOPPING_LOSSES else target.plain
    own_loss = None
    if judged.metric and "eval_metric" not in parameters:
        final = link if own_gradients or classes else None
        own_loss, usual, constant_loss = ValidationLoss(judged, final, outcome.best_constant), True, 1.0
    return Objective(
        parameters, link, margin.astype(np.float32), own_gradients, constant_loss if usual else None, own_loss
    )
