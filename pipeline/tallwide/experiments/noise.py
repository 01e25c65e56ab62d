"""`study noise`: how each learner's loss grows as noise is added."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import cycle, islice
from typing import Any

import numpy as np

from tallwide.augment.noise import Noise
from tallwide.augment.outcome import OutcomeNoise
from tallwide.augment.permute import Permutation, copy_name
from tallwide.data.batch import Batch
from tallwide.data.prepare import PreparedTable
from tallwide.errors import InputError
from tallwide.experiments.floor import floor_sentence, noise_floor
from tallwide.experiments.holdout import Holdout, pooled_loss
from tallwide.experiments.trial import Trial
from tallwide.metrics.scores import Scores
from tallwide.settings.schema import AugmentSettings, Settings

_PANEL = ("linear", "tree", "forest", "boosted")
_DEFAULT_ROWS = 20_000
_DONOR_ROWS = 5_000
_MOST_COPIES = 2_000


@dataclass(frozen=True)
class _Point:
    """Which score of which trial is a point of the study."""

    trial: Trial
    assessment: int
    level: float
    where: str
    augmented: bool = False


def study_noise(prepared: PreparedTable, settings: Settings, started: float) -> dict[str, Any]:
    study, dataset = settings.study, prepared.dataset
    if prepared.target.exposure or (study.on == "outcome" and prepared.target.power):
        raise InputError(
            "Noise on the outcome would make counts and amounts negative, and the noise floor allows for no "
            "exposure. Run this study with RMSE, and with any exposure as a predictor."
        )
    holdout = Holdout(prepared, settings, "noise", started)
    size, kinds = min(holdout.available, study.max_rows or _DEFAULT_ROWS), holdout.kinds(_PANEL)
    sample = dataset.on_sample(lambda it: it, holdout.spec.rows, holdout.spec.columns, _DONOR_ROWS)
    specs = holdout.specs_for(kinds, size)
    # The floor's upper bound needs each learner on the data as it is, whichever levels were asked for.
    clean = [Trial((kind, 0.0, False, False), it, holdout.assessment, size) for kind, it in specs.items()]
    design = {"outcome": _on_outcome, "predictors": _on_predictors, "irrelevant": _with_irrelevant}[study.on]
    wanted = [point for trial in clean for point in design(trial, sample, study.levels)]
    trials = {trial.name: trial for trial in [*clean, *(it.trial for it in wanted)]}
    holdout.run(list(trials.values()), "Fitting with added noise")

    points = []
    by_level: dict[tuple[str, float], Scores] = {}
    for it in wanted:
        if result := holdout.results.get(it.trial.name):
            kind = it.trial.name[0]
            scores = result.scores[it.assessment]
            loss = pooled_loss([result], it.assessment)
            point = {"model": kind, "level": it.level, "where": it.where, "augmented": it.augmented}
            point |= {"loss": loss.value, "low": loss.low, "high": loss.high, **_fit_quality(scores)}
            points.append(
                point | ({"clean_loss": result.scores[0].loss.value} if study.on == "outcome" else {})
            )
            if it.where in ("both", study.on) and not it.augmented:
                by_level[kind, it.level] = scores
    as_given = [holdout.results[it.name].scores[0].default for it in clean if it.name in holdout.results]
    floor = noise_floor(holdout, min(as_given, key=lambda it: it.loss.value, default=None))
    return holdout.finish() | {
        "on": study.on,
        "rows": size,
        "points": points,
        "floor": floor,
        "answer": floor_sentence(floor),
        "simple_model_catches_up": _catching_up(by_level),
    }


def _varied(
    clean: Trial, level: float, noisy: bool = False, augmented: bool = False, **changes: Any
) -> Trial:
    return replace(clean, name=(clean.name[0], level, noisy, augmented), **changes)


def _on_outcome(clean: Trial, sample: Batch, levels: list[float] | None) -> Iterator[_Point]:
    target = clean.spec.target
    if target.task == "regression":
        spread = float(target.outcomes(sample.columns).std())
        levels = levels or [float(f"{spread * share:.2g}") for share in (0, 0.25, 0.5, 1, 1.5)]
    elif max(levels := levels or [0, 0.05, 0.1, 0.2, 0.3]) > 1:
        raise InputError("For classes, study.levels are the shares of labels to flip, from 0 to 1.")
    for level in _distinct(levels):
        noise = OutcomeNoise(target, level) if level else None
        yield _Point(_varied(clean, level, transform=noise, assessed_with=(None, noise)), 1, level, "outcome")


def _on_predictors(clean: Trial, sample: Batch, levels: list[float] | None) -> Iterator[_Point]:
    numeric = [
        name for name, kind in clean.spec.offered.kinds.items() if kind == "number" and name in sample.columns
    ]
    if not numeric:
        raise InputError(
            "There is no numeric predictor to add noise to. Try --on outcome or --on irrelevant."
        )
    levels = _distinct(levels or [0, 0.25, 0.5, 1])
    noises = [
        replace(Noise.of(AugmentSettings(noise=level), sample, numeric), purpose="measure")
        for level in levels
    ]
    clean = replace(clean, assessed_with=(None, *noises))
    for index, (level, noise) in enumerate(zip(levels, noises, strict=True), 1):
        for augmented in (False, True):
            changes = (
                {"augment": AugmentSettings(noise=noise.deviations, copies=1)} if augmented and level else {}
            )
            on_clean = _varied(
                clean, level, False, True, spec=clean.spec.updated(changes), assessed_with=(None, noise)
            )
            on_noisy = _varied(on_clean, level, True, augmented, transform=noise)
            yield _Point(*((on_clean, 1) if changes else (clean, index)), level, "new data", augmented)
            for assessment, where in enumerate(("training", "both")):
                yield _Point(*((on_noisy, assessment) if level else (clean, 0)), level, where, augmented)


def _with_irrelevant(clean: Trial, sample: Batch, levels: list[float] | None) -> Iterator[_Point]:
    names, levels = sorted(set(clean.spec.offered.names) & set(sample.columns)), levels or [0, 10, 50, 200]
    if any(level != int(level) or level > _MOST_COPIES for level in levels):
        raise InputError(f"For irrelevant predictors, study.levels are whole numbers up to {_MOST_COPIES:,}.")
    for level in _distinct(levels):
        sources = {
            copy_name(name, index): name for index, name in enumerate(islice(cycle(names), int(level)))
        }
        copies = Permutation(sample.columns, sources) if level else None
        wider = _varied(
            clean, level, spec=clean.spec.with_copies(sources), transform=copies, assessed_with=(copies,)
        )
        yield _Point(wider, 0, level, "irrelevant")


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
    return {name: scores.default.metrics()[name][0].value}


def _distinct(levels: list[float]) -> list[float]:
    return np.unique(np.array(levels, float)).tolist()
