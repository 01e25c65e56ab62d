"""The learner's parameters, for those that the job does not give."""

import math
from typing import Any

import numpy as np

from tallwide.data.batch import Batch
from tallwide.data.dataset import Dataset
from tallwide.learners import learner
from tallwide.learners.base import FitSpec
from tallwide.learners.trees.parameters import suits_gradient_sampling, xgboost_parameters
from tallwide.learners.trees.search import affordable_rounds, round_work
from tallwide.planning.plan import Plan
from tallwide.preprocess.numbers import MAX_CUTS
from tallwide.sizes import MOST_BLOCK_ROWS, block_rows

_LARGE, _LARGE_FOR_MANY_CLASSES = 50_000, 25_000
SAMPLED_CLASSES = 5
_EVERY_COLUMN = {"colsample_bytree": 1.0, "colsample_bynode": 1.0}
_FOR_SAMPLED_ROWS = {"min_child_weight": 0.01, "reg_lambda": 1.0, "max_delta_step": 0.7}
"""The hard rows that are left weigh little, and a long step would go wrong on those left out."""
_RATE_TIMES_ROUNDS = 8
_FOR_A_DEVIANCE = 0.4
"""Of the usual rate. A few rows hold most of a count or an amount, so a leaf is noisy for its size."""
_ROWS_IN_A_LEAF = 3_000
_SMALL, _MEDIUM, _LARGER, _MOST_LEAVES = 10, (24, 255), 6, 1_023
_BINS_FOR_A_TREE, _ROWS_FOR_THOSE, _LEAST_BINS = 8_000, 50_000, 22


def is_large(spec: FitSpec, rows: int) -> bool:
    return rows >= (_LARGE_FOR_MANY_CLASSES if len(spec.target.classes) >= SAMPLED_CLASSES else _LARGE)


def choose_tree_sizes(spec: FitSpec, dataset: Dataset) -> Plan:
    """The three sizes among which validation rows will choose, while boosting."""
    model = spec.settings.model
    searches = model.kind == "boosted" and learner(model.kind).validates(model.of_member(0))
    wanted = is_large(spec, _training_rows(spec, dataset)) if model.tree_sizes is None else model.tree_sizes
    if not (searches and wanted and spec.settings.split.validation):
        return Plan.of("model.tree_sizes", None, "") if model.tree_sizes else Plan()
    rows, fixed = _training_rows(spec, dataset), _fixed(spec)
    medium = round(np.clip(_rows_for_a_tree(spec, rows) / _ROWS_IN_A_LEAF, *_MEDIUM))
    leaves = {"small": _SMALL, "medium": medium, "large": min(_LARGER * medium, _MOST_LEAVES)}
    given: Any = model.tree_sizes if isinstance(model.tree_sizes, dict) else {}
    haste = max(
        _least_rate(spec, rows, medium) / _rate(rows, medium), _FOR_A_DEVIANCE if spec.target.power else 1
    )
    sizes = {
        size: _leaf_wise(spec, it, haste * _rate(rows, it)) | given.get(size, {})
        for size, it in leaves.items()
    }
    sizes = {size: {name: it for name, it in own.items() if name not in fixed} for size, own in sizes.items()}
    return Plan.of("model.tree_sizes", sizes, "the table is large")


def _rate(rows: int, leaves: int) -> float:
    """The more rows a leaf has, the less noise it learns, and the higher the rate can be."""
    rows = min(rows, MOST_BLOCK_ROWS)
    return 0.2 * (rows / leaves / 2_500) ** 0.25 * min(rows / 500_000, 1) ** 0.15


def _least_rate(spec: FitSpec, rows: int, leaves: int) -> float:
    """Where rounds are dear there will be few, and they must still get there."""
    classes, columns = len(spec.target.classes), len(spec.predictors.names)
    held = min(rows, block_rows(columns, classes, classes >= SAMPLED_CLASSES))
    sampled = 2 * held if classes >= SAMPLED_CLASSES else 0
    bins = int(min(MAX_CUTS * columns, max(_room_for_bins(spec, rows), _LEAST_BINS * columns)))
    work = round_work(held, columns, bins, classes if classes > 2 else 1, leaves, sampled)
    return _RATE_TIMES_ROUNDS / affordable_rounds(work, spec.settings.model.effort)


def _leaf_wise(spec: FitSpec, leaves: int, rate: float) -> dict[str, Any]:
    classes, columns = len(spec.target.classes), len(spec.predictors.names)
    share = np.clip(2 / math.sqrt(columns), 0.2, 0.7) if classes >= SAMPLED_CLASSES else 0.7
    return {
        "grow_policy": "lossguide",
        "max_leaves": leaves,
        "max_depth": 20,
        "learning_rate": float(f"{np.clip(rate, 0.08, 0.5):.2g}"),
        "colsample_bytree": 1.0,
        "colsample_bynode": round(float(share), 2)
        if columns > 3 and (leaves > _SMALL or classes >= SAMPLED_CLASSES)
        else 1.0,
    }


def choose_sampling(spec: FitSpec, dataset: Dataset) -> Plan:
    model, classes = spec.settings.model, len(spec.target.classes)
    if model.gradient_sampling is not None or not model.tree_sizes or classes < SAMPLED_CLASSES:
        return Plan()
    suits = suits_gradient_sampling(model, classes)
    return Plan.of(
        "model.gradient_sampling",
        suits,
        "most rows are easy for most classes" if suits else "it does not suit this job",
    )


def choose_bins(spec: FitSpec, dataset: Dataset) -> Plan:
    """With few rows for a tree and many columns, the time would go on searching the bins."""
    model, room = spec.settings.model, _room_for_bins(spec, _training_rows(spec, dataset))
    numbers = [name for name, kind in spec.predictors.kinds.items() if kind == "number"]
    if not model.tree_sizes or "max_bin" in model.params or len(numbers) * MAX_CUTS <= room:
        return Plan()
    distinct = dataset.on_sample(_distinct_values, spec.rows, numbers, 2_000)
    bins = max([_LEAST_BINS, *(it for it in range(MAX_CUTS + 1) if np.minimum(distinct, it).sum() <= room)])
    if bins == MAX_CUTS:
        return Plan()
    return Plan.of("model.params", model.params | {"max_bin": bins}, "defaults for a table of this size")


def _room_for_bins(spec: FitSpec, rows: int) -> float:
    return _BINS_FOR_A_TREE * max(_rows_for_a_tree(spec, rows) / _ROWS_FOR_THOSE, 1)


def _distinct_values(sample: Batch) -> np.ndarray:
    return np.array([len(np.unique(it)) for it in sample.columns.values()])


def _rows_for_a_tree(spec: FitSpec, rows: int) -> float:
    classes = len(spec.target.classes)
    return rows * 2 / classes if classes >= SAMPLED_CLASSES else rows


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
    model = spec.settings.model
    defaults = learner(model.kind).defaults(_training_rows(spec, dataset), columns, classes)
    # Leaving rows out at random does not pay on a large table.
    defaults |= {"subsample": 1.0} if model.tree_sizes or model.gradient_sampling else {}
    return defaults | (_FOR_SAMPLED_ROWS if model.gradient_sampling else {})


def _fixed(spec: FitSpec) -> dict[str, Any]:
    """What holds for every tree. Sampling columns slows learning, which fixed rounds cannot make up for."""
    model = spec.settings.model
    few_rounds = model.kind == "boosted" and model.rounds and not (model.schedule or model.members)
    every_column = few_rounds or (spec.settings.train.predictors == "all" and learner(model.kind).for_trees)
    return (_EVERY_COLUMN if every_column else {}) | xgboost_parameters(model)
