"""How well a regression puts rows in order: lift by tenths of the prediction, and the Gini index."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tallwide.metrics.estimate import BUCKETS, Estimate, bounded, jackknife

_BINS, _GROUPS = 512, 10


@dataclass(frozen=True)
class Ordering:
    sums: np.ndarray
    """By quantity, bin and bucket. In bins of the prediction: the weight, the outcome and the prediction. In
    bins of the outcome: the first two again."""

    @classmethod
    def of(
        cls,
        predictions: np.ndarray,
        outcomes: np.ndarray,
        weights: np.ndarray,
        buckets: np.ndarray,
        centre: float,
        scale: float,
    ) -> "Ordering":
        """Bins are finest around `centre`."""
        sums = []
        for by, amounts in ((predictions, (1, outcomes, predictions)), (outcomes, (1, outcomes))):
            bins = (_BINS / 2 + _BINS / 20 * np.arcsinh(100 * (by - centre) / scale)).clip(0, _BINS - 1)
            cells = bins.astype(np.intp) * BUCKETS + buckets
            sums += [np.bincount(cells, weights * it, _BINS * BUCKETS) for it in amounts]
        return cls(np.reshape(sums, (5, _BINS, BUCKETS)))

    def gini(self) -> Estimate:
        """Normalised: 1 for the outcomes' own order, and 0 for a random one."""

        def statistic(flat: np.ndarray) -> np.ndarray:
            weights, outcomes, _, best_weights, best = np.split(flat[1:], 5)
            return _concentration(weights, outcomes) / _concentration(best_weights, best)

        flat = np.vstack([self.sums[0].sum(axis=0), self.sums.reshape(-1, BUCKETS)])
        return bounded(*jackknife(statistic, flat), -1, 1)

    def lift(self) -> list[dict[str, Any]]:
        """From the lowest predictions up. Rows in one bin stay together, so groups may be uneven."""
        weights = self.sums[0].sum(axis=1)
        groups = ((weights.cumsum() - weights / 2) / weights.sum() * _GROUPS).astype(int)
        overall, entries = self.sums[1].sum() / weights.sum(), []
        # A ratio to the mean says nothing of a target that may be negative.
        is_positive = self.sums[4].min() >= 0
        for group in np.unique(groups[weights > 0]):
            own = self.sums[:3, groups == group].sum(axis=1)
            weight, _, predicted = own.sum(axis=1)
            observed = bounded(*jackknife(lambda it: it[1] / it[0], own))
            lift = observed.value / overall if overall > 0 and is_positive else None
            entries.append(
                {
                    "share": weight / weights.sum(),
                    "predicted": predicted / weight,
                    "lift": lift,
                    **observed._asdict(),
                }
            )
        return entries


def _concentration(weights: np.ndarray, outcomes: np.ndarray) -> np.ndarray:
    """The outcome's covariance with the rank of its bin, but for a factor."""
    ranks = (weights.cumsum(axis=0) - weights / 2) / weights.sum(axis=0)
    return (outcomes * (ranks - 0.5)).sum(axis=0)
