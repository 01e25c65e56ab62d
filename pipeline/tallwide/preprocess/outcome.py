"""The target's location and scale, and the form in which it informs category encodings."""

from dataclasses import dataclass

import numpy as np

from tallwide.data.batch import Batch
from tallwide.data.target import Target
from tallwide.hashing import gaussian
from tallwide.preprocess.arrays import Array, Learned
from tallwide.summaries import Extent, summable

_MOST_SIGNALS = 6


class Outcome(Learned):
    constant: Array
    """The best constant prediction: the mean, or each class's share."""
    scale: float
    low: float
    high: float
    mean_weight: float
    rows: int
    quantile: float | None = None
    """Under the pinball loss, this is the best constant."""

    @property
    def best_constant(self) -> np.ndarray:
        return self.constant if self.quantile is None else np.array([self.quantile])


@dataclass(frozen=True)
class OutcomeSums:
    rows: int
    weight: float
    totals: np.ndarray
    extent: Extent


@dataclass(frozen=True)
class OutcomePlan:
    """Rough figures from a sample, which bring the sums over all rows to unit size."""

    target: Target
    centre: float
    scale: float
    limits: tuple[float, float]
    mean_weight: float
    class_codes: np.ndarray | None
    quantile: float | None = None

    @classmethod
    def of(cls, target: Target, sample: Batch) -> "OutcomePlan":
        outcomes, mean_weight = (
            target.rates(sample.columns),
            float(target.rate_weights(sample.columns).mean()),
        )
        if target.task == "classification":
            counts = np.bincount(outcomes[outcomes >= 0], minlength=len(target.classes))
            return cls(target, 0.0, 1.0, (0, 1), mean_weight, _class_codes(counts))
        # A rate over a brief exposure may be huge, and says little.
        weights = target.rate_weights(sample.columns) if target.exposure else None
        centre = float(np.average(outcomes, weights=weights))
        scale = float(np.sqrt(np.average((outcomes - centre) ** 2, weights=weights))) or 1.0
        low, high = np.quantile((outcomes - centre) / scale, [0.001, 0.999])
        limits, quantile = (low, high) if low < high else (-np.inf, np.inf), None
        if target.metric == "pinball":
            weights = target.weights(sample.columns)
            quantile = float(
                np.quantile(outcomes, target.parameter or 0.5, weights=weights, method="inverted_cdf")
            )
        return cls(target, centre, scale, limits, mean_weight, None, quantile)

    def weights(self, batch: Batch) -> np.ndarray:
        return summable(self.target.rate_weights(batch.columns) / self.mean_weight)

    def signals(self, batch: Batch) -> np.ndarray:
        """A row for each quantity whose mean by level is worth knowing. Outliers are reined in."""
        outcomes = self.target.rates(batch.columns)
        if self.class_codes is None:
            return ((outcomes - self.centre) / self.scale).clip(*self.limits)[None]
        return self.class_codes[:, outcomes]

    def expected_signals(self, predictions: np.ndarray) -> np.ndarray:
        """What a model's predictions say of `signals`."""
        if self.class_codes is None:
            return ((predictions.T - self.centre) / self.scale).clip(*self.limits)
        # Both are rounded so that the product is exact, and so the same for any batch of rows.
        return np.rint(self.class_codes * 2**16) / 2**16 @ summable(predictions).T

    def summarise(self, batch: Batch) -> OutcomeSums:
        outcomes, weights = self.target.rates(batch.columns), self.weights(batch)
        if self.class_codes is None:
            totals = summable(weights * (outcomes - self.centre) / self.scale).sum(keepdims=True)
        else:
            totals = np.bincount(outcomes, weights, len(self.target.classes))
        return OutcomeSums(len(batch), float(weights.sum()), totals, Extent.of(outcomes.astype(np.float64)))

    def finish(self, sums: OutcomeSums) -> Outcome:
        if self.class_codes is None:
            constant = self.centre + self.scale * sums.totals / sums.weight
        else:
            # A fold or a small sample may lack a class; half a row keeps its probability above zero.
            totals = np.where(sums.totals > 0, sums.totals, 0.5)
            constant = totals / totals.sum()
        return Outcome(
            constant=constant,
            scale=self.scale,
            low=float(sums.extent.low.real),
            high=float(sums.extent.high.real),
            mean_weight=self.mean_weight * sums.weight / sums.rows,
            rows=sums.rows,
            quantile=self.quantile,
        )


def _class_codes(counts: np.ndarray) -> np.ndarray:
    """An indicator for each class. With many, some for the commonest and random contrasts for the rest."""
    indicators = np.eye(len(counts))
    if len(counts) <= _MOST_SIGNALS:
        return indicators[1:] if len(counts) == 2 else indicators
    common = np.argsort(-counts, kind="stable")[: _MOST_SIGNALS // 2]
    classes = np.arange(len(counts), dtype=np.uint64)
    return np.vstack(
        [indicators[common], *(gaussian(classes, "contrast", index) for index in range(len(common)))]
    )
