"""A single tree, grown on one block of rows. The validation rows choose the size of its leaves."""

import math
from functools import partial

import numpy as np

from tallwide.data.batch import Rows, Selection
from tallwide.learners.base import Encoder, FitContext, FitResult, Learner
from tallwide.learners.in_memory import loss_on
from tallwide.learners.kinds.forest import Forest, deep_trees
from tallwide.learners.stopping import best_of
from tallwide.learners.trees.predictor import Trees

_LEAF_COUNTS = (4, 12, 36, 108, 324, 972, 2916)


def fit(context: FitContext) -> FitResult:
    dataset = context.dataset
    forest = Forest(context)
    rows = context.rows_in(1)
    validation = context.spec.validation
    sizes = [context.model.params.get("min_child_weight", max(1, round(math.sqrt(rows) / 2)))]
    if validation:
        sizes = [round(rows / leaves) for leaves in _LEAF_COUNTS if rows / leaves >= 2] or [1]

    def loss(tree: Trees) -> float:
        assert validation
        shared = [dataset.share((context.encoder, tree))] * len(dataset.shards)
        return dataset.merged(dataset.each(partial(_loss, validation), shared, dataset.shards))

    grown = ((forest.grow(0, range(1), 1, min_child_weight=size), size) for size in sizes)
    tree, size = best_of((loss(forest.predictor([it[0]])) if validation else 0, it) for it in grown)
    chosen = {"params": {"min_child_weight": size}}
    return FitResult(
        forest.predictor([tree]), rows, {"least_leaf_rows": round(size)}, np.array(tree.gains), chosen
    )


def _loss(rows: Selection, shared: tuple[Encoder, Trees], shard: Rows) -> float:
    encoder, tree = shared
    return sum(loss_on(tree, examples) for examples in encoder.examples(shard, rows, training=False))


LEARNER = Learner(
    fit, 30, lambda it: "min_child_weight" not in it.params, averaged=False, defaults=deep_trees
)
