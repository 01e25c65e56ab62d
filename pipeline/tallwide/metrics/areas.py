"""AUC and PR AUC as the job's loss: one less the area, from sums that allow paired differences."""

import numpy as np

from tallwide.metrics.estimate import BUCKETS
from tallwide.metrics.ranking import binned_auc, binned_precision, binned_weights

_BINS = 256


def area_sums(
    probabilities: np.ndarray,
    constant: np.ndarray,
    outcomes: np.ndarray,
    weights: np.ndarray,
    buckets: np.ndarray,
) -> np.ndarray:
    """A column for each bucket: its weight, and then each class's and the others' in each bin."""
    indices = [1] if len(constant) == 2 else range(len(constant))
    binned = (
        binned_weights(probabilities[:, it], outcomes == it, weights, buckets, constant[it], _BINS)
        for it in indices
    )
    return np.vstack([np.bincount(buckets, weights, BUCKETS), *(it.reshape(-1, BUCKETS) for it in binned)])


def area_loss(name: str, sums: np.ndarray) -> np.ndarray:
    """The mean over the classes that are there."""
    area = binned_auc if name == "auc" else binned_precision
    with np.errstate(divide="ignore", invalid="ignore"):
        areas = np.array([area(*it) for it in sums[1:].reshape(-1, 2, _BINS, *sums.shape[1:])])
        return 1 - np.nansum(areas, axis=0) / np.isfinite(areas).sum(axis=0)


def unranked(sums: np.ndarray) -> np.ndarray:
    """The sums of a constant prediction."""
    sides = sums[1:].reshape(-1, _BINS, BUCKETS)
    return np.vstack([sums[0], *np.pad(sides.sum(axis=1, keepdims=True), ((0, 0), (0, _BINS - 1), (0, 0)))])
