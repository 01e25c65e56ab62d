"""A random forest: deep trees fitted to the outcome itself, averaged. Each block of rows grows its share."""

import math
from functools import partial
from typing import Any

import numpy as np

from tallwide.data.batch import Selection
from tallwide.learners.base import FitContext, FitResult, Learner
from tallwide.learners.links import Link
from tallwide.learners.trees.blocks import BlockLoader
from tallwide.learners.trees.collective import run_collective
from tallwide.learners.trees.parameters import by_feature, check_for_classes, in_scaled_units, user_parameters
from tallwide.learners.trees.predictor import BaseMargin, Trees
from tallwide.learners.trees.segments import Grown, Growth, grow, total_gains

_TREES = 100
_MOST_LEAVES = 1_500


def fit(context: FitContext) -> FitResult:
    recipe, trees = context.encoder.recipe, context.settings.rounds or _TREES
    rows, features = recipe.outcome.rows, len(recipe.feature_columns)
    blocks, count = context.blocks(trees)
    rotation = rotation_of(context, blocks)
    parameters = {
        # As many distinct rows as a bootstrap sample has.
        "subsample": 0.632,
        "colsample_bynode": max(1 / 3, 1 / math.sqrt(features)),
        "min_child_weight": max(2, rows / count / _MOST_LEAVES / 2),
    }
    shares = np.diff(np.linspace(0, trees, len(blocks) + 1).round().astype(int)).tolist()
    grown = []
    for index, share in enumerate(shares):
        if not (latest := Grown.saved(context.checkpoints, index)):
            latest = grow_averaged(context, rotation, index, parameters, sum(shares[:index]), share, trees)
            latest.save(context.checkpoints, index)
        grown.append(latest)
    return FitResult(
        as_trees(context, grown),
        context.rows_in(len(blocks), count),
        {"trees": trees, "blocks": count},
        total_gains(grown, features),
    )


def rotation_of(context: FitContext, blocks: list[Selection]) -> BlockLoader:
    link = Link.averaging(context.encoder.recipe.outcome)
    return BlockLoader(context, link, BaseMargin(link.start(context.encoder.recipe.outcome)), blocks)


def grow_averaged(
    context: FitContext,
    rotation: BlockLoader,
    block: int,
    parameters: dict[str, Any],
    first: int,
    trees: int,
    of: int,
) -> Grown:
    """Squared error on class indicators is the Gini index. One row's worth of the prior smooths each leaf."""
    recipe = context.encoder.recipe
    classes = len(context.encoder.target.classes)
    link, given = Link.averaging(recipe.outcome), user_parameters(context.settings)
    check_for_classes(given, classes)
    parameters = (
        {"max_depth": 16, "reg_lambda": 1.0 if classes else 0.0}
        | parameters
        | in_scaled_units(given, link.scale)
    )
    parameters |= {"objective": "reg:squarederror", "base_score": 0.5, "learning_rate": 1 / of}
    parameters |= {"num_target": classes, "multi_strategy": "multi_output_tree"} if classes > 2 else {}
    growth = Growth(
        by_feature(parameters, recipe.feature_columns), link, context.seed, first, trees, None, boosting=False
    )
    held = rotation.hold(block, [], validate=False)
    grown = run_collective(rotation.growers, partial(grow, growth), *held, rotation.growers.threads)
    context.advance(trees)
    return grown


def as_trees(context: FitContext, grown: list[Grown]) -> Trees:
    link = Link.averaging(context.encoder.recipe.outcome)
    return Trees(
        [each.segment for each in grown], BaseMargin(link.start(context.encoder.recipe.outcome)), link
    )


LEARNER = Learner(fit, complexity=70, validates=lambda settings: False)
