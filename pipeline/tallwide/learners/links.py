"""From margins to predictions, and the gradients of the default losses."""

from typing import Literal

import numpy as np

from tallwide.preprocess.arrays import Learned
from tallwide.preprocess.outcome import Outcome


class Link(Learned):
    """Margins have one column, or one for each of three or more classes."""

    kind: Literal["identity", "logistic", "softmax"]
    centre: float = 0.0
    scale: float = 1.0

    @classmethod
    def of(cls, outcome: Outcome) -> "Link":
        if len(outcome.constant) == 1:
            return cls(kind="identity", centre=outcome.constant[0], scale=outcome.scale)
        return cls(kind="logistic" if len(outcome.constant) == 2 else "softmax")

    def start(self, outcome: Outcome) -> np.ndarray:
        """The margin of the best constant."""
        if self.kind == "identity":
            return (outcome.constant - self.centre) / self.scale
        logs = np.log(outcome.constant)
        return np.diff(logs) if self.kind == "logistic" else logs

    def labels(self, outcomes: np.ndarray) -> np.ndarray:
        return (outcomes - self.centre) / self.scale

    def means(self, margins: np.ndarray) -> np.ndarray:
        if self.kind == "identity":
            return margins
        if self.kind == "logistic":
            return 1 / (1 + np.exp(-margins.clip(-36, 36)))
        powers = np.exp(margins - margins.max(axis=1, keepdims=True))
        return powers / powers.sum(axis=1, keepdims=True)

    def predictions(self, margins: np.ndarray) -> np.ndarray:
        means = self.means(margins.astype(np.float64))
        return np.hstack([1 - means, means]) if self.kind == "logistic" else self.centre + self.scale * means

    def gradients(self, margins: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The first and second derivatives of squared error or log loss."""
        means = self.means(margins)
        if self.kind == "identity":
            return means - labels[:, None], np.ones_like(means)
        curvature = np.maximum(means * (1 - means), 1e-7)
        if self.kind == "logistic":
            return means - labels[:, None], curvature
        classes = means.shape[1]
        return means - (labels[:, None] == np.arange(classes)), curvature * (classes / (classes - 1))
