"""What every learner is given, and what it gives back."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from tallwide.augment.noise import Noise
from tallwide.data.batch import NOT_TEST, Rows, Selection
from tallwide.data.calendar_columns import Calendar
from tallwide.data.dataset import Dataset
from tallwide.data.prepare import PreparedTable
from tallwide.data.target import Target
from tallwide.execution.checkpoints import Checkpoints
from tallwide.preprocess.cell_means import fold_keys
from tallwide.preprocess.learn import Predictors
from tallwide.preprocess.recipe import Recipe
from tallwide.settings.options import Options
from tallwide.settings.schema import ModelSettings, Settings
from tallwide.sizes import batch_rows, block_rows


@dataclass(frozen=True)
class FitSpec:
    """What to learn, from which rows, and how. It holds no data, so it can be sent anywhere."""

    target: Target
    offered: Predictors
    """`predictors` are those of them that the settings use."""
    settings: Settings
    rows: Selection = NOT_TEST
    validation: Selection | None = None
    """Decides when to stop, and is otherwise not learned from."""
    calendar: Calendar | None = None
    """With a time split, the columns that tell the time."""

    @classmethod
    def of(cls, prepared: PreparedTable, settings: Settings) -> "FitSpec":
        kinds = {name: prepared.roles.kinds[name] for name in prepared.roles.predictors}
        types = prepared.source.schema.types
        zones = {name: getattr(types[name], "tz", None) for name in kinds if kinds[name] == "time"}
        calendar = (
            prepared.facts.calendar if settings.split.time and not prepared.splitter.validate_by_row else None
        )
        return cls(prepared.target, Predictors(kinds, zones), settings, calendar=calendar)

    @cached_property
    def predictors(self) -> Predictors:
        train, offered = self.settings.train, self.offered
        if isinstance(train.predictors, list):
            # No list can name the permuted copies that pilots and studies add.
            offered = offered.only([*train.predictors, *(it for it in offered.names if "\0" in it)])
        return replace(offered, date_parts={**offered.date_parts, **(train.date_parts or {})})

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys([*self.predictors.names, *self.target.columns]))

    def updated(self, changes: Mapping[str, Any]) -> "FitSpec":
        return replace(self, settings=self.settings.updated(changes))

    def on(self, predictors: Iterable[str]) -> "FitSpec":
        return replace(self, offered=self.offered.only(predictors))

    def with_copies(self, sources: Mapping[str, str]) -> "FitSpec":
        return replace(
            self, offered=replace(self.offered, date_parts=self.predictors.date_parts).with_copies(sources)
        )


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
            outcomes, weights = (
                self.target.rates(batch.columns),
                self.target.rate_weights(batch.columns) / unit,
            )
            folds = fold_keys(batch) if training else None
            for version in self.noise.versions(batch) if training else [batch]:
                features = self.recipe.encode(version.columns, len(version), folds)
                yield Examples(features, outcomes, weights, version.keys)


@dataclass(frozen=True)
class FitContext:
    """What a learner is given: the spec, where its rows are, and the fitted preprocessing."""

    spec: FitSpec
    dataset: Dataset
    encoder: Encoder
    advance: Callable[[float], None]
    """Moves the progress bar on."""
    checkpoints: Checkpoints | None
    deadline: float
    """On this process's monotonic clock."""

    @property
    def model(self) -> ModelSettings:
        return self.spec.settings.model

    @property
    def recipe(self) -> Recipe:
        return self.encoder.recipe

    @property
    def seed(self) -> int:
        return self.spec.settings.seed

    @property
    def block_rows(self) -> int:
        shape = len(self.recipe.feature_columns), len(self.spec.target.classes)
        usual = block_rows(*shape, bool(self.model.gradient_sampling))
        return math.ceil((self.spec.settings.train.block_rows or usual) / (1 + self.encoder.noise.copies))

    @property
    def block_count(self) -> int:
        return math.ceil(self.recipe.outcome.rows / self.block_rows)

    def block(self, index: int) -> Selection:
        return self.spec.rows.part(index / self.block_count, (index + 1) / self.block_count)

    def rows_in(self, blocks: int) -> int:
        return self.dataset.count(self.spec.rows.part(0, blocks / self.block_count))

    def validation(self, most: int) -> list[Selection]:
        """As many of the validation rows as the learner has room for, if there are any."""
        return [self.dataset.sample(self.spec.validation, most)] if self.spec.validation else []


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
    """What the result says of the fit, such as its number of rounds."""
    gains: np.ndarray
    """How much each feature lowered the training loss."""
    chosen: dict[str, Any] = field(default_factory=dict)
    """The `model` settings that give this very fit again, with no validation rows."""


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
    defaults: Callable[[int, int, int], dict[str, Any]] = lambda rows, columns, classes: {}
    """The `model.params` that suit a table's size. Planning asks for them."""

    @property
    def for_trees(self) -> bool:
        return self.options is None

    def steps(self, listed: list[dict[str, Any]] | None) -> list[dict[str, Any]]:
        steps = [{"kind": kind} for kind in self.default_steps] if listed is None else listed
        return steps + [
            {"kind": kind} for kind in self.needed_steps if all(it["kind"] != kind for it in steps)
        ]
