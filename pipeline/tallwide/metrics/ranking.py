"""The areas under the ROC and precision-recall curves."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tallwide.metrics.estimate import (
    BUCKETS,
    NORMAL_95,
    Estimate,
    bounded,
    jackknife,
    proportion,
    share_within,
)
from tallwide.summaries import Grouped, merge

_EXACT_SCORES = 400_000
_STEPS_PER_LOGIT = 8_192
_BINS, _MOST_BINNED_CLASSES = 64, 30
_CURVE_POINTS = 50
_SHARES = (0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0)


@dataclass(frozen=True)
class Ranking:
    """One class's weight and the others' at each distinct score. When scores are many, near ones merge."""

    counts: Grouped
    classes: int
    binned: np.ndarray | None
    """The same two weights in coarse bins of the score, for each bucket. Unset if classes are very many."""
    rounded: bool = False

    @classmethod
    def of(
        cls,
        probabilities: np.ndarray,
        hits: np.ndarray,
        weights: np.ndarray,
        buckets: np.ndarray,
        usual: float,
        classes: int,
    ) -> "Ranking":
        amounts, binned = [weights * hits, weights * ~hits, hits], None
        if classes <= _MOST_BINNED_CLASSES:
            binned = binned_weights(probabilities, hits, weights, buckets, usual, _BINS)
        return cls(Grouped.of(probabilities, amounts), classes, binned)._bounded()

    def merged(self, other: "Ranking") -> "Ranking":
        if self.rounded != other.rounded:
            return self._round().merged(other._round())
        return Ranking(
            self.counts.merged(other.counts), self.classes, merge(self.binned, other.binned), self.rounded
        )._bounded()

    def _bounded(self) -> "Ranking":
        return self._round() if len(self.counts.keys) > _EXACT_SCORES / self.classes else self

    def _round(self) -> "Ranking":
        if self.rounded:
            return self
        steps = np.rint(_logits(self.counts.keys) * (_STEPS_PER_LOGIT / self.classes))
        return Ranking(Grouped.of(steps, self.counts.sums), self.classes, self.binned, rounded=True)

    @property
    def defined(self) -> bool:
        return bool(np.all(self.counts.sums.sum(axis=1) > 0))

    @property
    def prevalence(self) -> float:
        return float(self.counts.sums[0].sum() / self.counts.sums[:2].sum())

    def auc(self, rows: int, effective: float) -> Estimate:
        """Without bins it has DeLong's interval, for the `effective` share of rows that are independent."""
        positives, negatives = self.counts.sums[:2] / self.counts.sums[:2].sum(axis=1, keepdims=True)
        beaten = np.cumsum(negatives) - negatives / 2
        beating = 1 - np.cumsum(positives) + positives / 2
        area = float(positives @ beaten)
        if (margin := self._margin(binned_auc)) > 0:
            return bounded(area, margin, 0, 1)
        hits = self.counts.sums[2].sum()
        variance = positives @ (beaten - area) ** 2 / hits + negatives @ (beating - area) ** 2 / (rows - hits)
        return bounded(area, NORMAL_95 * np.sqrt(variance / effective), 0, 1)

    def average_precision(self, effective: float) -> Estimate:
        """Its interval is at least the binomial one on the number of positives (Boyd, Eng and Page, 2013)."""
        positives, negatives, hits = self.counts.sums[:, ::-1]
        precision = np.cumsum(positives) / np.cumsum(positives + negatives)
        value, margin = float(precision @ positives / positives.sum()), self._margin(binned_precision)
        return share_within(value, margin, hits.sum() * (1 if margin > 0 else effective))

    def _margin(self, statistic: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> float:
        if self.binned is None:
            return np.nan
        sums = self.binned.reshape(2 * _BINS, BUCKETS)
        return jackknife(lambda it: statistic(*np.split(it[1:], 2)), np.vstack([sums.sum(axis=0), sums]))[1]

    def lift(self) -> list[dict[str, float]]:
        """How much of the class is among the rows that score highest."""
        positives, negatives = np.c_[[0, 0], self.counts.sums[:2, ::-1].cumsum(axis=1)]
        found = np.interp(
            _SHARES, (positives + negatives) / (positives + negatives)[-1], positives / positives[-1]
        )
        return [
            {"share": share, "found": it, "lift": it / share}
            for share, it in zip(_SHARES, found, strict=True)
        ]

    def at_thresholds(self, thresholds: np.ndarray, rows: float, effective: float) -> list[dict[str, Any]]:
        """If the class is predicted from each probability up. `effective` is as for `auc`."""
        above = np.c_[self.counts.sums[:, ::-1].cumsum(axis=1)[:, ::-1], np.zeros(3)]
        (positives, negatives, hits), entries = above[:, 0], []
        for threshold, (found, false, _) in zip(
            thresholds, above[:, self._scores.searchsorted(thresholds)].T, strict=True
        ):
            called = (found + false) / (positives + negatives)
            shares = {
                "recall": proportion(found / positives, hits * effective),
                "false_positive_rate": proportion(false / negatives, (rows - hits) * effective),
                "precision": proportion(found / (found + false), called * rows * effective)
                if called
                else None,
            }
            entries.append(
                {"threshold": threshold, "predicted": called}
                | {name: it and it._asdict() for name, it in shares.items()}
            )
        return entries

    def spread_thresholds(self) -> np.ndarray:
        """Falling, and close enough together to draw the curves."""
        mass = (self.counts.sums[:2] / self.counts.sums[:2].sum(axis=1, keepdims=True)).mean(axis=0).cumsum()
        shares = 1 - np.linspace(0, 1, _CURVE_POINTS)[1:] ** 1.5
        return np.unique(self._scores[mass.searchsorted(shares).clip(max=len(mass) - 1)])[::-1]

    @property
    def _scores(self) -> np.ndarray:
        keys = self.counts.keys
        return 1 / (1 + np.exp(-keys * self.classes / _STEPS_PER_LOGIT)) if self.rounded else keys

    def calibration(self) -> list[dict[str, float]]:
        """Predicted against observed, in bins that are finer where the class is dense."""
        predicted, (positives, negatives, hits) = self._scores, self.counts.sums
        weights = positives + negatives
        mass = weights / weights.sum() + weights * predicted / (weights @ predicted or 1)
        bins = np.unique(((mass.cumsum() - mass / 2) * 5).astype(int), return_inverse=True)[1]
        weight, expected, observed = (
            np.bincount(bins, it) for it in (weights, weights * predicted, positives)
        )
        rows = weight * hits.sum() / positives.sum()
        return [
            {"predicted": mean, **proportion(share, count)._asdict()}
            for mean, share, count in zip(expected / weight, observed / weight, rows, strict=True)
        ]


def binned_weights(
    probabilities: np.ndarray,
    hits: np.ndarray,
    weights: np.ndarray,
    buckets: np.ndarray,
    usual: float,
    count: int,
) -> np.ndarray:
    """By side, bin and bucket. `usual` is the class's constant probability, around which bins are finest."""
    offsets = _logits(probabilities) - _logits(np.array(usual))
    bins = (count / 2 + count / 11 * np.arcsinh(8 * offsets)).clip(0, count - 1).astype(np.intp)
    return np.bincount((bins + count * ~hits) * BUCKETS + buckets, weights, 2 * count * BUCKETS)


def _logits(probabilities: np.ndarray) -> np.ndarray:
    inside = probabilities.clip(1e-16, 1 - 1e-16)
    return np.log(inside / (1 - inside))


def binned_auc(positives: np.ndarray, negatives: np.ndarray) -> np.ndarray:
    """Each has a row for each bin, and a column for each estimate."""
    beaten = negatives.cumsum(axis=0) - negatives / 2
    return (positives * beaten).sum(axis=0) / (positives.sum(axis=0) * negatives.sum(axis=0))


def binned_precision(positives: np.ndarray, negatives: np.ndarray) -> np.ndarray:
    found, called = (it[::-1].cumsum(axis=0) for it in (positives, positives + negatives))
    return (positives[::-1] * found / np.maximum(called, 1e-300)).sum(axis=0) / found[-1]
