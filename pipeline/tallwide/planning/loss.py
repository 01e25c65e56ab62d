"""The settings that a learner needs in order to follow the job's loss."""

from tallwide.data.dataset import Dataset
from tallwide.learners.base import FitSpec
from tallwide.planning.plan import Plan
from tallwide.settings.losses import QUANTILE_OBJECTIVE, objective_name

_XGBOOST_AREAS = {"auc": "auc", "pr_auc": "aucpr"}
_SLIGHT_PENALTY = 0.001


def fits_a_quantile(spec: FitSpec) -> bool:
    return spec.target.metric == "pinball" and objective_name(spec.settings.model) in (
        None,
        QUANTILE_OBJECTIVE,
    )


def choose_for_loss(spec: FitSpec, dataset: Dataset) -> Plan:
    target, settings, plan = spec.target, spec.settings, Plan()
    model, why = settings.model, "it follows the job's loss"
    if model.kind == "boosted" and fits_a_quantile(spec):
        if not objective_name(model):
            plan |= Plan.of("model.objective", QUANTILE_OBJECTIVE, why)
        if "quantile_alpha" not in model.params:
            plan |= Plan.of("model.params", model.params | {"quantile_alpha": target.parameter}, why)
    if model.kind == "boosted" and target.metric in _XGBOOST_AREAS and "eval_metric" not in model.params:
        plan |= Plan.of("model.params", model.params | {"eval_metric": _XGBOOST_AREAS[target.metric]}, why)
    if model.kind in ("linear", "additive") and target.power and not model.members:
        if model.kind == "linear" and model.penalty is None:
            plan |= Plan.of("model.penalty", _SLIGHT_PENALTY, "just enough to keep every coefficient finite")
        if settings.train.folds is None:
            plan |= Plan.of("train.folds", 1, "one fit has one table of coefficients")
        if settings.train.refit is None:
            plan |= Plan.of("train.refit", True, "the coefficients are to be of every training row")
    return plan
