"""The fitted preprocessing: one saved value that builds the same features from any rows."""

from collections import defaultdict
from functools import cached_property
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from tallwide.data.batch import Columns
from tallwide.preprocess.arrays import Array, Learned
from tallwide.preprocess.calendar import with_parts
from tallwide.preprocess.crosses import Cross, cell_hashes
from tallwide.preprocess.levels import Levels
from tallwide.preprocess.numbers import LARGEST, Ordered, Scaled
from tallwide.preprocess.outcome import Outcome
from tallwide.preprocess.step import SavedStep, apply_steps
from tallwide.tracing import stack

ColumnEncoder = Annotated[Ordered | Scaled | Levels, Field(discriminator="step")]


class Recipe(Learned):
    steps: list[SavedStep] = []
    encoders: list[ColumnEncoder]
    crosses: list[Cross] = []
    """Their features follow the encoders'."""
    zones: dict[str, str | None]
    """The zone of each time column."""
    outcome: Outcome
    left_out: dict[str, str]
    typical: Array | None = None
    """The features of an average training row, against which some learners are explained."""

    @cached_property
    def columns(self) -> list[str]:
        """The table's columns that it needs."""
        needed = dict.fromkeys(encoder.column for encoder in self.encoders)
        needed |= dict.fromkeys(it.column for cross in self.crosses for it in cross.factors)
        for step in reversed(self.steps):
            if step.outputs:
                needed = {name: None for name in needed if name not in step.outputs} | dict.fromkeys(
                    step.inputs
                )
        return list(needed)

    def by_column(self, amounts: np.ndarray) -> dict[str, float]:
        """Shares each feature's amount among the table's columns that it was made from."""
        return {
            name: float(it)
            for name, it in self._by_column([sum(amounts[it].tolist()) for it in self.slots]).items()
        }

    def column_shares(self, names: list[str]) -> Any:
        """The same as a sparse matrix, with a row for each feature and a column for each name."""
        from scipy import sparse

        at = np.arange(size := len(self.feature_columns))
        features = [
            sparse.csr_array(((at >= it.start) & (at < it.stop))[None].astype(float)) for it in self.slots
        ]
        found, nothing = self._by_column(features), sparse.csr_array((1, size))
        return sparse.vstack([nothing[:0], *(nothing + found.get(it, 0) for it in names)]).T

    def _by_column(self, amounts: list[Any]) -> dict[str, Any]:
        """From an amount for each encoder and cross."""
        totals: defaultdict[str, Any] = defaultdict(int)
        made_from = [[it.column] for it in self.encoders]
        made_from += [[it.column for it in cross.factors] for cross in self.crosses]
        for names, amount in zip(made_from, amounts, strict=True):
            for name in names:
                totals[name] = totals[name] + amount / len(names)
        for step in reversed(self.steps):
            for output, amount in [(name, totals.pop(name, 0)) for name in step.outputs]:
                for source in (sources := step.sources(output)):
                    totals[source] = totals[source] + amount / len(sources)
        return {name: totals[name] for name in self.columns}

    def unseen(self, columns: Columns) -> dict[str, np.ndarray]:
        """For each category column, the rows whose level training never saw."""
        found = {it.column: it.unseen(columns) for it in self.encoders if isinstance(it, Levels)}
        return found | {name: rows for step in self.steps for name, rows in step.unseen(columns).items()}

    @cached_property
    def feature_columns(self) -> list[str]:
        """The column or the cross that each feature comes from."""
        crossed = [cross.label for cross in self.crosses for _ in range(cross.width)]
        return [encoder.column for encoder in self.encoders for _ in encoder.names] + crossed

    @property
    def cuts(self) -> list[np.ndarray]:
        """For trees, in training: the edges of each feature's bins."""
        return [each for it in (*self.encoders, *self.crosses) for each in getattr(it, "cuts", [])]

    @cached_property
    def slots(self) -> list[slice]:
        stops = np.cumsum(
            [len(it.names) for it in self.encoders] + [it.width for it in self.crosses]
        ).tolist()
        return [slice(start, stop) for start, stop in zip([0, *stops], stops, strict=False)]

    @cached_property
    def _fills(self) -> np.ndarray:
        """What a null becomes in each feature."""
        fills = (it.fills if isinstance(it, Ordered) else [0] * len(it.names) for it in self.encoders)
        crossed = [0] * sum(it.width for it in self.crosses)
        return np.array([*(fill for each in fills for fill in each), *crossed], np.float32)[:, None]

    def encode(self, columns: Columns, rows: int, training_keys: np.ndarray | None = None) -> np.ndarray:
        """A float32 matrix with no nulls. Training rows pass their keys, to hide their own outcome."""
        columns = with_parts(apply_steps(self.steps, columns), self.zones)
        hashes = cell_hashes([it.factors for it in self.crosses], columns)
        with np.errstate(over="ignore", invalid="ignore"):
            parts = [it for encoder in self.encoders for it in encoder.values(columns, training_keys)]
            parts += [it.values(cells, training_keys) for it, cells in zip(self.crosses, hashes, strict=True)]
            features = stack(parts, rows, np.float32)
        features.clip(-LARGEST, LARGEST, out=features)
        np.copyto(features, self._fills, where=np.isnan(features))
        return features.T

    def with_crosses(self, crosses: list[Cross]) -> "Recipe":
        """A new value, since a copy would keep the cached lists of features."""
        return Recipe(**{name: getattr(self, name) for name in Recipe.model_fields} | {"crosses": crosses})

    def for_scoring(self) -> "Recipe":
        """Without what only training needs."""
        return Recipe.model_validate(self.model_dump())

    def table(self) -> list[dict[str, Any]]:
        parts: list[Any] = [*self.encoders, *self.crosses]
        return [{"feature": it.label.replace("\0", " ").strip(), "encoding": it.describe()} for it in parts]

    def step_table(self) -> list[dict[str, Any]]:
        return [{"step": it.kind, "columns": len(it.inputs), "learned": it.summary} for it in self.steps]
