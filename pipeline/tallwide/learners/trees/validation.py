"""The job's own loss on the validation rows that workers hold."""

from dataclasses import dataclass

import numpy as np
import xgboost

from tallwide.data.target import Target
from tallwide.learners.links import Link
from tallwide.learners.trees.matrix import Block
from tallwide.metrics.own import named_losses


@dataclass(frozen=True)
class ValidationLoss:
    target: Target
    link: Link | None
    """`None` leaves the last step to XGBoost's objective."""
    constant: np.ndarray

    def of(self, booster: xgboost.Booster, rows: Block) -> float:
        """As a share of the best constant's."""
        assert rows.outcomes is not None
        found = booster.predict(
            rows.matrix, output_margin=bool(self.link), strict_shape=True, validate_features=False
        )
        predictions = self.link.predictions(found) if self.link else found.astype(np.float64)
        weights = np.ones(len(found)) if rows.weights is None else rows.weights
        # A worker with no rows holds one that weighs nothing.
        predictions, outcomes, weights = (it[weights > 0] for it in (predictions, rows.outcomes, weights))
        both = predictions, np.broadcast_to(self.constant, predictions.shape)
        sums = np.array([(weights * named_losses(self.target, it, outcomes)).sum() for it in both])
        loss, constant = xgboost.collective.allreduce(sums, xgboost.collective.Op.SUM)
        return float(loss / (constant or 1))
