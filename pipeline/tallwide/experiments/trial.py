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
from tallwide.fitting.members import fit
from tallwide.learners.base import FitSpec
from tallwide.metrics.scores import Scores
from tallwide.model.ensemble import Ensemble, Member
from tallwide.planning.planner import make_plan
from tallwide.summaries import merge_all

Statistics = Callable[[np.ndarray, Batch], dict[str, Any]]
"""From predictions and their rows to arrays that add up, or lists that join."""


@dataclass(frozen=True)
class Trial:
    name: tuple[Any, ...]
    """Tells it from every other trial of the study."""
    spec: FitSpec
    assessment: Selection
    size: int
    """How many of the spec's rows it gets, validation rows included."""
    repeat: int = 0
    """Repeats take disjoint samples. The first ones of all sizes are nested."""
    transform: Transform | None = None
    """Of the rows that it learns."""
    assessed_with: tuple[Transform | None, ...] = (None,)
    """The fit is scored once for each of these transforms of the assessment rows."""
    only: RowFilter | None = None
    """The rows that it may learn from."""
    statistics: Statistics | None = None

    @property
    def reach(self) -> int:
        """How many rows must be at hand."""
        return self.size * (self.repeat + 1)


@dataclass(frozen=True)
class TrialResult:
    scores: list[Scores]
    """An entry is `None` where its transform left no rows."""
    statistics: dict[str, np.ndarray]
    rows: int
    seconds: float
    threads: int
    scoring_seconds: float
    model_bytes: int
    details: dict[str, Any] = field(default_factory=dict)
    gains: dict[str, float] = field(default_factory=dict)
    """0 for a predictor that the plan leaves out."""

    def to_json(self) -> bytes:
        return json.dumps(asdict(self), default=lambda array: array.tolist()).encode()

    @classmethod
    def from_json(cls, content: bytes) -> "TrialResult":
        saved = json.loads(content)
        scores = [
            it and Scores(it["rows"], np.array(it["sums"]), {}, _arrays(it["own"])) for it in saved["scores"]
        ]
        return cls(**saved | {"scores": scores, "statistics": _arrays(saved["statistics"])})


def run_trial(
    trial: Trial, extras: list[str], dataset: Dataset, advance: Callable[[float], None] = lambda rounds: None
) -> TrialResult:
    """Plans and fits as `train` does. `extras` are the columns that the statistics need."""
    started, learned = time.perf_counter(), dataset.where(trial.only) if trial.only else dataset
    spec = replace(trial.spec, rows=learned.sample(trial.spec.rows, trial.size, trial.repeat))
    spec = spec.updated({"seed": spec.settings.seed + trial.repeat})
    learned = learned.transformed(trial.transform)
    spec = spec.updated(make_plan(spec, learned).values)
    fitted = fit(spec, learned, advance)
    model, fitted_at = fitted.model, time.perf_counter()
    assess = partial(_assess, model, trial.statistics)
    columns = list(dict.fromkeys([*model.columns, *extras]))
    assessed: list[Any] = [
        dataset.transformed(it).summarise(assess, trial.assessment, columns) or (None, {})
        for it in trial.assessed_with
    ]
    return TrialResult(
        scores=[scores for scores, _ in assessed],
        statistics=_arrays(assessed[0][1]),
        rows=fitted.rows_used,
        seconds=fitted_at - started,
        threads=sum(dataset.threads),
        scoring_seconds=time.perf_counter() - fitted_at,
        model_bytes=sum(map(_saved_bytes, model.members)),
        details=fitted.details,
        gains=dict.fromkeys(set(spec.offered.names) - set(spec.predictors.names), 0.0) | fitted.gains,
    )


def _saved_bytes(member: Member) -> int:
    description, parts = member.predictor.saved()
    return sum(map(len, [*parts, json.dumps(description), member.recipe.model_dump_json()]))


def _assess(
    model: Ensemble, statistics: Statistics | None, batch: Batch
) -> tuple[Scores, dict[str, Any]] | None:
    if not len(batch):
        return None
    if len(batch) > model.batch_rows:
        return merge_all(_assess(model, statistics, it) for it in batch.slices(model.batch_rows))
    predictions = model.predict(batch.columns, len(batch))
    return model.scores_of(predictions, batch), statistics(predictions, batch) if statistics else {}


def _arrays(values: dict[str, Any]) -> dict[str, np.ndarray]:
    return {name: np.array(value) for name, value in values.items()}
