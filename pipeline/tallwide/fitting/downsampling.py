"""`train.majority`: sampling the commonest class down."""

from dataclasses import dataclass

import numpy as np

from tallwide.data.batch import Batch
from tallwide.data.dataset import Dataset
from tallwide.data.target import Target
from tallwide.hashing import uniform
from tallwide.learners.base import FitSpec


@dataclass(frozen=True)
class _Downsampling:
    target: Target
    commonest: int
    share: float

    @property
    def columns(self) -> list[str]:
        return [self.target.name]

    def keeps(self, batch: Batch) -> np.ndarray:
        others = self.target.outcomes(batch.columns) != self.commonest
        return others | (uniform(batch.keys, "thin") < self.share)


def downsampled(spec: FitSpec, dataset: Dataset) -> tuple[Dataset, list[float] | None]:
    """The rows to learn from, and the odds that undo the sampling."""
    ratio = spec.settings.train.majority
    counts = dataset.class_rows(spec.target, spec.rows) if ratio else []
    if not (ratio and counts and 0 < (share := ratio * (sum(counts) / max(counts) - 1)) < 1):
        return dataset, None
    commonest = counts.index(max(counts))
    odds = [1 / share if it == commonest else 1.0 for it in range(len(counts))]
    key = (spec.target.name, commonest, share)
    return dataset.once(key, lambda: dataset.where(_Downsampling(spec.target, commonest, share))), odds
