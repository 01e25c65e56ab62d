"""One fit of a study, and what is kept of it."""

import json
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from tallwide.data.batch import Batch, RowFilter, Selection
from tallwide.data.dataset import Dataset, Transform
from tallwide.fitting.single import FitSpec, fit
from tallwide.metrics.scores import Scores
from tallwide.model.ensemble import Ensemble
from tallwide.summaries import merge_all

_LEAST_STOPPING_ROWS = 2_000
Reading = Callable[[np.ndarray, Batch], dict[str, Any]]
"""From predictions and their rows to arrays that add up, or lists that join."""


@dataclass(frozen=True)
class Trial:
    name: tuple[Any, ...]
    """Tells it from every other trial of the study."""
    order: FitSpec
    assessment: Selection
    size: int
    repeat: int = 0
    """Repeats take disjoint samples. The first ones of all sizes are nested."""
    transform: Transform | None = None
    """Made to the training and stopping rows."""
    assessed_with: tuple[Transform | None, ...] = (None,)
    """The fit is scored once for each of these changes to the assessment rows."""
    only: RowFilter | None = None
    """The rows that it may learn from."""
    refit: bool = False
    """Learn the stopping rows too, once they have had their say."""
    reading: Reading | None = None

    @property
    def reach(self) -> int:
        """How many training rows must be at hand."""
        return self.size * (self.repeat + 1)

    @property
    def stopping_rows(self) -> int:
        # A small fit needs few rows to tell it when to stop, and would spend most of its time scoring more.
        return max(_LEAST_STOPPING_ROWS, self.size // 2)


@dataclass(frozen=True)
class TrialResult:
    scores: list[Scores]
    """An entry is `None` where its change left no rows."""
    readings: dict[str, np.ndarray]
    rows: int
    seconds: float
    threads: int
    scoring_seconds: float
    model_bytes: int
    details: dict[str, Any] = field(default_factory=dict)
    gains: dict[str, float] = field(default_factory=dict)

    def to_json(self) -> bytes:
        return json.dumps(asdict(self), default=lambda array: array.tolist()).encode()

    @classmethod
    def from_json(cls, content: bytes) -> "TrialResult":
        saved = json.loads(content)
        scores = [
            it and Scores(it["rows"], np.array(it["sums"]), {}, _arrays(it["own"])) for it in saved["scores"]
        ]
        return cls(**saved | {"scores": scores, "readings": _arrays(saved["readings"])})


def run_trial(
    trial: Trial, extras: list[str], dataset: Dataset, advance: Callable[[float], None] = lambda rounds: None
) -> TrialResult:
    """`extras` are the columns that readings need."""
    order, taught = trial.order, dataset.where(trial.only) if trial.only else dataset
    assert order.validation
    sampled = replace(
        order,
        rows=taught.sample(order.rows, trial.size, trial.repeat),
        validation=taught.sample(order.validation, trial.stopping_rows),
        seed=order.seed + trial.repeat,
    )
    taught = taught.transformed(trial.transform)
    fitted = first = fit(sampled, taught, advance)
    if trial.refit:
        fitted = fit(order.settled_by(first), taught, advance)
    model, started = fitted.model, time.perf_counter()
    columns = list(dict.fromkeys([*model.columns, *extras]))
    assessed: list[Any] = [
        dataset.transformed(transform).summarise(
            partial(_assess, model, trial.reading), trial.assessment, columns
        )
        or (None, {})
        for transform in trial.assessed_with
    ]
    scoring_seconds = time.perf_counter() - started
    description, parts = model.members[0].predictor.saved()
    return TrialResult(
        [scores for scores, _ in assessed],
        _arrays(assessed[0][1]),
        fitted.rows_used,
        first.seconds + fitted.seconds * trial.refit,
        sum(dataset.threads),
        scoring_seconds,
        sum(map(len, [*parts, json.dumps(description), model.members[0].recipe.model_dump_json()])),
        first.details,
        fitted.gains,
    )


def _assess(model: Ensemble, reading: Reading | None, batch: Batch) -> tuple[Scores, dict[str, Any]] | None:
    if not len(batch):
        return None
    if len(batch) > model.batch_rows:
        return merge_all(_assess(model, reading, it) for it in batch.slices(model.batch_rows))
    predictions = model.predict(batch.columns, len(batch))
    return model.scores_of(predictions, batch), reading(predictions, batch) if reading else {}


def _arrays(values: dict[str, Any]) -> dict[str, np.ndarray]:
    return {name: np.array(value) for name, value in values.items()}
