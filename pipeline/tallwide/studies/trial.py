"""One fit of a study, and what is kept of it."""

import json
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from tallwide.data.batch import Batch, Selection
from tallwide.data.pool import Change, Pool
from tallwide.data.values import value_hashes
from tallwide.metrics.scores import Scores, row_losses
from tallwide.model.ensemble import Ensemble
from tallwide.summaries import Grouped
from tallwide.training.fitting import Order, fit

_LEAST_STOPPING_ROWS = 2_000


@dataclass(frozen=True)
class Trial:
    name: tuple[Any, ...]
    """Tells it from every other trial of the study."""
    order: Order
    size: int
    repeat: int = 0
    """Repeats take disjoint samples. The first ones of all sizes are nested."""
    change: Change | None = None
    """Made to the training and stopping rows."""
    assessed_with: tuple[Change | None, ...] = (None,)
    """The fit is scored once for each of these changes to the assessment rows."""


@dataclass(frozen=True)
class Finding:
    scores: list[Scores]
    segments: dict[int, tuple[float, float]]
    """The weight and the summed loss of each segment's rows, by the hash of its value."""
    rows: int
    seconds: float
    threads: int
    details: dict[str, Any] = field(default_factory=dict)
    gains: dict[str, float] = field(default_factory=dict)

    def to_json(self) -> bytes:
        return json.dumps(asdict(self), default=lambda array: array.tolist()).encode()

    @classmethod
    def from_json(cls, content: bytes) -> "Finding":
        saved = json.loads(content)
        scores = [Scores(it["rows"], np.array(it["sums"]), {}) for it in saved["scores"]]
        return cls(
            **saved | {"scores": scores, "segments": {int(key): it for key, it in saved["segments"].items()}}
        )


def run_trial(
    trial: Trial,
    assessment: Selection,
    segment: str | None,
    pool: Pool,
    advance: Callable[[float], None] = lambda rounds: None,
) -> Finding:
    order = trial.order
    assert order.validation
    # A small fit needs few rows to tell it when to stop, and would spend most of its time scoring more.
    stopping = pool.sample(order.validation, max(_LEAST_STOPPING_ROWS, trial.size // 2))
    order = replace(
        order,
        rows=pool.sample(order.rows, trial.size, trial.repeat),
        validation=stopping,
        seed=order.seed + trial.repeat,
    )
    fitted = fit(order, pool.changed(trial.change), advance)
    model = fitted.model
    columns = list(dict.fromkeys([*model.predictors, *model.target.columns, *filter(None, [segment])]))
    assessed = [
        pool.changed(change).summarise(partial(_assess, model, segment), assessment, columns)
        for change in trial.assessed_with
    ]
    grouped = assessed[0][1]
    segments = (
        dict(zip(grouped.keys.tolist(), map(tuple, grouped.sums.T.tolist()), strict=True)) if grouped else {}
    )
    return Finding(
        [scores for scores, _ in assessed],
        segments,
        fitted.rows_used,
        fitted.seconds,
        sum(pool.threads),
        fitted.details,
        fitted.gains,
    )


def _assess(model: Ensemble, segment: str | None, batch: Batch) -> tuple[Scores, Grouped | None]:
    predictions = model.predict(batch.columns, len(batch))
    scores = model.scores_of(predictions, batch)
    if segment is None:
        return scores, None
    weights, losses = (
        model.target.weights(batch.columns),
        row_losses(predictions, model.target.outcomes(batch.columns)),
    )
    return scores, Grouped.of(value_hashes(batch[segment]), [weights, weights * losses])
