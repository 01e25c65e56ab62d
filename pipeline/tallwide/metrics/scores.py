"""Sums over scored rows, and the metrics that follow from them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from tallwide.metrics.areas import area_loss, area_sums, unranked
from tallwide.metrics.estimate import BUCKETS, NORMAL_95, Estimate, bounded, jackknife, positive, share_within
from tallwide.metrics.ranking import Ranking
from tallwide.settings.losses import AREAS, DEVIANCES

_LEAST_PROBABILITY = np.finfo(np.float64).eps
_WEIGHT, _LOSS, _CONSTANT_LOSS, _SQUARED_LOSS = range(4)
_ERROR, _CONSTANT_ERROR, _OFFSET = range(4, 7)
_CORRECT, _CONSTANT_CORRECT, _CLASSES = range(4, 7)


def row_losses(predictions: np.ndarray, outcomes: np.ndarray) -> np.ndarray:
    """Squared error, or log loss. A class that the model lacks has probability zero."""
    if predictions.shape[1] == 1:
        return (predictions[:, 0] - outcomes) ** 2
    chosen = predictions[np.arange(len(outcomes)), outcomes] * (outcomes >= 0)
    return -np.log(chosen.clip(_LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY))


def kappa(accuracy: np.ndarray, actual: np.ndarray, guessed: np.ndarray) -> np.ndarray:
    """From each class's share of the rows and of the guesses."""
    chance = (actual * guessed).sum(axis=0)
    return (accuracy - chance) / (1 - chance)


@dataclass(frozen=True)
class Scores:
    rows: int
    sums: np.ndarray
    """A row for each quantity, a column for each bucket."""
    rankings: dict[int, Ranking]
    own: dict[str, np.ndarray] = field(default_factory=dict)
    """If the job names its loss, under that name: the sums of the weights and of `own_losses`."""

    @classmethod
    def of(
        cls,
        predictions: np.ndarray,
        constant: np.ndarray,
        outcomes: np.ndarray,
        weights: np.ndarray,
        buckets: np.ndarray,
        ranked: bool = True,
        guesses: np.ndarray | None = None,
        own: Mapping[str, list[np.ndarray] | None] | None = None,
    ) -> "Scores":
        """`constant` may have a row for each row. In `own`, an area has no losses."""

        def by_bucket(values: Any) -> np.ndarray:
            return np.bincount(buckets, weights * values, BUCKETS)

        named = {
            name: area_sums(predictions, constant, outcomes, weights, buckets)
            if rows is None
            else np.array([by_bucket(it) for it in (1, *rows)])
            for name, rows in (own or {}).items()
        }
        losses = row_losses(predictions, outcomes)
        quantities = [
            1,
            losses,
            row_losses(np.broadcast_to(constant, predictions.shape), outcomes),
            losses**2,
        ]
        classes = constant.shape[-1]
        if classes == 1:
            offsets = outcomes - constant[..., 0]
            quantities += [np.abs(predictions[:, 0] - outcomes), np.abs(offsets), offsets]
            return cls(len(outcomes), np.array([by_bucket(each) for each in quantities]), {}, named)
        guesses = predictions.argmax(axis=1) if guesses is None else guesses
        quantities += [guesses == outcomes, outcomes == constant.argmax()]
        tallies = [
            np.bincount((labels + 1) * BUCKETS + buckets, weights, (classes + 1) * BUCKETS).reshape(
                -1, BUCKETS
            )[1:]
            for labels in (outcomes, guesses)
        ]
        indices = [] if not ranked else [1] if classes == 2 else range(classes)
        rankings = {
            index: Ranking.of(
                predictions[:, index], outcomes == index, weights, buckets, constant[index], classes
            )
            for index in indices
        }
        return cls(len(outcomes), np.vstack([*map(by_bucket, quantities), *tallies]), rankings, named)

    @property
    def is_regression(self) -> bool:
        return len(self.sums) == _OFFSET + 1

    @property
    def buckets(self) -> int:
        return int(np.count_nonzero(self.sums[_WEIGHT]))

    @property
    def default(self) -> "Scores":
        """Judged by RMSE or log loss."""
        return replace(self, own={})

    @property
    def plain(self) -> "Scores":
        """The same, unless the job has a deviance."""
        return self if self.loss_name in DEVIANCES else self.default

    @property
    def loss_name(self) -> str:
        return next(iter(self.own), "rmse" if self.is_regression else "log_loss")

    @property
    def _judged(self) -> np.ndarray:
        return self.own.get(self.loss_name, self.sums)

    def _loss(self, sums: np.ndarray) -> np.ndarray:
        if self.loss_name in AREAS:
            return area_loss(self.loss_name, sums)
        mean = sums[_LOSS] / sums[_WEIGHT]
        return np.sqrt(np.maximum(mean, 0)) if self.loss_name == "rmse" else mean

    @property
    def loss(self) -> Estimate:
        return positive(*jackknife(self._loss, self._judged))

    @property
    def constant_loss(self) -> float:
        return float(self._loss(self.of_constant()._judged.sum(axis=1)))

    def of_constant(self) -> "Scores":
        """Enough of a constant prediction's scores to compare losses with."""

        def swapped(sums: np.ndarray) -> np.ndarray:
            return sums[[_WEIGHT, _CONSTANT_LOSS, *range(_CONSTANT_LOSS, len(sums))]]

        own = {name: (unranked if name in AREAS else swapped)(it) for name, it in self.own.items()}
        return Scores(self.rows, swapped(self.sums), {}, own)

    def loss_less(self, other: "Scores", confidence: float = 0.95) -> Estimate:
        """The paired difference from another model's loss on the same rows."""
        cut = len(self._judged)
        both = np.vstack([self._judged, other._judged])
        return bounded(
            *jackknife(
                lambda sums: self._loss(sums[:cut]) - other._loss(sums[cut:]), both, confidence, skewed=False
            )
        )

    def metrics(self) -> dict[str, tuple[Estimate, float]]:
        """Each metric, the job's loss first, and what a constant prediction scores."""
        found = {it.loss_name: (it.loss, it.constant_loss) for it in (self, self.default)}
        if self.loss_name in AREAS:
            (value, high, low), constant = found[self.loss_name]
            found[self.loss_name] = Estimate(1 - value, 1 - low, 1 - high), 1 - constant
        found |= self._regression_metrics() if self.is_regression else self._class_metrics()
        if self.loss_name in (*DEVIANCES, "pinball"):
            share = positive(*jackknife(lambda sums: sums[_LOSS] / sums[_CONSTANT_LOSS], self._judged))
            found["d2"] = Estimate(1 - share.value, 1 - share.high, 1 - share.low), 0.0
            del found["r2"]
        return found

    def costs(self, sign: int) -> list[Estimate]:
        """The mean cost of the model's choices, a constant's, the likeliest class, and each class."""
        return [
            bounded(*jackknife(lambda sums: sign * sums[1] / sums[0], self._judged[[_WEIGHT, row]]))
            for row in range(_CONSTANT_LOSS + 1, len(self._judged))
        ]

    def _mean(self, row: int) -> tuple[float, float]:
        return jackknife(lambda sums: sums[row] / sums[_WEIGHT], self.sums)

    def _regression_metrics(self) -> dict[str, tuple[Estimate, float]]:
        def explained(row: int) -> Callable[[np.ndarray], np.ndarray]:
            def statistic(sums: np.ndarray) -> np.ndarray:
                spread = sums[_CONSTANT_LOSS] - sums[_OFFSET] ** 2 / sums[_WEIGHT]
                return np.where(spread > 1e-12 * sums[_CONSTANT_LOSS], 1 - sums[row] / spread, np.nan)

            return statistic

        r2, constant_r2 = (jackknife(explained(row), self.sums) for row in (_LOSS, _CONSTANT_LOSS))
        unexplained = positive(1 - r2[0], r2[1])
        return {
            "mae": (positive(*self._mean(_ERROR)), self._mean(_CONSTANT_ERROR)[0]),
            "r2": (Estimate(r2[0], 1 - unexplained.high, 1 - unexplained.low), constant_r2[0]),
        }

    def _class_metrics(self) -> dict[str, tuple[Estimate, float]]:
        def agreement(sums: np.ndarray) -> np.ndarray:
            return kappa(sums[_CORRECT] / sums[_WEIGHT], *np.split(sums[_CLASSES:] / sums[_WEIGHT], 2))

        effective = self.effective_share()
        found = {}
        if rankings := [ranking for ranking in self.rankings.values() if ranking.defined]:
            # The mean of the bounds errs on the wide side, whatever the correlation between classes.
            areas = np.mean([ranking.auc(self.rows, effective) for ranking in rankings], axis=0)
            precisions = np.mean([ranking.average_precision(effective) for ranking in rankings], axis=0)
            found["auc"] = (Estimate(*areas), 0.5)
            found["pr_auc"] = (Estimate(*precisions), float(np.mean([it.prevalence for it in rankings])))
        accuracy = share_within(*self._mean(_CORRECT), self.rows)
        found["accuracy"] = (accuracy, self._mean(_CONSTANT_CORRECT)[0])
        return found | {"kappa": (bounded(*jackknife(agreement, self.sums), -1, 1), 0.0)}

    def effective_share(self) -> float:
        """Groups and uneven weights make rows count for less than their number."""
        mean, margin = self._mean(_LOSS)
        independent = NORMAL_95**2 * (self._mean(_SQUARED_LOSS)[0] - mean**2) / self.rows
        return min(1.0, independent / margin**2) if margin > 0 and independent > 0 else 1.0
