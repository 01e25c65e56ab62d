"""Refitting the leaves of many trees together, by backfitting.

Boosting sets each leaf once, and then spends many more trees on correcting it. Where the trees have found the
true thresholds, this does that work with far fewer. On a smooth signal it wipes out the faint traces by which
later trees find interactions, and the loss stalls higher.
"""

import numpy as np
from xgboost import collective

from tallwide.execution.spill import SpillFile
from tallwide.learners.links import Link
from tallwide.learners.trees.matrix import Block
from tallwide.learners.trees.predictor import joined_json, load_booster, trees_of
from tallwide.learners.trees.segments import Segment

_SWEEPS = 2
_PENALTY = 100
_ROUNDS_AT_ONCE = 4
"""XGBoost gives four bytes for each row and tree."""
_GRID = 2.0**16
"""Changes are rounded to it, so that the order of a sum cannot decide them."""


class LeafRefit:
    """For a model with one output. It remembers the leaf that each row reaches in the trees it has seen."""

    def __init__(self) -> None:
        self._leaves: SpillFile | None = None
        self._rounds = 0

    def refit(self, segments: list[Segment], block: Block, link: Link, threads: int) -> Segment:
        model = joined_json([it.trees for it in segments])
        leaves = self._locate(Segment.from_json(model), block, threads)
        weights = 1.0 if block.weights is None else block.weights
        gradients, hessians = (
            it[:, 0].astype(np.float64) * weights for it in link.gradients(block.margins, block.labels)
        )
        hessian_sums: list[np.ndarray] = []
        for _ in range(_SWEEPS):
            for index, tree in enumerate(trees_of(model)):
                leaf, nodes = leaves[index].astype(np.intp), len(tree["split_conditions"])
                if index == len(hessian_sums):
                    hessian_sums.append(_sums(leaf, hessians, nodes) + _PENALTY)
                changes = np.rint(-_sums(leaf, gradients, nodes) / hessian_sums[index] * _GRID) / _GRID
                gradients += hessians * changes.take(leaf)
                # In XGBoost's JSON a leaf's value is its split condition. No row ends at any other node.
                tree["split_conditions"] = (tree["split_conditions"] + changes).tolist()
        return Segment.from_json(model)

    def _locate(self, segment: Segment, block: Block, threads: int) -> SpillFile:
        self._leaves = leaves = self._leaves or SpillFile()
        booster = load_booster(segment.trees, threads)
        for start in range(self._rounds, segment.rounds, _ROUNDS_AT_ONCE):
            trees = booster[start : min(start + _ROUNDS_AT_ONCE, segment.rounds)]
            nodes = trees.predict(block.matrix, pred_leaf=True, validate_features=False)
            for each in nodes.reshape(len(block.keys), -1).T:
                leaves[len(list(leaves))] = each.astype(np.min_scalar_type(int(each.max())))
        self._rounds = segment.rounds
        return leaves


def _sums(leaf: np.ndarray, amounts: np.ndarray, nodes: int) -> np.ndarray:
    """Over all workers."""
    return collective.allreduce(np.bincount(leaf, amounts, nodes), collective.Op.SUM)
