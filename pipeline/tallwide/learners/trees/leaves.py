"""Refitting the leaves of many trees together, by backfitting.

Boosting sets each leaf once, and then spends many more trees on correcting it. Where the trees have found the
true thresholds, this does that work with far fewer.
"""

from typing import Any

import numpy as np
from xgboost import collective

from tallwide.execution.spill import SpillFile
from tallwide.learners.links import Link
from tallwide.learners.trees.matrix import Block

_SWEEPS = 2
_PENALTY = 100
_GRID = 2.0**16
"""Changes are rounded to it, so that the order of a sum cannot decide them."""


class Leaves:
    """The leaf that each of a worker's rows reaches in each tree, for a model with one output."""

    def __init__(self) -> None:
        self._reached, self._margins = SpillFile(), SpillFile()
        self._orders: list[np.ndarray] = []
        self._watched = 0

    def watch(self, margins: np.ndarray) -> None:
        self._margins[self._watched] = margins[:, 0]
        self._watched += 1

    def refit(self, trees: list[dict[str, Any]], block: Block, link: Link) -> None:
        """Changes the trees, which are in XGBoost's JSON, and the block's margins."""
        self._locate(trees, block.margins)
        weights = 1.0 if block.weights is None else block.weights
        gradients, hessians = (
            it[:, 0].astype(np.float64) * weights for it in link.gradients(block.margins, block.labels)
        )
        before = gradients.copy()
        hessian_sums: list[np.ndarray] = []
        for _ in range(_SWEEPS):
            for index, (tree, nodes) in enumerate(zip(trees, self._orders, strict=True)):
                leaf = self._reached[index].astype(np.intp)
                if index == len(hessian_sums):
                    hessian_sums.append(_sums(leaf, hessians, len(nodes)) + _PENALTY)
                changes = np.rint(-_sums(leaf, gradients, len(nodes)) / hessian_sums[index] * _GRID) / _GRID
                gradients += hessians * changes.take(leaf)
                for node, change in zip(nodes, changes.tolist(), strict=True):
                    tree["split_conditions"][node] += change
        moved = (gradients - before) / np.maximum(hessians, 1e-300)
        block.margins = block.margins + moved[:, None].astype(np.float32)

    def _locate(self, trees: list[dict[str, Any]], margins: np.ndarray) -> None:
        """A row's margin moved by its leaf's value, which names the leaf sooner than XGBoost can."""
        self.watch(margins)
        for index, tree in enumerate(trees[len(self._orders) :]):
            values = np.array(tree["split_conditions"])
            nodes = np.flatnonzero(np.less(tree["left_children"], 0))
            nodes = nodes[np.argsort(values[nodes], kind="stable")]
            moved, reached = self._margins[index + 1] - self._margins[index], np.zeros(len(margins), np.uint8)
            for between in ((values[nodes[1:]] + values[nodes[:-1]]) / 2).tolist():
                reached += moved > between
            self._reached[len(self._orders)] = reached
            self._orders.append(nodes)
        self._margins, self._watched = SpillFile(), 0


def _sums(leaf: np.ndarray, amounts: np.ndarray, leaves: int) -> np.ndarray:
    """Over all workers."""
    return collective.allreduce(np.bincount(leaf, amounts, leaves), collective.Op.SUM)
