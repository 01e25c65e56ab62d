"""The losses that a job may name, and which of them its other settings imply."""

from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from tallwide.settings.schema import ModelSettings, Settings

Metric = Literal[
    "rmse",
    "mae",
    "mape",
    "poisson_deviance",
    "gamma_deviance",
    "tweedie_deviance",
    "pinball",
    "log_loss",
    "error_rate",
    "brier",
    "auc",
    "pr_auc",
]
DEVIANCES = ("poisson_deviance", "gamma_deviance", "tweedie_deviance")
AREAS = ("auc", "pr_auc")
"""Higher is better, so the loss is one less the area."""
FOR_CLASSES = ("log_loss", "error_rate", "brier", *AREAS)
SHORT_NAMES = {it.removesuffix("_deviance"): it for it in DEVIANCES} | {"quantile": "pinball"}
METRIC_NAMES = {
    "rmse": "RMSE",
    "mae": "MAE",
    "mape": "MAPE",
    "poisson_deviance": "Poisson deviance",
    "gamma_deviance": "gamma deviance",
    "tweedie_deviance": "Tweedie deviance",
    "pinball": "pinball loss",
    "d2": "share explained",
    "gini": "Gini",
    "brier": "Brier score",
    "r2": "R²",
    "log_loss": "log loss",
    "auc": "AUC",
    "pr_auc": "PR AUC",
    "accuracy": "accuracy",
    "kappa": "kappa",
    "error_rate": "error rate",
    "cost": "cost",
    "profit": "profit",
    "regret": "regret",
}
QUANTILE_OBJECTIVE = "reg:quantileerror"
LOG_OBJECTIVES = dict(zip(("count:poisson", "reg:gamma", "reg:tweedie"), DEVIANCES, strict=True))
_OF_OBJECTIVE = LOG_OBJECTIVES | {QUANTILE_OBJECTIVE: "pinball", "reg:absoluteerror": "mae"}


def loss_label(metric: str) -> str:
    """What a figure is called where lower is better."""
    return f"1 - {METRIC_NAMES[metric]}" if metric in AREAS else METRIC_NAMES[metric]


def objective_name(model: "ModelSettings") -> str | None:
    name = model.objective or model.params.get("objective")
    return name and str(name)


def job_metric(settings: "Settings") -> str | None:
    """`None` leaves it to the task."""
    loss = settings.loss
    implied = "pinball" if loss.quantile else "tweedie_deviance" if loss.power else None
    of_objective = _OF_OBJECTIVE.get(objective_name(settings.model) or "")
    return loss.metric or implied or of_objective or ("poisson_deviance" if settings.data.exposure else None)


def metric_parameter(metric: str | None, settings: "Settings") -> float | None:
    """A deviance's power, or the pinball's quantile."""
    loss, params = settings.loss, settings.model.params
    if metric == "pinball":
        return loss.quantile or _number(params.get("quantile_alpha"), 0.5)
    if metric == "tweedie_deviance":
        return loss.power or _number(params.get("tweedie_variance_power"), 1.5)
    return {"poisson_deviance": 1.0, "gamma_deviance": 2.0}.get(metric or "")


def fitted_power(settings: "Settings") -> float | None:
    """The power of the deviance that a fit minimises, with a log link. `None` for any other loss."""
    metric: str | None
    if objective := objective_name(settings.model):
        metric, given = LOG_OBJECTIVES.get(objective), settings.model.params.get("tweedie_variance_power")
        if metric == "tweedie_deviance" and given:
            return _number(given, 1.5)
    elif (metric := job_metric(settings)) not in DEVIANCES:
        metric = "poisson_deviance" if settings.data.exposure else None
    return metric_parameter(metric, settings)


def deviance_name(power: float) -> str:
    return DEVIANCES[0 if power == 1 else 1 if power == 2 else 2]


def _number(value: object, usual: float) -> float:
    """XGBoost will refuse any other value."""
    value = value[0] if isinstance(value, list) and value else value
    try:
        return float(str(value))
    except ValueError:
        return usual
