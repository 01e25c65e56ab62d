"""The quick model whose errors crosses are chosen by, and learn from."""

from dataclasses import dataclass, replace

import numpy as np

from tallwide.augment.noise import Noise
from tallwide.data.batch import Batch, Selection
from tallwide.data.dataset import Dataset
from tallwide.learners.base import Encoder
from tallwide.learners.links import Link
from tallwide.learners.trees.matrix import BlockForm, encode_block, hold_block
from tallwide.learners.trees.predictor import BaseMargin, Trees
from tallwide.learners.trees.segments import Grower
from tallwide.preprocess.cell_means import fold_keys
from tallwide.preprocess.outcome import OutcomePlan
from tallwide.preprocess.recipe import Recipe

_MOST_ROWS, _MOST_LABELS, _MOST_CELLS = 100_000, 300_000, 4_000_000
_ROUNDS, _LEAST_ROUNDS, _MOST_TREES = 24, 8, 72
_TREES = {"learning_rate": 0.35, "max_depth": 6, "base_score": 0.5, "verbosity": 0}


@dataclass(frozen=True)
class Baseline:
    recipe: Recipe
    trees: Trees
    outcome: OutcomePlan
    gains: dict[str, float]

    @classmethod
    def rows_for(cls, encoder: Encoder, rows: Selection, dataset: Dataset) -> Selection:
        outputs, features = max(len(encoder.target.classes), 1), len(encoder.recipe.feature_columns)
        return dataset.sample(
            rows, max(min(_MOST_ROWS, _MOST_LABELS // outputs, _MOST_CELLS // features), 2_000)
        )

    @classmethod
    def of(cls, encoder: Encoder, rows: Selection, threads: int, batch: Batch) -> "Baseline":
        recipe, encoder = encoder.recipe, replace(encoder, noise=Noise())
        link = Link.minimising(recipe.outcome, encoder.target.power)
        base = BaseMargin(link.start(recipe.outcome))
        pieces = encode_block(rows, True, base, encoder, batch)
        block, outputs = hold_block(BlockForm(True), link, base, encoder, pieces, threads), len(base.constant)
        many = {"objective": "multi:softprob", "num_class": outputs, "max_delta_step": 2.0}
        leaves = dict.fromkeys(("reg_lambda", "min_child_weight"), 1 if outputs > 1 else 10)
        leaves |= {"max_delta_step": 2} if link.kind == "log" else {}
        rounds = range(min(_ROUNDS, max(_MOST_TREES // outputs, _LEAST_ROUNDS)))
        grower, cut = Grower(_TREES | leaves | (many if outputs > 1 else {}), link, 0), 2 * len(rounds) // 3
        segments = [grower.grow(it, block, None, threads) for it in (rounds[:cut], rounds[cut:])]
        gains = recipe.by_column(np.sum([it.gains for it in segments], axis=0))
        outcome = OutcomePlan.of(encoder.target, batch.take(rows.positions(batch.keys, batch.coordinates)))
        return cls(recipe, Trees([it.trees for it in segments], base, link), outcome, gains)

    def expected(self, batch: Batch, learned: bool) -> np.ndarray:
        """Its predictions, as the outcome's signals."""
        features = self.recipe.encode(batch.columns, len(batch), fold_keys(batch) if learned else None)
        return self.outcome.expected_signals(self.trees.predict(features))

    def progress(self, batch: Batch) -> float:
        """The share of the squared error on unseen rows that its last third of trees took away."""
        younger = replace(self, trees=replace(self.trees, segments=self.trees.segments[:1]))
        errors = (self.outcome.signals(batch) - it.expected(batch, learned=False) for it in (younger, self))
        before, after = (float((it**2 * self.outcome.weights(batch)).sum()) for it in errors)
        return 1 - after / before if before else 0.0
