"""What can be refused before any row is read."""

from tallwide.augment.noise import check_noise
from tallwide.data.dataset import ClusterDataset
from tallwide.data.io.source import Source
from tallwide.data.prepare import check_roles
from tallwide.data.roles import Roles
from tallwide.errors import InputError, listing, suggestion
from tallwide.execution.workers import Workers
from tallwide.learners import learner
from tallwide.learners.base import FitSpec
from tallwide.learners.trees.parameters import check_parameters, has_constraints, suits_a_trend
from tallwide.preprocess.crosses import GRAINS
from tallwide.preprocess.step import check_steps
from tallwide.settings.losses import LOG_OBJECTIVES, job_metric
from tallwide.settings.schema import Settings
from tallwide.training.memory import check_memory


def check_job(source: Source, settings: Settings, command: str) -> Roles:
    uplift = settings.uplift
    if uplift.model_fields_set and command != "train":
        raise InputError(
            "Only `train` models uplift. Other jobs judge by prediction, so remove [uplift] for them."
        )
    if uplift.model_fields_set and (uplift.treatment is None or uplift.control is None):
        raise InputError("Uplift needs --treatment COLUMN, and --control VALUE for the rows left alone.")
    if (uplift.cost is None) != (uplift.value is None):
        raise InputError("Give both uplift.cost and uplift.value, or neither.")
    if uplift.treatment and (settings.data.exposure or job_metric(settings) == "pinball"):
        raise InputError("Uplift is a difference in means. It takes no exposure and no quantile.")
    if job_metric(settings) == "pinball" and command == "train" and settings.model.kind != "boosted":
        raise InputError(f"Only the boosted learner fits a quantile, not {settings.model.kind}.")
    roles = check_roles(source, settings)
    check_noise(settings, roles.kinds, roles.predictors)
    if settings.train.save_predictions and command not in ("train", "compare"):
        raise InputError("train.save_predictions is for `train` and `compare`.")
    if uplift.treatment and settings.train.learn_test_rows:
        raise InputError("An uplift model cannot use train.learn_test_rows.")
    if settings.blend and (uplift.treatment or command not in ("train", "retrain")):
        raise InputError("Only `train` and `retrain` take a blend of models, and not for uplift.")
    for part in settings.parts:
        check_learner(part, roles)
    if settings.cluster.worker_port:
        import xgboost

        if tuple(map(int, xgboost.__version__.split(".")[:2])) < (3, 3):
            raise InputError(
                f"cluster.worker_port needs XGBoost 3.3, and so Python 3.12; this is {xgboost.__version__}."
            )
    return roles


def check_learner(settings: Settings, roles: Roles) -> None:
    model = settings.model
    check_steps(settings.preprocess.steps or [], roles.predictors)
    if model.trend and (
        model.kind != "boosted" or not suits_a_trend(model) or job_metric(settings) == "pinball"
    ):
        raise InputError("model.trend is for the boosted learner, with its own objective and no constraints.")
    for name in ("schedule", "tree_sizes", "crosses", "gradient_sampling"):
        if getattr(model, name) and model.kind != "boosted":
            raise InputError(f"model.{name} is for the boosted learner, not {model.kind}.")
    _check_crosses(settings, roles)
    for index in range(len(model.members or [])):
        check_learner(settings.updated({"model": model.of_member(index)}), roles)
    if model.penalty is not None and model.kind not in ("linear", "additive"):
        raise InputError(f"model.penalty is for the linear and additive learners, not {model.kind}.")
    if options := learner(model.kind).options:
        options.checked(model.params, f"the {model.kind} learner (model.params)")
        for name in ("rounds", "max_depth", "learning_rate", "objective"):
            is_glm = model.kind in ("linear", "additive") and getattr(model, name) in LOG_OBJECTIVES
            if getattr(model, name) is not None and not is_glm:
                raise InputError(f"model.{name} is for trees, and the {model.kind} learner has none.")
    else:
        check_parameters(
            model, [it for it in roles.predictors if roles.kinds[it] == "number"], roles.predictors
        )


def _check_crosses(settings: Settings, roles: Roles) -> None:
    crosses = settings.model.crosses or []
    if crosses and (settings.preprocess.steps or has_constraints(settings.model)):
        raise InputError("model.crosses cannot go with preprocess.steps or constraints. Set it to [].")
    for name, grain in (it for cross in crosses for it in cross.items()):
        # A plan may name a column that the job now drops.
        if name not in roles.predictors and roles.role.get(name) != "dropped":
            raise InputError(
                f"model.crosses names {name!r}, which is not a predictor. "
                f"{suggestion(name, roles.predictors)}"
            )
        if name in roles.predictors and grain not in (grains := GRAINS[roles.kinds[name]]):
            raise InputError(
                f"model.crosses takes {name!r} by {grain!r}, but it can only be by {listing(grains)}."
            )


def check_cluster(source: Source, settings: Settings, workers: Workers) -> None:
    rows = 1 if source.filters else max(1, int(source.rows * (1 - settings.split.test)))
    check_memory(settings, workers, rows, len(check_roles(source, settings).predictors), 0)


def check_fit(spec: FitSpec, dataset: ClusterDataset) -> None:
    """What shows only once the classes and the training rows are known."""
    classes, rows = len(spec.target.classes), dataset.count(spec.rows)
    check_memory(spec.settings, dataset.workers, rows, len(spec.predictors.names), classes)
