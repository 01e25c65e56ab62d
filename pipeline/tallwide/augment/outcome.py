"""Noise on the outcome."""

from dataclasses import dataclass

import numpy as np

from tallwide.data.batch import Batch
from tallwide.data.target import Target
from tallwide.hashing import choice, gaussian, uniform


@dataclass(frozen=True)
class OutcomeNoise:
    """Gaussian noise of this standard deviation, or this share of labels flipped to another class."""

    target: Target
    level: float

    @property
    def columns(self) -> list[str]:
        return [self.target.name]

    def applied(self, batch: Batch) -> Batch:
        outcomes, classes = self.target.outcomes(batch.columns), len(self.target.classes)
        if not classes:
            return batch.with_columns(
                {self.target.name: outcomes + self.level * gaussian(batch.keys, "outcome")}
            )
        others = (outcomes + 1 + choice(batch.keys, classes - 1, "other class")) % classes
        flipped = np.where(uniform(batch.keys, "flip") < self.level, others, outcomes)
        return batch.with_columns({self.target.name: self.target.class_values[flipped]})
