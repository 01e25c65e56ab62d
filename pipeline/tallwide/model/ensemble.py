"""Everything that scoring needs: the target, and one or more members whose predictions are averaged."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial, reduce
from typing import Any

import numpy as np

from tallwide.data.batch import Batch, Columns, Selection
from tallwide.data.dataset import Dataset
from tallwide.data.schema import Kind
from tallwide.data.target import Target
from tallwide.hashing import choice
from tallwide.learners.base import Predictor
from tallwide.metrics.estimate import BUCKETS
from tallwide.metrics.own import own_losses
from tallwide.metrics.scores import Scores
from tallwide.model.provenance import Provenance
from tallwide.preprocess.recipe import Recipe
from tallwide.settings.losses import AREAS
from tallwide.sizes import batch_rows
from tallwide.summaries import merge_all
from tallwide.trust.domain import Domain
from tallwide.trust.intervals import Intervals

_TEST_SPANS, _TRAINING_SPANS = 8, 64


@dataclass(frozen=True)
class Member:
    recipe: Recipe
    predictor: Predictor
    odds: list[float] | None = None
    """If a class was sampled down, the factor that restores each class's probability."""
    weight: float = 1.0

    def predict(self, columns: Columns, rows: int) -> np.ndarray:
        return self.restored(self.predictor.predict(self.recipe.encode(columns, rows)))

    @property
    def constant(self) -> np.ndarray:
        return self.restored(self.recipe.outcome.best_constant)

    def restored(self, probabilities: np.ndarray) -> np.ndarray:
        if self.odds is None:
            return probabilities
        scaled = probabilities * self.odds
        return scaled / scaled.sum(axis=-1, keepdims=True)


@dataclass(frozen=True)
class Ensemble:
    target: Target
    members: list[Member]
    kinds: dict[str, Kind]
    """How each predictor is used."""
    stored_kinds: dict[str, Kind]
    """What each predictor held in the training data."""
    domain: Domain | None = None
    intervals: Intervals | None = None
    parts: dict[str, "Ensemble"] = field(default_factory=dict)
    """Other models that it carries, by name."""
    uplift: dict[str, dict[str, float]] = field(default_factory=dict)
    """For each arm, the weight that its uplift gives to each part's mean outcome. This model is part `""`."""
    trial: dict[str, Any] = field(default_factory=dict)
    """For uplift: the `treatment` column, its `control`, a response's `value` and the arms' `costs`."""
    provenance: Provenance = field(default_factory=Provenance)

    @classmethod
    def averaging(cls, models: Sequence["Ensemble"]) -> "Ensemble":
        kinds = {name: kind for model in models for name, kind in model.kinds.items()}
        members = [member for model in models for member in model.members]
        return replace(models[0], members=members, kinds=kinds, stored_kinds=kinds)

    @property
    def all_members(self) -> list[Member]:
        """With those of its parts."""
        return [it for part in (self, *self.parts.values()) for it in part.members]

    @cached_property
    def predictors(self) -> list[str]:
        used = {column for member in self.members for column in member.recipe.columns}
        used.update(*(part.predictors for part in self.parts.values()))
        return [name for name in self.kinds if name in used]

    @property
    def columns(self) -> list[str]:
        """What scoring labelled rows needs."""
        return list(dict.fromkeys([*self.predictors, *self.target.columns]))

    @cached_property
    def _categories(self) -> set[str]:
        return {name for name in self.predictors if self.kinds[name] == "text"}

    @cached_property
    def zones(self) -> dict[str, str | None]:
        """Of each time column in training."""
        recipes = [it.recipe for it in self.all_members]
        found = [it.zones for it in recipes] + [step.known_zones() for it in recipes for step in it.steps]
        return {name: zone for each in found for name, zone in each.items()}

    @cached_property
    def constant(self) -> np.ndarray:
        return np.mean([member.constant for member in self.members], axis=0)

    @cached_property
    def batch_rows(self) -> int:
        """How many rows to score at once."""
        features = max(len(member.recipe.feature_columns) for member in self.members)
        return batch_rows(max(features // 2, len(self.predictors)), len(self.target.classes))

    def predict(self, columns: Columns, rows: int) -> np.ndarray:
        """A column of predictions, or one of probabilities for each class."""
        return self.target.exposed(self.rates(columns, rows), columns)

    def rates(self, columns: Columns, rows: int) -> np.ndarray:
        """The same for one unit of any exposure."""
        total = reduce(np.add, (it.weight * it.predict(columns, rows) for it in self.members))
        return total / sum(member.weight for member in self.members)

    def unseen(self, columns: Columns) -> dict[str, np.ndarray]:
        """For each category column, the rows whose level no member has seen."""
        unseen: dict[str, np.ndarray] = {}
        for member in self.all_members:
            for name, rows in member.recipe.unseen(columns).items():
                unseen[name] = rows & unseen.get(name, True)
            if self._categories <= unseen.keys() and not any(rows.any() for rows in unseen.values()):
                break
        return unseen

    def score(self, batch: Batch, ranked: bool = True) -> Scores:
        parts = batch.slices(self.batch_rows)
        return merge_all(self.scores_of(self.predict(it.columns, len(it)), it, ranked) for it in parts)

    def score_rows(self, dataset: Dataset, rows: Selection) -> Scores:
        return dataset.summarise(partial(self.score, ranked=False), rows, self.columns)

    def scores_of(self, predictions: np.ndarray, batch: Batch, ranked: bool = False) -> Scores:
        return scores_of(self.target, self.constant, predictions, batch, ranked)


def buckets_of(batch: Batch, target: Target) -> np.ndarray:
    """Rows whose errors may go together share a bucket: those of one group, or of one long span of time."""
    coordinates = batch.coordinates
    if not target.serial:
        return choice(coordinates.view(np.uint64), BUCKETS, "bucket")
    spans = np.where(
        coordinates < 0, (coordinates + 1) * _TEST_SPANS, _TEST_SPANS + coordinates * _TRAINING_SPANS
    )
    return spans.astype(np.intp)


def scores_of(
    target: Target, constant: np.ndarray, predictions: np.ndarray, batch: Batch, ranked: bool = False
) -> Scores:
    columns = batch.columns
    guesses = target.choices(predictions, columns) if target.labels else None
    constant, own = target.exposed(constant, columns), None
    if metric := target.metric:
        own = {metric: None if metric in AREAS else own_losses(target, predictions, constant, columns)}
    outcomes, weights = target.outcomes(columns), target.weights(columns)
    return Scores.of(
        predictions, constant, outcomes, weights, buckets_of(batch, target), ranked, guesses, own
    )
