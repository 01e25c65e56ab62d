"""`study noise`: how each learner's loss grows as noise is added."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import cycle, islice
from typing import Any

import numpy as np

from tallwide.augment.noise import Noise
from tallwide.augment.outcome import OutcomeNoise
from tallwide.augment.permute import Permutation, copy_name
from tallwide.data.batch import Batch, Selection
from tallwide.data.prepare import PreparedTable
from tallwide.errors import InputError
from tallwide.experiments.floor import floor_sentence, noise_floor
from tallwide.experiments.holdout import Holdout, pooled_loss
from tallwide.experiments.trial import Trial
from tallwide.fitting.single import FitSpec
from tallwide.metrics.scores import Scores
from tallwide.settings.schema import AugmentSettings, Settings

_PANEL = ("linear", "tree", "forest", "boosted")
_DEFAULT_ROWS = 20_000
_DONOR_ROWS = 5_000
_MOST_COPIES = 2_000


@dataclass(frozen=True)
class _Reading:
    """Which score of which trial is a point of the study."""

    trial: Trial
    assessment: int
    level: float
    where: str
    augmented: bool = False


def study_noise(prepared: PreparedTable, settings: Settings, started: float) -> dict[str, Any]:
    study = settings.study
    holdout = Holdout(prepared, settings, "noise", started)
    size = min(holdout.available, study.max_rows or _DEFAULT_ROWS)
    sample = prepared.dataset.on_sample(_unchanged, holdout.order.rows, holdout.order.columns, _DONOR_ROWS)
    design = {"outcome": _on_outcome, "predictors": _on_predictors, "irrelevant": _with_irrelevant}[study.on]
    readings = [
        reading
        for kind in holdout.kinds(_PANEL)
        for reading in design(holdout.order_for(kind), holdout.assessment, size, sample, study.levels)
    ]
    # The floor's upper bound needs each learner on the data as it is, whichever levels were asked for.
    clean = [
        Trial((kind, 0.0, False, False), holdout.order_for(kind), holdout.assessment, size)
        for kind in holdout.kinds(_PANEL)
    ]
    trials = {trial.name: trial for trial in [*clean, *(reading.trial for reading in readings)]}
    holdout.run(list(trials.values()), "Fitting with added noise")

    points = []
    scores: dict[tuple[str, float], Scores] = {}
    for reading in readings:
        if found := holdout.findings.get(reading.trial.name):
            kind, found = reading.trial.order.learner.kind, found.scores[reading.assessment]
            loss = pooled_loss([found], reading.assessment)
            point = {
                "model": kind,
                "level": reading.level,
                "where": reading.where,
                "augmented": reading.augmented,
            }
            point |= {"loss": loss.value, "low": loss.low, "high": loss.high, **_fit_quality(found)}
            points.append(
                point | ({"clean_loss": found.scores[0].loss.value} if study.on == "outcome" else {})
            )
            if reading.where in ("both", study.on) and not reading.augmented:
                scores[kind, reading.level] = found
    as_given = [holdout.findings[it.name].scores[0].plain for it in clean if it.name in holdout.findings]
    floor = noise_floor(holdout, min(as_given, key=lambda it: it.loss.value, default=None))
    return holdout.finish() | {
        "on": study.on,
        "rows": size,
        "points": points,
        "floor": floor,
        "answer": floor_sentence(floor),
        "simple_model_catches_up": _catching_up(scores),
    }


def _on_outcome(
    order: FitSpec, held: Selection, size: int, sample: Batch, levels: list[float] | None
) -> Iterator[_Reading]:
    target = order.target
    if target.task == "regression":
        spread = float(target.outcomes(sample.columns).std())
        levels = levels or [float(f"{spread * share:.2g}") for share in (0, 0.25, 0.5, 1, 1.5)]
    elif max(levels := levels or [0, 0.05, 0.1, 0.2, 0.3]) > 1:
        raise InputError("For classes, study.levels are the shares of labels to flip, from 0 to 1.")
    for level in _distinct(levels):
        noise = OutcomeNoise(target, level) if level else None
        trial = Trial((order.learner.kind, level, False, False), order, held, size, 0, noise, (None, noise))
        yield _Reading(trial, 1, level, "outcome")


def _on_predictors(
    order: FitSpec, held: Selection, size: int, sample: Batch, levels: list[float] | None
) -> Iterator[_Reading]:
    numeric = [name for name, kind in order.predictors.kinds.items() if kind == "number"]
    if not numeric:
        raise InputError(
            "There is no numeric predictor to add noise to. Try --on outcome or --on irrelevant."
        )
    levels = _distinct(levels or [0, 0.25, 0.5, 1])
    noises = [
        replace(Noise.of(AugmentSettings(noise=level), sample, numeric), purpose="measure")
        for level in levels
    ]
    clean = Trial((order.learner.kind, 0.0, False, False), order, held, size, 0, None, (None, *noises))
    for index, (level, noise) in enumerate(zip(levels, noises, strict=True), 1):
        for augmented in (False, True):
            taught = (
                replace(order, augment=AugmentSettings(noise=noise.deviations, copies=1))
                if augmented and level
                else order
            )
            on_clean = Trial(
                (order.learner.kind, level, False, True), taught, held, size, 0, None, (None, noise)
            )
            on_noisy = Trial(
                (order.learner.kind, level, True, augmented), taught, held, size, 0, noise, (None, noise)
            )
            new_data = (on_clean, 1) if augmented and level else (clean, index)
            yield _Reading(*new_data, level, "new data", augmented)
            for assessment, where in enumerate(("training", "both")):
                yield _Reading(*((on_noisy, assessment) if level else (clean, 0)), level, where, augmented)


def _with_irrelevant(
    order: FitSpec, held: Selection, size: int, sample: Batch, levels: list[float] | None
) -> Iterator[_Reading]:
    names = order.predictors.names
    levels = levels or [0, 10, 50, 200]
    if any(level != int(level) or level > _MOST_COPIES for level in levels):
        raise InputError(f"For irrelevant predictors, study.levels are whole numbers up to {_MOST_COPIES:,}.")
    for level in _distinct(levels):
        sources = {
            copy_name(name, index): name
            for index, name in enumerate(islice(cycle(sorted(names)), int(level)))
        }
        copies = Permutation(sample.columns, sources) if level else None
        wider = replace(order, predictors=order.predictors.with_copies(sources))
        yield _Reading(
            Trial((order.learner.kind, level, False, False), wider, held, size, 0, copies, (copies,)),
            0,
            level,
            "irrelevant",
        )


def _catching_up(scores: dict[tuple[str, float], Scores]) -> dict[str, Any] | None:
    """The lowest level from which the linear model is never measurably worse than the best complex one."""
    levels = sorted(level for kind, level in scores if kind == "linear")
    rivals = [kind for kind, level in scores if kind != "linear" and levels and level == levels[0]]
    if not rivals:
        return None
    rival = min(rivals, key=lambda kind: scores[kind, levels[0]].loss.value)
    caught_up = None
    for level in reversed([level for level in levels if (rival, level) in scores]):
        if scores["linear", level].loss_less(scores[rival, level]).low > 0:
            break
        caught_up = level
    return {"simple": "linear", "complex": rival, "level": caught_up}


def _fit_quality(scores: Scores) -> dict[str, float]:
    name = "r2" if scores.is_regression else "accuracy"
    return {name: scores.metrics()[name][0].value}


def _distinct(levels: list[float]) -> list[float]:
    return np.unique(np.array(levels, float)).tolist()


def _unchanged(sample: Batch) -> Batch:
    return sample
