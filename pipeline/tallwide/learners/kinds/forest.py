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
from tallwide.learners.matrix import hold_block
from tallwide.learners.parameters import by_feature, user_parameters
from tallwide.learners.trees import Start, Trees

_TREES = 100
_MOST_LEAVES = 1_500


def fit(lesson: Lesson) -> Fitted:
    recipe, trees = lesson.feed.recipe, lesson.settings.rounds or _TREES
    rows, features = recipe.outcome.rows, len(recipe.feature_columns)
    count = min(math.ceil(rows / lesson.block_rows), trees)
    parameters = {
        # As many distinct rows as a bootstrap sample has.
        "subsample": 0.632,
        "colsample_bynode": max(1 / 3, 1 / math.sqrt(features)),
        "min_child_weight": max(2, rows / count / _MOST_LEAVES / 2),
    }
    shares = np.diff(np.linspace(0, trees, count + 1).round().astype(int)).tolist()
    grown = []
    for index, share in enumerate(shares):
        if not (latest := Grown.saved(lesson.journal, index)):
            rows_held = lesson.rows.part(index / count, (index + 1) / count)
            latest = grow_averaged(
                lesson, hold(lesson, rows_held), parameters, sum(shares[:index]), share, trees
            )
            latest.save(lesson.journal, index)
        grown.append(latest)
    return Fitted(
        as_trees(lesson, grown), rows, {"trees": trees, "blocks": count}, total_gains(grown, features)
    )


def hold(lesson: Lesson, rows: Selection) -> list[Any]:
    pool, link = lesson.pool, Link.averaging(lesson.feed.recipe.outcome)
    start = Start(link.start(lesson.feed.recipe.outcome))
    feed = [pool.share(lesson.feed)] * len(pool.shards)
    block = pool.each(partial(hold_block, rows, True, link, start), feed, pool.shards, pool.threads)
    pool.wait(block)
    return block


def grow_averaged(
    lesson: Lesson, block: list[Any], parameters: dict[str, Any], first: int, trees: int, of: int
) -> Grown:
    """Squared error on class indicators is the Gini index. One row's worth of the prior smooths each leaf."""
    recipe = lesson.feed.recipe
    classes = len(lesson.feed.target.classes)
    parameters = (
        {"max_depth": 16, "reg_lambda": 1.0 if classes else 0.0}
        | parameters
        | user_parameters(lesson.settings)
    )
    parameters |= {"objective": "reg:squarederror", "base_score": 0.5, "learning_rate": 1 / of}
    parameters |= {"num_target": classes, "multi_strategy": "multi_output_tree"} if classes > 2 else {}
    link = Link.averaging(recipe.outcome)
    growth = Growth(
        by_feature(parameters, recipe.feature_columns), link, lesson.seed, first, trees, None, boosting=False
    )
    grown = together(lesson.pool, partial(grow, growth), block, [None] * len(block), lesson.pool.threads)
    lesson.advance(trees)
    return grown


def as_trees(lesson: Lesson, grown: list[Grown]) -> Trees:
    link = Link.averaging(lesson.feed.recipe.outcome)
    return Trees([each.segment for each in grown], Start(link.start(lesson.feed.recipe.outcome)), link)


LEARNER = Learner(fit, complexity=70, validates=lambda settings: False)
