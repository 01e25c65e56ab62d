"""The learning curve of each class or segment: more rows pay where they reach rare populations."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tallwide.data.batch import Batch
from tallwide.data.target import Target
from tallwide.data.values import value_hashes
from tallwide.experiments.holdout import Holdout
from tallwide.experiments.size_verdict import Point
from tallwide.metrics.own import own_losses
from tallwide.metrics.scores import row_losses
from tallwide.settings.losses import AREAS
from tallwide.summaries import Grouped, merge_all

_MOST_SEGMENTS = 50


def segment_losses(target: Target, segment: str, predictions: np.ndarray, batch: Batch) -> dict[str, Any]:
    """The weight and the summed loss of each segment's rows, by the hash of its value."""
    weights = target.weights(batch.columns)
    if target.metric not in (None, *AREAS):
        losses = own_losses(target, predictions, predictions[0], batch.columns)[0]
    else:
        losses = row_losses(predictions, target.outcomes(batch.columns))
    grouped = Grouped.of(value_hashes(batch[segment]), [weights, weights * losses])
    return dict(zip(map(str, grouped.keys), grouped.sums.T, strict=True))


def segment_curves(holdout: Holdout, points: Sequence[Point]) -> list[dict[str, Any]]:
    if holdout.segment is None:
        return []
    names = holdout.prepared.level_names(holdout.segment) | {0: "null"}
    root = 0.5 if holdout.prepared.target.loss_name == "rmse" else 1
    entries = []
    for point in points:
        sums = merge_all(found.statistics for found in point.results)
        whole = sum(weight for weight, _ in sums.values())
        for key in sorted(sums, key=lambda key: -sums[key][0])[:_MOST_SEGMENTS]:
            weight, loss = sums[key]
            entry = {
                "model": point.model,
                "segment": names[int(key)],
                "share": weight / whole,
                "rows": point.rows,
            }
            entries.append(entry | {"loss": (loss / weight) ** root})
    return entries
