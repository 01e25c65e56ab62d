"""`train.majority`: leaving out rows of a class that has far more than it needs."""

from tallwide.data.dataset import Dataset
from tallwide.learners.base import FitSpec
from tallwide.planning.plan import Plan

_MAJORITY, _LEAST_KEPT = 15, 250_000
_WORTH_LEAVING_OUT = 0.4


def choose_majority(spec: FitSpec, dataset: Dataset) -> Plan:
    train = spec.settings.train
    if train.majority is not None or train.rows == "all" or not spec.target.classes:
        return Plan()
    counts = dataset.class_rows(spec.target, spec.rows)
    others = max(sum(counts) - max(counts), 1)
    ratio = round(max(_MAJORITY, _LEAST_KEPT / others), 1)
    if ratio * others > (1 - _WORTH_LEAVING_OUT) * max(counts):
        return Plan.of("train.majority", False, "no class has many rows to spare")
    return Plan.of("train.majority", ratio, f"one class is {max(counts) / sum(counts):.1%} of the rows")
