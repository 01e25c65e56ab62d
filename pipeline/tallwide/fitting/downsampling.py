"""Sampling the commonest class down, where the others are rare."""

from dataclasses import dataclass, replace

import numpy as np

from tallwide.data.batch import Batch
from tallwide.data.prepare import PreparedTable
from tallwide.data.target import Target
from tallwide.hashing import uniform
from tallwide.settings.schema import Settings

_RATIO = 15
_LEAST_KEPT = 250_000


@dataclass(frozen=True)
class Thinning:
    target: Target
    commonest: int
    share: float

    @property
    def columns(self) -> list[str]:
        return [self.target.name]

    @property
    def odds(self) -> list[float]:
        return [1 / self.share if it == self.commonest else 1.0 for it in range(len(self.target.classes))]

    def keeps(self, batch: Batch) -> np.ndarray:
        return (self.target.outcomes(batch.columns) != self.commonest) | (
            uniform(batch.keys, "thin") < self.share
        )


def thinned(prepared: PreparedTable, settings: Settings) -> tuple[PreparedTable, list[float] | None]:
    """The rows to learn from, and the odds that undo the sampling."""
    counts, train, model = prepared.class_rows, settings.train, settings.model
    automatic = train.rows == "auto" and not (model.objective or model.params or model.rounds)
    if not counts or not (train.majority or automatic):
        return prepared, None
    most = max(counts)
    kept = (
        train.majority * (sum(counts) - most)
        if train.majority
        else max(_RATIO * (sum(counts) - most), _LEAST_KEPT)
    )
    if kept > most * (1 if train.majority else 0.6):
        return prepared, None
    thinning = Thinning(prepared.target, counts.index(most), kept / most)
    counts = [round(kept) if index == thinning.commonest else count for index, count in enumerate(counts)]
    return replace(prepared, dataset=prepared.dataset.where(thinning), class_rows=counts), thinning.odds
