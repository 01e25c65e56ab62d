"""Fitting a planned spec: a member for each fold, averaged. Nothing is chosen here."""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any

from tallwide.data.batch import Selection
from tallwide.data.dataset import Dataset
from tallwide.execution.checkpoints import Checkpoints
from tallwide.fitting.downsampling import downsampled
from tallwide.fitting.runner import FitRunner
from tallwide.fitting.single import Fit, fit_single
from tallwide.learners.base import FitSpec
from tallwide.trust import intervals

_CALIBRATION_FOLDS = 5


def fit(
    spec: FitSpec,
    dataset: Dataset,
    advance: Callable[[float], None] = lambda rounds: None,
    checkpoints: Checkpoints | None = None,
    calibrate: bool = False,
) -> Fit:
    """With `calibrate`, a regression whose members hold no rows out gets further fits that do."""
    dataset, odds = downsampled(spec, dataset)
    train, members = spec.settings.train, _members(spec, dataset)
    validated = any(it.validation for it in members)
    extra = _calibration(members[0], dataset) if calibrate and not (validated or spec.target.classes) else []
    specs, held = zip(*[(it, it.validation) for it in members], *extra, strict=True)
    runner = FitRunner(dataset, [spec.rows.with_unlabelled()], spec.columns, len(specs))

    def fit_all(specs: Iterable[FitSpec], seconds: float | None) -> list[Fit]:
        jobs = (partial(fit_single, _limited(it, dataset, seconds), odds=odds) for it in specs)
        return runner.map(jobs, advance=advance, checkpoints=checkpoints)

    refit = bool(train.refit and validated)
    turns = math.ceil(len(specs) / runner.at_once) + refit
    fits = fit_all(specs, train.max_seconds and train.max_seconds / turns)
    held_out = [(it.model, rows) for it, rows in zip(fits, held, strict=True) if rows]
    fitted = Fit.averaging(fits[: len(members)])
    if refit:
        again = Fit.averaging(fit_all(map(partial(_again, spec.rows), members, fitted.chosen), None))
        fitted = replace(again, details=fitted.details | again.details, chosen=fitted.chosen)
    return replace(fitted, rows_used=min(fitted.rows_used, dataset.count(spec.rows)), held_out=held_out)


def _members(spec: FitSpec, dataset: Dataset) -> list[FitSpec]:
    """Each has its own seed and validation rows. A fold that would leave no rows on one side gets none."""
    settings = spec.settings
    folds, share = settings.train.folds or 1, settings.split.validation or 0
    members = []
    for index in range(folds):
        # With a time split, only the latest rows can speak for the future.
        start = 0 if spec.target.serial and settings.train.refit else index / folds
        own = spec.updated({"seed": settings.seed + index, "model": settings.model.of_member(index)})
        rows, validation = spec.rows.fold(start, start + share)
        usable = share and dataset.count(rows) and dataset.count(validation)
        members.append(replace(own, rows=rows, validation=validation) if usable else own)
    return members


def _calibration(spec: FitSpec, dataset: Dataset) -> list[tuple[FitSpec, Selection]]:
    needed = math.ceil(intervals.ENOUGH_ROWS * _CALIBRATION_FOLDS / dataset.count(spec.rows))
    count = 1 if spec.target.serial else min(_CALIBRATION_FOLDS, needed)
    folds = (spec.rows.fold(it / _CALIBRATION_FOLDS, (it + 1) / _CALIBRATION_FOLDS) for it in range(count))
    return [(replace(spec, rows=it[0]), it[1]) for it in folds if all(map(dataset.count, it))]


def _limited(spec: FitSpec, dataset: Dataset, seconds: float | None) -> FitSpec:
    train, spec = spec.settings.train, spec.updated({"train.max_seconds": seconds})
    most = train.rows != "all" and train.max_rows
    return replace(spec, rows=dataset.sample(spec.rows, most)) if most else spec


def _again(rows: Selection, member: FitSpec, chosen: dict[str, Any]) -> FitSpec:
    """Repeats a member's choices, on its validation rows too."""
    chosen = chosen | {"params": member.settings.model.params | chosen.get("params", {})}
    changes = {f"model.{name}": it for name, it in chosen.items()} | {"split.validation": 0}
    return replace(member.updated(changes), rows=rows, validation=None)
