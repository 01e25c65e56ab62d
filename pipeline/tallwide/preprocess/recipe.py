"""The fitted preprocessing: one saved value that builds the same features from any rows."""

from collections import defaultdict
from functools import cached_property
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from tallwide.data.batch import Columns
from tallwide.preprocess.arrays import Learned
from tallwide.preprocess.calendar import with_parts
from tallwide.preprocess.levels import Levels, folds_of
from tallwide.preprocess.numbers import LARGEST, Ordered, Scaled
from tallwide.preprocess.outcome import Outcome
from tallwide.preprocess.step import SavedStep, apply_steps

ColumnEncoder = Annotated[Ordered | Scaled | Levels, Field(discriminator="step")]


class Recipe(Learned):
    steps: list[SavedStep] = []
    encoders: list[ColumnEncoder]
    zones: dict[str, str | None]
    """The zone of each time column."""
    outcome: Outcome
    left_out: dict[str, str]

    @cached_property
    def columns(self) -> list[str]:
        """The table's columns that it needs."""
        needed = dict.fromkeys(encoder.column for encoder in self.encoders)
        for step in reversed(self.steps):
            if step.outputs:
                needed = {name: None for name in needed if name not in step.outputs} | dict.fromkeys(
                    step.inputs
                )
        return list(needed)

    def by_column(self, amounts: np.ndarray) -> dict[str, float]:
        """Shares each feature's amount among the table's columns that it was made from."""
        totals: defaultdict[str, float] = defaultdict(float)
        for name, amount in zip(self.feature_columns, amounts.tolist(), strict=True):
            totals[name] += amount
        for step in reversed(self.steps):
            for output, amount in [(name, totals.pop(name, 0.0)) for name in step.outputs]:
                for source in (sources := step.sources(output)):
                    totals[source] += amount / len(sources)
        return {name: totals[name] for name in self.columns}

    def unseen(self, columns: Columns) -> dict[str, np.ndarray]:
        """For each category column, the rows whose level training never saw."""
        found = {it.column: it.unseen(columns) for it in self.encoders if isinstance(it, Levels)}
        return found | {name: rows for step in self.steps for name, rows in step.unseen(columns).items()}

    @cached_property
    def feature_columns(self) -> list[str]:
        """The column that each feature comes from."""
        return [encoder.column for encoder in self.encoders for _ in encoder.names]

    @property
    def cuts(self) -> list[np.ndarray]:
        """For trees, in training: the edges of each feature's bins."""
        return [each for encoder in self.encoders for each in getattr(encoder, "cuts", [])]

    @cached_property
    def _slots(self) -> list[slice]:
        stops = np.cumsum([len(encoder.names) for encoder in self.encoders]).tolist()
        return [slice(start, stop) for start, stop in zip([0, *stops], stops, strict=False)]

    @cached_property
    def _fills(self) -> np.ndarray:
        """What a null becomes in each feature."""
        fills = (it.fills if isinstance(it, Ordered) else [0] * len(it.names) for it in self.encoders)
        return np.array([fill for each in fills for fill in each], np.float32)[:, None]

    def encode(self, columns: Columns, rows: int, training_keys: np.ndarray | None = None) -> np.ndarray:
        """A float32 matrix with no nulls. Training rows pass their keys, to hide their own outcome."""
        columns = with_parts(apply_steps(self.steps, columns), self.zones)
        folds = None if training_keys is None else folds_of(training_keys)
        features = np.empty((len(self.feature_columns), rows), np.float32)
        with np.errstate(over="ignore", invalid="ignore"):
            for encoder, slot in zip(self.encoders, self._slots, strict=True):
                encoder.write(columns, folds, features[slot])
        features.clip(-LARGEST, LARGEST, out=features)
        np.copyto(features, self._fills, where=np.isnan(features))
        return features.T

    def for_scoring(self) -> "Recipe":
        """Without what only training needs."""
        return Recipe.model_validate(self.model_dump())

    def table(self) -> list[dict[str, Any]]:
        named = (encoder.label.replace("\0", " ").strip() for encoder in self.encoders)
        return [
            {"feature": name, "encoding": it.describe()}
            for name, it in zip(named, self.encoders, strict=True)
        ]

    def step_table(self) -> list[dict[str, Any]]:
        return [{"step": it.kind, "columns": len(it.inputs), "learned": it.summary} for it in self.steps]
