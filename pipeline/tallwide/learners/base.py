"""What every learner is given, and what it gives back."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from tallwide.augment.noise import Noise
from tallwide.data.batch import Rows, Selection
from tallwide.data.dataset import Dataset
from tallwide.data.target import Target
from tallwide.execution.checkpoints import Checkpoints
from tallwide.preprocess.levels import fold_keys
from tallwide.preprocess.recipe import Recipe
from tallwide.settings.options import Options
from tallwide.settings.schema import ModelSettings
from tallwide.sizes import batch_rows


@dataclass(frozen=True)
class Examples:
    features: np.ndarray
    outcomes: np.ndarray
    weights: np.ndarray
    keys: np.ndarray


@dataclass(frozen=True)
class Encoder:
    """Turns a worker's rows into examples."""

    recipe: Recipe
    target: Target
    noise: Noise

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys([*self.recipe.columns, *self.target.columns]))

    def all_examples(self, shard: Rows, rows: Selection, training: bool) -> Examples:
        pieces = [vars(each).values() for each in self.examples(shard, rows, training)]
        return Examples(*map(np.concatenate, zip(*pieces, strict=True)))

    def examples(self, shard: Rows, rows: Selection, training: bool) -> Iterator[Examples]:
        # A row and its copies together weigh as much as the row alone did.
        unit = self.recipe.outcome.mean_weight * (1 + self.noise.copies * training)
        size = batch_rows(len(self.recipe.feature_columns) // 2, len(self.target.classes))
        for batch in (it for whole in shard.batches(rows, self.columns) for it in whole.slices(size)):
            outcomes, weights = self.target.outcomes(batch.columns), self.target.weights(batch.columns) / unit
            folds = fold_keys(batch) if training else None
            for version in self.noise.versions(batch) if training else [batch]:
                features = self.recipe.encode(version.columns, len(version), folds)
                yield Examples(features, outcomes, weights, version.keys)


@dataclass(frozen=True)
class FitContext:
    dataset: Dataset
    encoder: Encoder
    rows: Selection
    validation: Selection | None
    settings: ModelSettings
    seed: int
    block_rows: int
    use_every_row: bool
    advance: Callable[[float], None]
    checkpoints: Checkpoints | None
    """Where steps are checkpointed."""
    deadline: float
    """On this process's monotonic clock."""
    most_rounds: int | None
    sharp: bool

    def blocks(self, most: int) -> tuple[list[Selection], int]:
        """The first blocks, each of no more than `block_rows`, and how many there are in all."""
        count = math.ceil(self.encoder.recipe.outcome.rows / self.block_rows)
        return [self.rows.part(it / count, (it + 1) / count) for it in range(min(count, most))], count

    def rows_in(self, blocks: int, of: int) -> int:
        return (
            self.dataset.count(self.rows.part(0, blocks / of))
            if blocks < of
            else self.encoder.recipe.outcome.rows
        )


class Predictor(Protocol):
    def predict(self, features: np.ndarray) -> np.ndarray:
        """A column of predictions, or one of probabilities for each class."""

    def saved(self) -> tuple[dict[str, Any], list[bytes]]:
        """A JSON description and binary parts, which `restore` takes back."""


@dataclass(frozen=True)
class FitResult:
    predictor: Predictor
    rows_used: int
    details: dict[str, Any]
    """What the learner chose, such as the number of rounds."""
    gains: np.ndarray
    """How much each feature lowered the training loss."""
    settled: dict[str, Any] = field(default_factory=dict)
    """The model settings that repeat those choices without validation rows."""


@dataclass(frozen=True)
class Learner:
    fit: Callable[[FitContext], FitResult]
    complexity: int
    """Its rank when the simplest model is wanted."""
    validates: Callable[[ModelSettings], bool]
    """Whether these settings leave anything for validation rows to choose."""
    options: type[Options] | None = None
    """What `model.params` may hold. Trees have none of their own: theirs are XGBoost's."""
    default_steps: tuple[str, ...] = ()
    """For a job that lists none."""
    needed_steps: tuple[str, ...] = ()
    """Added after a job's own, unless it lists them."""
    averaged: bool = True
    """Whether an average of several is still this kind of model."""

    @property
    def for_trees(self) -> bool:
        return self.options is None

    def steps(self, listed: list[dict[str, Any]] | None) -> list[dict[str, Any]]:
        steps = [{"kind": kind} for kind in self.default_steps] if listed is None else listed
        return steps + [
            {"kind": kind} for kind in self.needed_steps if all(it["kind"] != kind for it in steps)
        ]
