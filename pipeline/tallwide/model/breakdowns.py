"""Scored rows summed by their prediction, by their class, and by segment."""

from typing import Any

import numpy as np

from tallwide.data.batch import Batch
from tallwide.data.segments import Segments
from tallwide.metrics.estimate import BUCKETS, bounded, jackknife
from tallwide.metrics.ordering import Ordering
from tallwide.metrics.scores import Scores
from tallwide.model.ensemble import Ensemble, buckets_of

LEAST_UNITS = 5
"""With fewer groups or spans of time, no interval can be trusted."""


def ordering(model: Ensemble, predictions: np.ndarray, batch: Batch) -> Ordering:
    outcome = model.members[0].recipe.outcome
    centre, buckets = float(outcome.best_constant[0]), buckets_of(batch, model.target)
    return Ordering.of(*_rates(model, predictions, batch), buckets, centre, outcome.scale)


def confusion(model: Ensemble, predictions: np.ndarray, batch: Batch) -> np.ndarray:
    target, size = model.target, len(model.target.classes)
    known = (outcomes := target.outcomes(batch.columns)) >= 0
    cells = (outcomes * size + target.choices(predictions, batch.columns))[known]
    sums = [np.bincount(cells, it, size * size) for it in (None, target.weights(batch.columns)[known])]
    return np.reshape(sums, (2, size, size))


def by_segment(
    model: Ensemble, predictions: np.ndarray, batch: Batch, codes: np.ndarray
) -> dict[int, tuple[Scores, np.ndarray]]:
    found = {}
    for code in np.unique(codes).tolist():
        own, rows = predictions[codes == code], batch.take(codes == code)
        predicted, observed, weights = _rates(model, own, rows)
        buckets = buckets_of(rows, model.target)
        means = np.array([np.bincount(buckets, weights * it, BUCKETS) for it in (1, observed, predicted)])
        found[code] = model.scores_of(own, rows), means
    return found


def segment_entries(segments: Segments, sums: dict[int, tuple[Scores, np.ndarray]]) -> list[dict[str, Any]]:
    entries = []
    for code in (it for it in segments.order if it in sums):
        scores, means = sums[code]
        observed = bounded(*jackknife(lambda it: it[1] / it[0], means))._asdict()
        observed |= {} if scores.buckets >= LEAST_UNITS else {"low": None, "high": None}
        entries.append(
            {"segment": segments.names[code], "rows": scores.rows, **loss_entry(scores)}
            | {
                "constant": scores.constant_loss,
                "observed": observed,
                "predicted": means[2].sum() / means[0].sum(),
            }
        )
    return entries


def loss_entry(scores: Scores) -> dict[str, float | None]:
    loss, sure = scores.loss, scores.buckets >= LEAST_UNITS
    return {"loss": loss.value, "low": loss.low if sure else None, "high": loss.high if sure else None}


def _rates(
    model: Ensemble, predictions: np.ndarray, batch: Batch
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """What was predicted, what came, and the weight: of the outcome for each unit of exposure, of the event,
    or with more classes of being right."""
    target, columns = model.target, batch.columns
    if predictions.shape[1] > 1:
        chosen = (
            np.ones(len(batch), np.intp)
            if predictions.shape[1] == 2
            else target.choices(predictions, columns)
        )
        return (
            predictions[np.arange(len(batch)), chosen],
            target.outcomes(columns) == chosen,
            target.weights(columns),
        )
    exposures = columns[target.exposure].real if target.exposure else 1
    return predictions[:, 0] / exposures, target.rates(columns), target.weights(columns) * exposures
