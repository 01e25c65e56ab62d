"""The areas under the ROC and precision-recall curves."""

from dataclasses import dataclass

import numpy as np

from tallwide.metrics.estimate import NORMAL_95, Estimate, bounded, proportion
from tallwide.summaries import Grouped

_EXACT_SCORES = 400_000
_STEPS_PER_LOGIT = 8_192
_SHARES = (0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0)


@dataclass(frozen=True)
class Ranking:
    """One class's weight and the others' at each distinct score. When scores are many, near ones merge."""

    counts: Grouped
    classes: int
    rounded: bool = False

    @classmethod
    def of(cls, probabilities: np.ndarray, hits: np.ndarray, weights: np.ndarray, classes: int) -> "Ranking":
        amounts = [weights * hits, weights * ~hits, hits]
        return cls(Grouped.of(probabilities, amounts), classes)._bounded()

    def merged(self, other: "Ranking") -> "Ranking":
        if self.rounded != other.rounded:
            return self._round().merged(other._round())
        return Ranking(self.counts.merged(other.counts), self.classes, self.rounded)._bounded()

    def _bounded(self) -> "Ranking":
        return self._round() if len(self.counts.keys) > _EXACT_SCORES / self.classes else self

    def _round(self) -> "Ranking":
        if self.rounded:
            return self
        scores = self.counts.keys.clip(1e-16, 1 - 1e-16)
        steps = np.rint(np.log(scores / (1 - scores)) * (_STEPS_PER_LOGIT / self.classes))
        return Ranking(Grouped.of(steps, self.counts.sums), self.classes, rounded=True)

    @property
    def defined(self) -> bool:
        return bool(np.all(self.counts.sums.sum(axis=1) > 0))

    @property
    def prevalence(self) -> float:
        return float(self.counts.sums[0].sum() / self.counts.sums[:2].sum())

    def auc(self, rows: int, effective: float) -> Estimate:
        """With DeLong's interval. `effective` is the share of the rows that count as independent."""
        positives, negatives = self.counts.sums[:2] / self.counts.sums[:2].sum(axis=1, keepdims=True)
        beaten = np.cumsum(negatives) - negatives / 2
        beating = 1 - np.cumsum(positives) + positives / 2
        area = float(positives @ beaten)
        hits = self.counts.sums[2].sum()
        variance = positives @ (beaten - area) ** 2 / hits + negatives @ (beating - area) ** 2 / (rows - hits)
        return bounded(area, NORMAL_95 * np.sqrt(variance / effective), 0, 1)

    def average_precision(self, effective: float) -> Estimate:
        """With a binomial interval on the number of positives (Boyd, Eng and Page, 2013)."""
        positives, negatives, hits = self.counts.sums[:, ::-1]
        precision = np.cumsum(positives) / np.cumsum(positives + negatives)
        return proportion(float(precision @ positives / positives.sum()), hits.sum() * effective)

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

    def calibration(self) -> list[dict[str, float]]:
        """Predicted against observed, in bins that are finer where the class is dense."""
        keys, (positives, negatives, hits) = self.counts.keys, self.counts.sums
        predicted = 1 / (1 + np.exp(-keys * self.classes / _STEPS_PER_LOGIT)) if self.rounded else keys
        weights = positives + negatives
        mass = weights / weights.sum() + weights * predicted / (weights @ predicted)
        bins = np.unique(((mass.cumsum() - mass / 2) * 5).astype(int), return_inverse=True)[1]
        weight, expected, observed = (
            np.bincount(bins, it) for it in (weights, weights * predicted, positives)
        )
        rows = weight * hits.sum() / positives.sum()
        return [
            {"predicted": mean, **proportion(share, count)._asdict()}
            for mean, share, count in zip(expected / weight, observed / weight, rows, strict=True)
        ]
