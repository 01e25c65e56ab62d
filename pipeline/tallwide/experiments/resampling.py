"""Resamples, made of narrow ranges of fold coordinates, which the rows of one group or time share."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tallwide.data.batch import Batch, Selection
from tallwide.data.prepare import PreparedTable
from tallwide.errors import InputError
from tallwide.experiments.trial import Trial
from tallwide.learners.base import FitSpec
from tallwide.settings.schema import CompareSettings, Settings

_SLOTS = 1_000
_ASSESSED_PAST = 0.5
_STUDY_FOLDS, _STUDY_ROWS = 5, 30_000
_WEIGHT = "\0bootstrap weight"


@dataclass(frozen=True)
class BootstrapWeights:
    """A bootstrap sample as weights. Rows that it missed keep their own, for assessment."""

    draws: np.ndarray
    weight: str | None

    @property
    def columns(self) -> list[str]:
        return [self.weight] if self.weight else []

    def applied(self, batch: Batch) -> Batch:
        times = self.draws[(batch.coordinates * _SLOTS).astype(int).clip(max=_SLOTS - 1)].clip(1)
        return batch.with_columns({_WEIGHT: times * (batch[self.weight] if self.weight else 1.0)})


@dataclass(frozen=True)
class Resample:
    rows: Selection
    assessment: Selection
    weights: BootstrapWeights | None = None

    def trial(self, name: tuple[Any, ...], spec: FitSpec, size: int, **more: Any) -> Trial:
        if self.weights:
            spec = replace(spec, target=spec.target.model_copy(update={"weight": _WEIGHT}))
            more |= {"transform": self.weights, "assessed_with": (self.weights,)}
        return Trial(name, replace(spec, rows=self.rows), self.assessment, size, **more)


def resamples(
    prepared: PreparedTable, settings: Settings, plan: CompareSettings, folds: int
) -> list[Resample]:
    """With a time split, folds roll through the later half of the rows, each trained on what came before."""
    time, group = settings.split.time, settings.split.group
    if time and (plan.resampling == "bootstrap" or plan.repeats > 1):
        raise InputError("With split.time the folds follow time, so there is no bootstrap and no repeat.")
    draw, slots, found = np.random.default_rng(settings.seed), np.arange(_SLOTS), []
    for repeat in range(plan.repeats):
        ranks = draw.permutation(slots) if repeat else slots
        for fold in range(folds):
            weights = None
            if plan.resampling == "bootstrap":
                weights = BootstrapWeights(
                    np.bincount(draw.choice(slots, _SLOTS), minlength=_SLOTS), prepared.target.weight
                )
                assessed, learned = slots[weights.draws == 0], slots[weights.draws > 0]
            elif time:
                turns = slots * folds // (_SLOTS * _ASSESSED_PAST)
                assessed, learned = slots[turns == fold], slots[turns > fold]
            else:
                inside = ranks * folds // _SLOTS == fold
                assessed, learned = slots[inside], slots[~inside]
            found.append(Resample(_selection(learned), _selection(assessed), weights))
    found = [
        it for it in found if prepared.dataset.count(it.assessment) and prepared.dataset.count(it.rows) > 1
    ]
    if prepared.splitter.validate_by_row or len(found) < 2:
        what = f"values of {time or group!r}" if time or group else "rows"
        raise InputError(f"There are too few {what} outside the test rows to resample.")
    return found


def enough_of(found: list[Resample], prepared: PreparedTable, rows: int) -> list[Resample]:
    """The first resamples, until they assess this many rows."""
    assessed = np.cumsum([prepared.dataset.count(it.assessment) for it in found])
    return found[: int(assessed.searchsorted(rows)) + 1]


def study_folds(prepared: PreparedTable, settings: Settings) -> list[Resample]:
    """For a study that compares fits on the same rows: of five folds, as many as it needs."""
    found = resamples(prepared, settings, CompareSettings(), _STUDY_FOLDS)
    return enough_of(found, prepared, _STUDY_ROWS)


def _selection(slots: np.ndarray) -> Selection:
    edges = np.flatnonzero(np.diff(np.isin(np.arange(-1, _SLOTS + 1), slots))) / _SLOTS
    return Selection(tuple((low, high) for low, high in edges.reshape(-1, 2).tolist()))
