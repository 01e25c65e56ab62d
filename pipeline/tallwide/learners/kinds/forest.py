"""A random forest: deep trees fitted to the outcome itself, averaged. Each block of rows grows its share."""

import math
from functools import partial
from typing import Any

import numpy as np

from tallwide.data.batch import Selection
from tallwide.learners.collective import together
from tallwide.learners.growing import Grown, Growth, grow, total_gains
from tallwide.learners.lesson import Fitted, Learner, Lesson
from tallwide.learners.links import Link
from tallwide.learners.parameters import by_feature, check_for_classes, in_scaled_units, user_parameters
from tallwide.learners.rotation import Rotation
from tallwide.learners.trees import Start, Trees

_TREES = 100
_MOST_LEAVES = 1_500


def fit(lesson: Lesson) -> Fitted:
    recipe, trees = lesson.feed.recipe, lesson.settings.rounds or _TREES
    rows, features = recipe.outcome.rows, len(recipe.feature_columns)
    blocks, count = lesson.blocks(trees)
    rotation = rotation_of(lesson, blocks)
    parameters = {
        # As many distinct rows as a bootstrap sample has.
        "subsample": 0.632,
        "colsample_bynode": max(1 / 3, 1 / math.sqrt(features)),
        "min_child_weight": max(2, rows / count / _MOST_LEAVES / 2),
    }
    shares = np.diff(np.linspace(0, trees, len(blocks) + 1).round().astype(int)).tolist()
    grown = []
    for index, share in enumerate(shares):
        if not (latest := Grown.saved(lesson.journal, index)):
            latest = grow_averaged(lesson, rotation, index, parameters, sum(shares[:index]), share, trees)
            latest.save(lesson.journal, index)
        grown.append(latest)
    return Fitted(
        as_trees(lesson, grown),
        lesson.rows_in(len(blocks), count),
        {"trees": trees, "blocks": count},
        total_gains(grown, features),
    )


def rotation_of(lesson: Lesson, blocks: list[Selection]) -> Rotation:
    link = Link.averaging(lesson.feed.recipe.outcome)
    return Rotation(lesson, link, Start(link.start(lesson.feed.recipe.outcome)), blocks)


def grow_averaged(
    lesson: Lesson,
    rotation: Rotation,
    block: int,
    parameters: dict[str, Any],
    first: int,
    trees: int,
    of: int,
) -> Grown:
    """Squared error on class indicators is the Gini index. One row's worth of the prior smooths each leaf."""
    recipe = lesson.feed.recipe
    classes = len(lesson.feed.target.classes)
    link, given = Link.averaging(recipe.outcome), user_parameters(lesson.settings)
    check_for_classes(given, classes)
    parameters = (
        {"max_depth": 16, "reg_lambda": 1.0 if classes else 0.0}
        | parameters
        | in_scaled_units(given, link.scale)
    )
    parameters |= {"objective": "reg:squarederror", "base_score": 0.5, "learning_rate": 1 / of}
    parameters |= {"num_target": classes, "multi_strategy": "multi_output_tree"} if classes > 2 else {}
    growth = Growth(
        by_feature(parameters, recipe.feature_columns), link, lesson.seed, first, trees, None, boosting=False
    )
    held = rotation.hold(block, [], validate=False)
    grown = together(rotation.growers, partial(grow, growth), *held, rotation.growers.threads)
    lesson.advance(trees)
    return grown


def as_trees(lesson: Lesson, grown: list[Grown]) -> Trees:
    link = Link.averaging(lesson.feed.recipe.outcome)
    return Trees([each.segment for each in grown], Start(link.start(lesson.feed.recipe.outcome)), link)


LEARNER = Learner(fit, complexity=70, validates=lambda settings: False)
