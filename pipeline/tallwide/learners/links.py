"""From margins to predictions, and the gradients of the losses that we work out ourselves."""

from typing import Literal

import numpy as np

from tallwide.preprocess.arrays import Learned
from tallwide.preprocess.outcome import Outcome


class Link(Learned):
    """Margins have one column, or one for each of three or more classes."""

    kind: Literal["identity", "logistic", "softmax", "shares", "log"]
    centre: float = 0.0
    scale: float = 1.0
    power: float = 1.0
    dispersion: float = 1.0
    """For `log`: the deviance's power, and the variance of the labels. Gradients are divided by the latter,
    so that a penalty means as much for rare counts as for any other target."""

    @classmethod
    def of(cls, outcome: Outcome) -> "Link":
        if len(outcome.constant) == 1:
            return cls(kind="identity", centre=outcome.constant[0], scale=outcome.scale)
        return cls(kind="logistic" if len(outcome.constant) == 2 else "softmax")

    @classmethod
    def minimising(cls, outcome: Outcome, power: float | None) -> "Link":
        """For learners that can minimise the deviance with this power."""
        if not power or not (mean := float(outcome.constant[0])) > 0:
            return cls.of(outcome)
        return cls(
            kind="log",
            scale=mean,
            power=power,
            dispersion=float(np.clip(outcome.scale / mean, 0.01, 100) ** 2),
        )

    @classmethod
    def averaging(cls, outcome: Outcome) -> "Link":
        """For trees whose leaves hold means: of the outcome, or of the class indicators."""
        return cls.of(outcome) if len(outcome.constant) == 1 else cls(kind="shares")

    def start(self, outcome: Outcome) -> np.ndarray:
        """The margin of the best constant."""
        if self.kind == "identity":
            return (outcome.constant - self.centre) / self.scale
        if self.kind == "log":
            return np.log(outcome.constant / self.scale)
        if self.kind == "shares":
            return outcome.constant[1:] if len(outcome.constant) == 2 else outcome.constant
        logs = np.log(outcome.constant)
        return np.diff(logs) if self.kind == "logistic" else logs

    def labels(self, outcomes: np.ndarray) -> np.ndarray:
        return (outcomes - self.centre) / self.scale

    def means(self, margins: np.ndarray) -> np.ndarray:
        if self.kind in ("identity", "shares"):
            return margins
        if self.kind == "log":
            return np.exp(margins.clip(-30, 30))
        if self.kind == "logistic":
            return 1 / (1 + np.exp(-margins.clip(-36, 36)))
        powers = np.exp(margins - margins.max(axis=1, keepdims=True))
        return powers / powers.sum(axis=1, keepdims=True)

    def predictions(self, margins: np.ndarray) -> np.ndarray:
        means = self.means(margins.astype(np.float64))
        if self.kind in ("identity", "log"):
            return self.centre + self.scale * means
        shares = np.hstack([1 - means, means]) if means.shape[1] == 1 else means
        if self.kind == "shares":
            shares = shares.clip(1e-7, 1)
            shares /= shares.sum(axis=1, keepdims=True)
        return shares

    def gradients(self, margins: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The first and second derivatives of squared error, log loss or a deviance."""
        # Sums over a few classes are several times faster when each class's values lie together.
        means, width = self.means(np.asfortranarray(margins)), margins.shape[1]
        gradients = means - (labels[:, None] if width == 1 else (labels == np.arange(width)[:, None]).T)
        if self.kind in ("identity", "shares"):
            return gradients, np.ones_like(means)
        if self.kind == "log":
            # The expected hessian, as in Fisher scoring. The observed one is near zero for a small amount.
            factors = means ** (1 - self.power) / self.dispersion
            return gradients * factors, means * factors
        return gradients, np.maximum(means * (1 - means), 1e-7) * (width / max(width - 1, 1))
