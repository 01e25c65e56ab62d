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

_DEFAULTS = {"identity": "reg:squarederror", "logistic": "binary:logistic", "softmax": "multi:softprob"}


@dataclass(frozen=True)
class Objective:
    parameters: dict[str, Any]
    link: Link
    base_margin: np.ndarray
    own_gradients: bool
    """Otherwise XGBoost works them out, for an objective of the user's."""
    constant_loss: float | None
    """About what a constant scores, unless the job has a loss or a metric of its own."""

    @property
    def final_link(self) -> Link | None:
        return self.link if self.own_gradients or self.link.kind != "identity" else None


def objective_of(context: FitContext) -> Objective:
    outcome, classes = context.recipe.outcome, len(context.spec.target.classes)
    link, given = Link.of(outcome), xgboost_parameters(context.model)
    check_for_classes(context.model, classes)
    name = _DEFAULTS[link.kind]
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
    parameters, margin = in_scaled_units(parameters, link.scale), link.start(outcome)
    if "base_score" in given and own_gradients and not classes:
        margin, parameters["base_score"] = link.labels(np.array([float(given["base_score"])])), 0.5
    elif "base_score" in given or not (own_gradients or classes):
        parameters["base_score"] = given.get("base_score", float(outcome.constant[0]))
        plain = {name: value for name, value in parameters.items() if not name.endswith("_constraints")}
        margin = try_parameters(plain, [outcome.low, outcome.high])
        if len(margin) > max(classes, 1):
            raise InputError("model.params asks for several predictions a row; train one model for each.")
    parameters = by_feature(parameters, context.recipe.feature_columns)
    constant_loss = float(-outcome.constant @ np.log(outcome.constant)) if classes else 1.0
    usual = own_gradients and "eval_metric" not in parameters
    return Objective(
        parameters, link, margin.astype(np.float32), own_gradients, constant_loss if usual else None
    )
