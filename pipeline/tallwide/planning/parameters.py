"""The learner's parameters, for those that the job does not give."""

from typing import Any

from tallwide.data.dataset import Dataset
from tallwide.learners import learner
from tallwide.learners.base import FitSpec
from tallwide.learners.trees.parameters import xgboost_parameters
from tallwide.planning.plan import Plan

TREE_SIZES_FROM = 50_000
_DEEPEST = 10
_EVERY_COLUMN = {"colsample_bytree": 1.0, "colsample_bynode": 1.0}


def choose_tree_sizes(spec: FitSpec, dataset: Dataset) -> Plan:
    """The three sizes among which validation rows will choose, while boosting."""
    model = spec.settings.model
    searches = model.kind == "boosted" and learner(model.kind).validates(model.of_member(0))
    large = _training_rows(spec, dataset) >= TREE_SIZES_FROM
    if not (
        searches
        and spec.settings.split.validation
        and (large if model.tree_sizes is None else model.tree_sizes)
    ):
        return Plan.of("model.tree_sizes", None, "") if model.tree_sizes else Plan()
    defaults, fixed = _defaults(spec, dataset), _fixed(spec)
    varied = ("learning_rate", "max_depth", "min_child_weight", *_EVERY_COLUMN)
    medium: dict[str, Any] = {"grow_policy": "depthwise", "max_leaves": 0} | {
        name: defaults[name] for name in varied
    }
    rate = round(min(1.6 * medium["learning_rate"], 0.3), 3)
    sizes = {
        "small": medium
        | {"grow_policy": "lossguide", "max_leaves": 10, "max_depth": 9, "learning_rate": rate}
        | _EVERY_COLUMN,
        "medium": medium,
        "large": medium
        | {"max_depth": _DEEPEST, "min_child_weight": round(3 * medium["min_child_weight"], 3)},
    }
    given: Any = model.tree_sizes if isinstance(model.tree_sizes, dict) else {}
    sizes = {
        size: {name: it for name, it in (each | given.get(size, {})).items() if name not in fixed}
        for size, each in sizes.items()
    }
    return Plan.of("model.tree_sizes", sizes, "the table is large")


def choose_parameters(spec: FitSpec, dataset: Dataset) -> Plan:
    """`model.params` would override a stage, so it gets no default for what the stages set."""
    model, defaults, fixed = spec.settings.model, _defaults(spec, dataset), _fixed(spec)
    sizes = list(model.tree_sizes.values()) if isinstance(model.tree_sizes, dict) else []
    stages: Any = model.of_member(0).schedule or sizes
    staged = {name for stage in stages for name in stage} - set(fixed)
    added = {
        name: it
        for name, it in (defaults | fixed).items()
        if name not in staged | set(xgboost_parameters(model))
    }
    plan = (
        Plan.of("model.params", added | model.params, "defaults for a table of this size")
        if added
        else Plan()
    )
    if model.schedule and (
        first := {name: defaults[name] for name in staged & set(defaults) - set(stages[0])}
    ):
        plan |= Plan.of(
            "model.schedule", [first | stages[0], *stages[1:]], "with defaults for its first stage"
        )
    return plan


def _training_rows(spec: FitSpec, dataset: Dataset) -> int:
    rows = max(round(dataset.count(spec.rows) * (1 - (spec.settings.split.validation or 0))), 1)
    return min(rows, spec.settings.train.max_rows or rows)


def _defaults(spec: FitSpec, dataset: Dataset) -> dict[str, Any]:
    columns, classes = max(len(spec.predictors.names), 1), len(spec.target.classes)
    return learner(spec.settings.model.kind).defaults(_training_rows(spec, dataset), columns, classes)


def _fixed(spec: FitSpec) -> dict[str, Any]:
    """What holds for every tree. Sampling columns slows learning, which fixed rounds cannot make up for."""
    model = spec.settings.model
    few_rounds = model.kind == "boosted" and model.rounds and not (model.schedule or model.members)
    every_column = few_rounds or (spec.settings.train.predictors == "all" and learner(model.kind).for_trees)
    return (_EVERY_COLUMN if every_column else {}) | xgboost_parameters(model)
