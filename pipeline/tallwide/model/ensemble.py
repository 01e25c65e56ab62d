"""Everything that scoring needs: the target, and one or more members whose predictions are averaged."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tallwide.data.batch import Batch, Columns
from tallwide.data.schema import Kind
from tallwide.data.target import Target
from tallwide.hashing import choice
from tallwide.learners.lesson import Predictor
from tallwide.metrics.estimate import BUCKETS
from tallwide.metrics.scores import Scores
from tallwide.preprocess.levels import Levels
from tallwide.preprocess.recipe import Recipe


@dataclass(frozen=True)
class Member:
    recipe: Recipe
    predictor: Predictor


@dataclass(frozen=True)
class Ensemble:
    target: Target
    members: list[Member]
    kinds: dict[str, Kind]
    """How each predictor is used."""
    stored_kinds: dict[str, Kind]
    """What each predictor held in the training data."""

    @cached_property
    def predictors(self) -> list[str]:
        used = {column for member in self.members for column in member.recipe.columns}
        return [name for name in self.kinds if name in used]

    @cached_property
    def constant(self) -> np.ndarray:
        return np.mean([member.recipe.outcome.constant for member in self.members], axis=0)

    def predict(self, columns: Columns, rows: int) -> np.ndarray:
        """A column of predictions, or one of probabilities for each class."""
        each = (member.predictor.predict(member.recipe.encode(columns, rows)) for member in self.members)
        return np.add.reduce(list(each)) / len(self.members)

    def unseen_levels(self, columns: Columns) -> dict[str, int]:
        """For each category column, the rows whose level no member has seen."""
        unseen: dict[str, np.ndarray] = {}
        for member in self.members:
            for encoder in member.recipe.encoders:
                if isinstance(encoder, Levels):
                    unseen[encoder.column] = encoder.unseen(columns) & unseen.get(encoder.column, True)
        return {name: int(rows.sum()) for name, rows in unseen.items() if rows.any()}

    def score(self, batch: Batch, ranked: bool = True) -> Scores:
        return self.scores_of(self.predict(batch.columns, len(batch)), batch, ranked)

    def scores_of(self, predictions: np.ndarray, batch: Batch, ranked: bool = False) -> Scores:
        buckets = choice(batch.places.view(np.uint64), BUCKETS, "bucket")
        outcomes, weights = self.target.outcomes(batch.columns), self.target.weights(batch.columns)
        return Scores.of(predictions, self.constant, outcomes, weights, buckets, ranked)
