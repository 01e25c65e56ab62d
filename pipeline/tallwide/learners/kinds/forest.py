"""A random forest: deep trees fitted to the outcome itself, averaged. Each block of rows grows its share."""

import math
from functools import partial
from typing import Any

import numpy as np

from tallwide.learners.base import FitContext, FitResult, Learner
from tallwide.learners.links import Link
from tallwide.learners.trees.blocks import BlockLoader
from tallwide.learners.trees.collective import run_collective
from tallwide.learners.trees.matrix import BlockForm
from tallwide.learners.trees.parameters import (
    by_feature,
    check_for_classes,
    in_scaled_units,
    xgboost_parameters,
)
from tallwide.learners.trees.predictor import BaseMargin, Trees
from tallwide.learners.trees.segments import Grower, Segment
from tallwide.sizes import block_rows

_TREES = 100
_MOST_LEAVES = 1_500


class Forest:
    """Squared error on class indicators is the Gini index."""

    def __init__(self, context: FitContext) -> None:
        check_for_classes(context.model, len(context.spec.target.classes))
        self._context, self._link = context, Link.averaging(context.recipe.outcome)
        self._base = BaseMargin(self._link.start(context.recipe.outcome))
        self._loader = BlockLoader(context, self._link, self._base, BlockForm())

    def grow(self, block: int, trees: range, of: int, **parameters: Any) -> Segment:
        context = self._context
        classes = len(self._context.spec.target.classes)
        growers = self._loader.growers
        parameters |= in_scaled_units(xgboost_parameters(context.model), self._link.scale)
        parameters |= {"objective": "reg:squarederror", "base_score": 0.5, "learning_rate": 1 / of}
        parameters |= {"num_target": classes, "multi_strategy": "multi_output_tree"} if classes > 2 else {}
        parameters = by_feature(parameters, context.recipe.feature_columns)
        grow = partial(Grower(parameters, self._link, context.seed, boosting=False).grow, trees)
        segment = run_collective(growers, grow, *self._loader.hold(block), growers.threads)
        context.advance(len(trees))
        return segment

    def predictor(self, segments: list[Segment]) -> Trees:
        return Trees([it.trees for it in segments], self._base, self._link)


def fit(context: FitContext) -> FitResult:
    forest, checkpoints, trees = Forest(context), context.checkpoints, context.model.rounds or _TREES
    edges = np.linspace(0, trees, min(context.block_count, trees) + 1).round().astype(int).tolist()
    segments = []
    for block in range(len(edges) - 1):
        if saved := checkpoints and checkpoints.read(block):
            segments.append(Segment.from_checkpoint(saved)[0])
            continue
        segments.append(forest.grow(block, range(*edges[block : block + 2]), trees))
        if checkpoints:
            checkpoints.write(segments[-1].to_checkpoint(), block)
    details = {"trees": trees, "blocks": context.block_count}
    gains = np.sum([it.gains for it in segments], axis=0)
    return FitResult(
        forest.predictor(segments), context.rows_in(len(segments)), details, gains, {"rounds": trees}
    )


def deep_trees(rows: int, columns: int, classes: int) -> dict[str, Any]:
    """One row's worth of the prior smooths each leaf."""
    return {"max_depth": 16, "reg_lambda": 1.0 if classes else 0.0}


def _defaults(rows: int, columns: int, classes: int) -> dict[str, Any]:
    return deep_trees(rows, columns, classes) | {
        # As many distinct rows as a bootstrap sample has.
        "subsample": 0.632,
        "colsample_bynode": round(max(1 / 3, 1 / math.sqrt(columns)), 3),
        "min_child_weight": max(2, round(min(rows, block_rows(columns, classes)) / _MOST_LEAVES / 2)),
    }


LEARNER = Learner(fit, complexity=70, validates=lambda settings: False, defaults=_defaults)
