"""Choosing rows by the value of a column."""

from dataclasses import dataclass

import numpy as np

from tallwide.data.batch import Batch
from tallwide.data.target import Target
from tallwide.data.values import is_null, value_hashes


@dataclass(frozen=True)
class HasLevel:
    column: str
    level: int
    """Its hash."""

    @property
    def columns(self) -> list[str]:
        return [self.column]

    def keeps(self, batch: Batch) -> np.ndarray:
        return value_hashes(batch[self.column]) == np.uint64(self.level)


@dataclass(frozen=True)
class HasClass:
    """Drops rows of a class that the model lacks."""

    target: Target

    @property
    def columns(self) -> list[str]:
        return [self.target.name]

    def keeps(self, batch: Batch) -> np.ndarray:
        if self.target.task == "regression":
            return np.ones(len(batch), bool)
        return (self.target.outcomes(batch.columns) >= 0) | is_null(batch[self.target.name])
