"""XGBoost parameters: their names, their units and the checks on them."""

import re
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from tallwide.errors import InputError, suggestion
from tallwide.settings.losses import LOG_OBJECTIVES, objective_name
from tallwide.settings.schema import ModelSettings

_ALIASES = {
    "eta": "learning_rate",
    "lambda": "reg_lambda",
    "alpha": "reg_alpha",
    "min_split_loss": "gamma",
}
_OURS = {
    "nthread": "cluster.threads",
    "n_jobs": "cluster.threads",
    "seed": "seed",
    "random_state": "seed",
    "n_estimators": "model.rounds",
    "num_boost_round": "model.rounds",
    "num_class": "the target",
}
_ONLY = {"booster": "gbtree", "tree_method": "hist", "device": "cpu", "sampling_method": "uniform"}
_MAXIMISED = ("auc", "aucpr", "pre", "map", "ndcg", "ams", "interval-regression-accuracy")
_NOT_SUMS = ("reg:quantileerror", "reg:absoluteerror", "survival:cox")
_FOR_BOOSTING = (
    "learning_rate",
    "objective",
    "eval_metric",
    "base_score",
    "scale_pos_weight",
    "num_parallel_tree",
)
_CONSTRAINTS = ("monotone_constraints", "interaction_constraints")


def xgboost_parameters(settings: ModelSettings) -> dict[str, Any]:
    given = {_ALIASES.get(name, name): value for name, value in settings.params.items()}
    named = {name: getattr(settings, name) for name in ("max_depth", "learning_rate", "objective")}
    return given | {name: value for name, value in named.items() if value is not None}


def in_scaled_units(parameters: dict[str, Any], scale: float) -> dict[str, Any]:
    """The user's values are in the target's units, and the trees see it divided by `scale`."""
    powers = {"gamma": 2, "reg_alpha": 1, "max_delta_step": 1}
    return {
        name: float(it) / scale ** powers[name] if name in powers else it for name, it in parameters.items()
    }


def suits_a_trend(settings: ModelSettings) -> bool:
    given = set(xgboost_parameters(settings)) - (
        {"objective"} if objective_name(settings) in LOG_OBJECTIVES else set()
    )
    return not {"objective", "scale_pos_weight", "base_score", *_CONSTRAINTS} & given


def has_constraints(settings: ModelSettings) -> bool:
    return bool(set(_CONSTRAINTS) & set(settings.params))


def needs_one_worker(parameters: dict[str, Any]) -> bool:
    """XGBoost averages each worker's quantiles and areas, which are not those of all the rows."""
    metrics = np.atleast_1d(parameters.get("eval_metric", [])).tolist()
    return parameters.get("objective") in _NOT_SUMS or any(higher_is_better(str(it)) for it in metrics)


def higher_is_better(metric: str) -> bool:
    return metric.partition("@")[0].rstrip("-") in _MAXIMISED


def suits_gradient_sampling(settings: ModelSettings, classes: int) -> bool:
    """It needs our own gradients, and one tree for each class."""
    parameters = xgboost_parameters(settings)
    own = {"objective", "multi_strategy", "num_parallel_tree"}
    return classes > 2 and not own & set(parameters) and parameters.get("subsample", 1) == 1


def check_for_classes(settings: ModelSettings, classes: int) -> None:
    if "scale_pos_weight" in settings.params and classes != 2:
        raise InputError("model.params.scale_pos_weight needs a target with two classes. Use --weight.")
    if settings.params.get("monotone_constraints") and classes > 2:
        raise InputError(
            f"model.params.monotone_constraints has no meaning for {classes} classes, as none is the event."
        )
    if settings.gradient_sampling and not suits_gradient_sampling(settings, classes):
        raise InputError(
            "model.gradient_sampling needs three or more classes, the default objective, and no subsample, "
            "multi_strategy or num_parallel_tree. Set it to false."
        )


def by_feature(parameters: dict[str, Any], feature_columns: Sequence[str]) -> dict[str, Any]:
    """Constraints name columns; XGBoost wants the positions of the features made from them."""
    parameters = dict(parameters)
    if signs := parameters.get("monotone_constraints"):
        parameters["monotone_constraints"] = str(tuple(signs.get(name, 0) for name in feature_columns))
    if groups := parameters.get("interaction_constraints"):
        positions = [
            [index for index, name in enumerate(feature_columns) if name in group] for group in groups
        ]
        parameters["interaction_constraints"] = str(positions)
    return parameters


def check_parameters(settings: ModelSettings, numeric: Sequence[str], predictors: Sequence[str]) -> None:
    parameters = xgboost_parameters(settings)
    for name, value in parameters.items():
        if name in _OURS:
            raise InputError(f"model.params.{name} cannot be set; it comes from {_OURS[name]}.")
        if value != _ONLY.get(name, value):
            raise InputError(f"model.params.{name} = {value!r} is not supported; only {_ONLY[name]!r} is.")
        if name in _FOR_BOOSTING and settings.kind != "boosted" and value != "reg:squarederror":
            where = "model" if name in ModelSettings.model_fields else "model.params"
            raise InputError(f"{where}.{name} is for the boosted learner; a {settings.kind} would ignore it.")
    if settings.kind == "tree" and settings.rounds not in (None, 1):
        raise InputError("model.rounds does not suit the tree learner, which grows one tree.")
    objective = str(parameters.get("objective", ""))
    if objective.startswith(("rank:", "survival:aft", "binary:hinge", "binary:logitraw")):
        raise InputError(
            f"model.objective = {objective!r} is not supported: it gives no value or probability."
        )
    signs, groups = parameters.get(_CONSTRAINTS[0], {}), parameters.get(_CONSTRAINTS[1], [])
    if not isinstance(signs, dict) or not all(isinstance(group, list) for group in groups):
        raise InputError("Constraints in model.params name columns: {price = -1}, or [['a', 'b'], ['c']].")
    for names, allowed in ((signs, numeric), *((group, predictors) for group in groups)):
        for name in set(names) - set(allowed):
            raise InputError(f"model.params cannot constrain {name!r}. {suggestion(str(name), allowed)}")
    if settings.params or objective:
        trial = {name: value for name, value in parameters.items() if name not in _CONSTRAINTS}
        if "scale_pos_weight" in trial:
            # From 3.5, XGBoost knows it only under a classifier's objective.
            trial = {"objective": "binary:logistic", "base_score": 0.5} | trial
        try_parameters(trial | ({"num_class": 3} if objective.startswith("multi:") else {}), [1.0, 1.0])


def try_parameters(parameters: dict[str, Any], labels: Sequence[float]) -> np.ndarray:
    """Lets XGBoost judge the parameters and labels. Returns the margin that its objective starts from."""
    import xgboost

    matrix = xgboost.DMatrix(np.zeros((len(labels), 1)), labels, nthread=1)
    trial = parameters | {"learning_rate": 0, "validate_parameters": True, "nthread": 1}
    try:
        with warnings.catch_warnings(record=True) as raised:
            warnings.simplefilter("always")
            booster = xgboost.train(trial, matrix, 1, evals=[(matrix, "trial")], verbose_eval=False)
    except (ValueError, TypeError) as error:
        reason = re.sub(r"^\[[\d:]+\] \S+: ", "", str(error).split("Stack trace")[0]).strip().splitlines()[0]
        raise InputError(f"XGBoost refuses model.objective or model.params: {reason}") from None
    for warning in raised:
        if unused := re.search(r"Parameters: \{ (.*) \} are not used", str(warning.message)):
            raise InputError(f"model.params holds {unused[1]}, which XGBoost does not know or use here.")
    return booster.predict(matrix, output_margin=True, strict_shape=True)[0]
