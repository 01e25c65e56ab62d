"""A single tree, grown on one block of rows. The validation rows choose the size of its leaves."""

import math
from functools import partial

from tallwide.data.batch import Rows, Selection
from tallwide.learners.base import Encoder, FitContext, FitResult, Learner
from tallwide.learners.kinds.forest import as_trees, grow_averaged, rotation_of
from tallwide.learners.trees.predictor import Trees
from tallwide.learners.trees.segments import total_gains
from tallwide.metrics.scores import row_losses

_LEAF_COUNTS = (4, 12, 36, 108, 324, 972, 2916)


def fit(context: FitContext) -> FitResult:
    dataset = context.dataset
    rows = context.rows.part(0, context.block_rows / context.encoder.recipe.outcome.rows)
    count, rotation = dataset.count(rows), rotation_of(context, [rows])
    sizes = [count / leaves for leaves in _LEAF_COUNTS if count / leaves >= 2] or [1.0]
    if not context.validation:
        sizes = [max(1.0, math.sqrt(count) / 2)]
    grown = [grow_averaged(context, rotation, 0, {"min_child_weight": size}, 0, 1, 1) for size in sizes]
    trees = [as_trees(context, [each]) for each in grown]
    best = 0
    if context.validation:
        shared = [dataset.share((context.encoder, trees))] * len(dataset.shards)
        losses = dataset.merged(dataset.each(partial(_losses, context.validation), shared, dataset.shards))
        best = min(range(len(trees)), key=lambda index: float(f"{losses[index]:.8g}"))
    gains = total_gains(grown[best : best + 1], len(context.encoder.recipe.feature_columns))
    size = context.settings.params.get("min_child_weight", sizes[best])
    return FitResult(
        trees[best], count, {"least_leaf_rows": round(size)}, gains, {"params": {"min_child_weight": size}}
    )


def _losses(rows: Selection, shared: tuple[Encoder, list[Trees]], shard: Rows) -> tuple[float, ...]:
    encoder, trees = shared
    totals = [0.0] * len(trees)
    for examples in encoder.examples(shard, rows, training=False):
        for index, tree in enumerate(trees):
            totals[index] += examples.weights @ row_losses(tree.predict(examples.features), examples.outcomes)
    return tuple(totals)


LEARNER = Learner(
    fit, complexity=30, validates=lambda it: "min_child_weight" not in it.params, averaged=False
)
