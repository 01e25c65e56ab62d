"""A single tree, grown on one block of rows. The validation rows choose the size of its leaves."""

import math
from functools import partial

from tallwide.data.batch import Rows, Selection
from tallwide.learners.growing import total_gains
from tallwide.learners.kinds.forest import as_trees, grow_averaged, rotation_of
from tallwide.learners.lesson import Feed, Fitted, Learner, Lesson
from tallwide.learners.trees import Trees
from tallwide.metrics.scores import row_losses

_LEAF_COUNTS = (4, 12, 36, 108, 324, 972, 2916)


def fit(lesson: Lesson) -> Fitted:
    pool = lesson.pool
    rows = lesson.rows.part(0, lesson.block_rows / lesson.feed.recipe.outcome.rows)
    count, rotation = pool.count(rows), rotation_of(lesson, [rows])
    sizes = [count / leaves for leaves in _LEAF_COUNTS if count / leaves >= 2] or [1.0]
    if not lesson.validation:
        sizes = [max(1.0, math.sqrt(count) / 2)]
    grown = [grow_averaged(lesson, rotation, 0, {"min_child_weight": size}, 0, 1, 1) for size in sizes]
    trees = [as_trees(lesson, [each]) for each in grown]
    best = 0
    if lesson.validation:
        shared = [pool.share((lesson.feed, trees))] * len(pool.shards)
        losses = pool.merged(pool.each(partial(_losses, lesson.validation), shared, pool.shards))
        best = min(range(len(trees)), key=lambda index: float(f"{losses[index]:.8g}"))
    gains = total_gains(grown[best : best + 1], len(lesson.feed.recipe.feature_columns))
    size = lesson.settings.params.get("min_child_weight", sizes[best])
    return Fitted(
        trees[best], count, {"least_leaf_rows": round(size)}, gains, {"params": {"min_child_weight": size}}
    )


def _losses(rows: Selection, shared: tuple[Feed, list[Trees]], shard: Rows) -> tuple[float, ...]:
    feed, trees = shared
    totals = [0.0] * len(trees)
    for examples in feed.examples(shard, rows, training=False):
        for index, tree in enumerate(trees):
            totals[index] += examples.weights @ row_losses(tree.predict(examples.features), examples.outcomes)
    return tuple(totals)


LEARNER = Learner(
    fit, complexity=30, validates=lambda it: "min_child_weight" not in it.params, averaged=False
)
