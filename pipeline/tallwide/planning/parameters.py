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
_DEPTHWISE: dict[str, Any] = {"grow_policy": "depthwise", "max_leaves": 0}
_TEN_LEAVES: dict[str, Any] = {"grow_policy": "lossguide", "max_leaves": 10, "max_depth": 9}
_VARIED = ("learning_rate", "max_depth", "min_child_weight", *_EVERY_COLUMN)


def choose_tree_sizes(spec: FitSpec, dataset: Dataset) -> Plan:
    """The three sizes among which validation rows will choose, while boosting."""
    model = spec.settings.model
    searches = model.kind == "boosted" and learner(model.kind).validates(model.of_member(0))
    wanted = (
        _training_rows(spec, dataset) >= TREE_SIZES_FROM if model.tree_sizes is None else model.tree_sizes
    )
    if not (searches and wanted and spec.settings.split.validation):
        return Plan.of("model.tree_sizes", None, "") if model.tree_sizes else Plan()
    defaults, fixed = _defaults(spec, dataset), _fixed(spec)
    medium = _DEPTHWISE | {name: defaults[name] for name in _VARIED}
    rate, weight = min(1.6 * medium["learning_rate"], 0.3), 3 * medium["min_child_weight"]
    small = _TEN_LEAVES | _EVERY_COLUMN | {"learning_rate": round(rate, 3)}
    large = {"max_depth": _DEEPEST, "min_child_weight": round(weight, 3)}
    given: Any = model.tree_sizes if isinstance(model.tree_sizes, dict) else {}
    sizes = {
        size: {name: it for name, it in (medium | own | given.get(size, {})).items() if name not in fixed}
        for size, own in (("small", small), ("medium", {}), ("large", large))
    }
    return Plan.of("model.tree_sizes", sizes, "the table is large")


def choose_parameters(spec: FitSpec, dataset: Dataset) -> Plan:
    """`model.params` would override a stage, so it gets no default for what the stages set."""
    model, defaults, fixed = spec.settings.model, _defaults(spec, dataset), _fixed(spec)
    sizes = list(model.tree_sizes.values()) if isinstance(model.tree_sizes, dict) else []
    stages: Any = model.of_member(0).schedule or sizes
    staged, plan = {name for stage in stages for name in stage} - set(fixed), Plan()
    taken = staged | set(xgboost_parameters(model))
    if added := {name: it for name, it in (defaults | fixed).items() if name not in taken}:
        plan |= Plan.of("model.params", added | model.params, "defaults for a table of this size")
    if model.schedule and (lacking := staged & set(defaults) - set(stages[0])):
        first = stages[0] | {name: defaults[name] for name in sorted(lacking)}
        plan |= Plan.of("model.schedule", [first, *stages[1:]], "with defaults for its first stage")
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
