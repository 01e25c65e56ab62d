"""The fitted preprocessing: one saved value that builds the same features from any rows."""

from functools import cached_property
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from tallwide.data.batch import Columns
from tallwide.preprocess.arrays import Learned
from tallwide.preprocess.calendar import with_parts
from tallwide.preprocess.levels import Levels, folds_of
from tallwide.preprocess.numbers import Ordered, Scaled
from tallwide.preprocess.outcome import Outcome

Encoder = Annotated[Ordered | Scaled | Levels, Field(discriminator="step")]


class Recipe(Learned):
    encoders: list[Encoder]
    zones: dict[str, str | None]
    """The zone of each time column."""
    outcome: Outcome
    left_out: dict[str, str]

    @cached_property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(encoder.column for encoder in self.encoders))

    @cached_property
    def feature_columns(self) -> list[str]:
        """The column that each feature comes from."""
        return [encoder.column for encoder in self.encoders for _ in encoder.names]

    @cached_property
    def _slots(self) -> list[slice]:
        stops = np.cumsum([len(encoder.names) for encoder in self.encoders]).tolist()
        return [slice(start, stop) for start, stop in zip([0, *stops], stops, strict=False)]

    def encode(self, columns: Columns, rows: int, training_keys: np.ndarray | None = None) -> np.ndarray:
        """A float32 matrix with no nulls. Training rows must pass their keys, or they would see their own outcome."""
        columns = with_parts(columns, self.zones)
        folds = None if training_keys is None else folds_of(training_keys)
        features = np.empty((len(self.feature_columns), rows), np.float32)
        for encoder, slot in zip(self.encoders, self._slots, strict=True):
            encoder.write(columns, folds, features[slot])
        return features.T

    def for_scoring(self) -> "Recipe":
        """Without what only training needs."""
        return Recipe.model_validate(self.model_dump())

    def table(self) -> list[dict[str, Any]]:
        return [{"feature": encoder.label, "encoding": encoder.describe()} for encoder in self.encoders]
