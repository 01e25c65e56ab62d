"""How many workers grow the trees. Every split costs them a round of messages, so more can be slower.

The choice changes only the time, since their sums are exact.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tallwide.data.dataset import ClusterDataset, Dataset
from tallwide.learners.base import FitContext
from tallwide.learners.trees.parameters import needs_one_worker, xgboost_parameters
from tallwide.settings.schema import ModelSettings
from tallwide.sizes import IDLE_WORKER_BYTES, ROUNDS_PER_BLOCK, block_row_bytes

_PEAK_OVER_BLOCK = 1.6
_VISIT_SECONDS = 0.5e-9
"""For a thread to read one feature of one row, at one level."""
_STEP_SECONDS, _BYTES_A_SECOND = 1e-3, 1e9
"""Of a cloud's network."""
_HISTOGRAM_BYTES = 16 * 150


@dataclass(frozen=True)
class TreeWork:
    rows: float
    features: int
    leaves: float
    exchanges: float
    """How often histograms go round the ring: once a level, or once a leaf if it grows leaf by leaf."""

    @classmethod
    def of(cls, rows: float, features: int, parameters: Mapping[str, Any]) -> "TreeWork":
        depth = parameters.get("max_depth") or 24
        leaves = max(min(parameters.get("max_leaves") or math.inf, 2**depth, rows / 20), 2)
        return cls(
            rows, features, leaves, 1 + (leaves if parameters.get("grow_policy") == "lossguide" else depth)
        )

    def seconds(self, workers: int, size: int, threads: int) -> float:
        """For a tree, if one in `size` of the workers grows it."""
        growers, cells = math.ceil(workers / size), self.rows * self.features
        computing = cells * size / workers * math.log2(self.leaves) * _VISIT_SECONDS / threads
        feeding = 4 * cells * (size - 1) / workers / ROUNDS_PER_BLOCK
        histograms = 2 * (growers - 1) / growers * self.leaves * self.features * _HISTOGRAM_BYTES
        return (
            computing
            + (feeding + histograms) / _BYTES_A_SECOND
            + self.exchanges * 2 * (growers - 1) * _STEP_SECONDS
        )

    def best_size(self, workers: int, threads: int, largest: int) -> int:
        return min(range(1, largest + 1), key=lambda size: self.seconds(workers, size, threads))


def growers_of(context: FitContext) -> Dataset:
    dataset = context.dataset
    if not isinstance(dataset, ClusterDataset) or (size := _group_size(context, dataset)) == 1:
        return dataset
    return dataset.one_in(size)


def _group_size(context: FitContext, dataset: ClusterDataset) -> int:
    """How many workers feed each that grows trees."""
    encoder, workers, count = context.encoder, dataset.workers, len(dataset.shards)
    if needs_one_worker(xgboost_parameters(context.model)):
        return count
    if workers.settings.tree_workers and not workers.in_process:
        return math.ceil(count / workers.settings.tree_workers)
    rows = encoder.recipe.outcome.rows / context.block_count * (1 + encoder.noise.copies)
    shape = len(encoder.recipe.feature_columns), len(encoder.target.classes)
    share = _PEAK_OVER_BLOCK * rows * block_row_bytes(*shape, bool(context.model.gradient_sampling)) / count
    room = 0.9 * min(it.memory_limit or math.inf for it in workers.infos) - IDLE_WORKER_BYTES
    largest = int(max(1, min(room / share, count)))
    if workers.ours:
        # One of them can use every core, and then XGBoost opens no port.
        return count if largest == count else 1
    return TreeWork.of(rows, shape[0], _usual_tree(context.model)).best_size(
        count, min(dataset.threads), largest
    )


def _usual_tree(model: ModelSettings) -> dict[str, Any]:
    stages: list[Any] = sorted(model.schedule or [], key=lambda it: it["rounds"])[-1:]
    searched: Any = model.tree_sizes.get("medium", {}) if isinstance(model.tree_sizes, dict) else {}
    return {"max_depth": 6, **xgboost_parameters(model), **(stages[0] if stages else searched)}
