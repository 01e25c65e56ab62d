"""`compare`: score candidates by resampling, choose one, and train it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from tallwide.data.batch import Batch
from tallwide.data.prepare import PreparedTable
from tallwide.data.target import Target
from tallwide.errors import InputError
from tallwide.experiments.candidates import Candidate, candidates_of
from tallwide.experiments.race import RACED_FROM, rungs, survivors
from tallwide.experiments.resampling import Resample, enough_of, resamples
from tallwide.experiments.runner import Runner
from tallwide.experiments.trial import Trial, TrialResult
from tallwide.fitting.single import FitSpec
from tallwide.learners import learner
from tallwide.metrics.estimate import NORMAL_95
from tallwide.metrics.scores import Scores
from tallwide.model.ensemble import scores_of
from tallwide.settings.schema import Settings
from tallwide.summaries import merge_all
from tallwide.training.train import Trained, train

_TEN_FOLDS_UP_TO = 2_000
_RUNG_ROWS, _FINAL_ROWS = 40_000, 100_000
_BLENDED = 3


@dataclass(frozen=True)
class _Standing:
    """A candidate, or an average of several, at one size."""

    parts: list[Candidate]
    findings: list[list[TrialResult]]
    """For each part, one for each resample."""
    scores: Scores

    @property
    def complexity(self) -> tuple[float, float]:
        return sum(learner(it.settings.model.kind).complexity for it in self.parts), self.mean("model_bytes")

    def mean(self, name: str) -> float:
        return float(np.sum([np.mean([getattr(it, name) for it in each]) for each in self.findings]))


def compare(prepared: PreparedTable, settings: Settings, started: float) -> Trained:
    plan, runner = settings.compare, Runner(prepared, settings, "compare", started)
    folds = plan.folds or (10 if runner.rows <= _TEN_FOLDS_UP_TO else 5)
    drawn = resamples(prepared, settings, plan, folds, runner.rows)
    alive = candidates_of(settings)
    small = runner.rows <= min(RACED_FROM, runner.in_memory)
    racing = plan.race and not small and len(alive) > 1
    blending = small and (not plan.candidates if plan.blend is None else plan.blend)

    history: list[dict[str, _Standing]] = []
    sizes = rungs(prepared.dataset.count(drawn[0].rows)) if racing else []
    heat = replace(
        drawn[0],
        assessment=prepared.dataset.sample(drawn[0].assessment, min(_RUNG_ROWS, runner.in_memory // 2)),
    )
    for index, size in enumerate(sizes):
        if len(alive) > 1 and (stood := _assess(runner, alive, [heat], size, refit=False, keep=False)):
            history.append(stood)
            names = survivors(
                [{name: it.scores for name, it in each.items()} for each in history], len(sizes) - index
            )
            alive = [it for it in alive if it.name in names]
    used = [heat]
    if len(alive) > 1 or not history:
        wanted = (
            enough_of(drawn, prepared, _FINAL_ROWS)
            if racing and not (plan.folds or plan.repeats > 1)
            else drawn
        )
        if stood := _assess(runner, alive, wanted, runner.rows, refit=small, keep=blending):
            used, history = wanted, [*history, stood | (_blend(prepared, stood, wanted) if blending else {})]
    if not history:
        raise InputError("study.max_seconds ran out before any candidate was scored. Run it again to go on.")

    finalists = {name: it for name, it in history[-1].items() if it.parts[0] in alive} or history[-1]
    winner = _choose(finalists, plan.choose)
    first, *others = (it.settings for it in finalists[winner].parts)
    trained = train(prepared, first, others)
    common = runner.finish()
    entries = {
        "metric": common["metric"],
        "winner": winner,
        "choose": plan.choose,
        "resampling": {
            "kind": "rolling" if settings.split.time else plan.resampling,
            "resamples": len(used),
            "raced": racing,
        },
        "candidates": _entries(history, winner),
        "race": [
            {"name": name, "rows": it.findings[0][0].rows, "loss": it.scores.loss.value}
            for stood in (history if racing else [])
            for name, it in stood.items()
        ],
        "notes": list(dict.fromkeys(common["notes"] + trained.result["notes"])),
    }
    return replace(trained, result=trained.result | entries)


def _assess(
    runner: Runner,
    candidates: Sequence[Candidate],
    drawn: Sequence[Resample],
    size: int,
    refit: bool,
    keep: bool,
) -> dict[str, _Standing]:
    """The candidates that were scored on every resample in the time allowed."""
    trials = {
        it.name: [
            Trial(
                (it.name, size, index),
                resample.order(FitSpec.of(runner.prepared, it.settings, resample.rows)),
                resample.assessment,
                size,
                transform=resample.weights,
                assessed_with=(resample.weights,),
                refit=refit,
                reading=_kept if keep else None,
            )
            for index, resample in enumerate(drawn)
        ]
        for it in candidates
    }
    rows = "all rows" if size == runner.rows else f"{size:,} rows"
    runner.run(
        [trial for each in trials.values() for trial in each],
        f"Scoring {len(candidates)} candidates on {rows}",
    )
    stood = {}
    for candidate in candidates:
        if all(trial.name in runner.findings for trial in trials[candidate.name]):
            findings = [runner.findings[trial.name] for trial in trials[candidate.name]]
            stood[candidate.name] = _Standing(
                [candidate], [findings], merge_all(it.scores[0] for it in findings)
            )
    return stood


def _kept(predictions: np.ndarray, batch: Batch) -> dict[str, Any]:
    return {"predictions": predictions.tolist()}


def _blend(
    prepared: PreparedTable, stood: Mapping[str, _Standing], drawn: Sequence[Resample]
) -> dict[str, _Standing]:
    by_kind: dict[str, str] = {}
    for name in sorted(stood, key=lambda name: stood[name].scores.plain.loss.value):
        by_kind.setdefault(stood[name].parts[0].settings.model.kind, name)
    if len(names := list(by_kind.values())[:_BLENDED]) < 2:
        return {}
    findings, target, scores = [stood[name].findings[0] for name in names], prepared.target, []
    for resample, *found in zip(drawn, *findings, strict=True):
        predictions = np.mean([it.readings["predictions"] for it in found], axis=0)
        scores.append(
            prepared.dataset.on_rows(
                partial(_score, target, predictions), [resample.assessment], target.columns
            )
        )
    blend = _Standing([stood[name].parts[0] for name in names], findings, merge_all(scores))
    return {" + ".join(names): blend}


def _score(target: Target, predictions: np.ndarray, batch: Batch) -> Scores:
    return scores_of(target, predictions.mean(axis=0), predictions, batch)


def _choose(finalists: Mapping[str, _Standing], rule: str) -> str:
    def loss(name: str) -> float:
        value = finalists[name].scores.loss.value
        return value if math.isfinite(value) else math.inf

    best = min(finalists, key=loss)
    if rule == "best":
        return best
    value, low, high = finalists[best].scores.loss
    near = [name for name in finalists if loss(name) <= value + (high - low) / (2 * NORMAL_95)]
    return min(near or [best], key=lambda name: finalists[name].complexity)


def _entries(history: Sequence[Mapping[str, _Standing]], winner: str) -> list[dict[str, Any]]:
    """Each candidate at the largest size that it reached, paired with the winner there."""
    entries = {}
    for index, stood in enumerate(history):
        for name, it in stood.items():
            loss, first = it.scores.loss, it.findings[0][0]
            entries[name] = {
                "name": name,
                "model": " + ".join(part.settings.model.kind for part in it.parts),
                "chosen": name == winner,
                "dropped": index < len(history) - 1,
                "loss": loss.value,
                "low": loss.low,
                "high": loss.high,
                "difference": it.scores.loss_less(stood[winner].scores)._asdict()
                if winner in stood
                else None,
                "metrics": {metric: estimate.value for metric, (estimate, _) in it.scores.metrics().items()},
                "rows": first.rows,
                "fit_seconds": it.mean("seconds"),
                "scoring_microseconds": 1e6
                * it.mean("scoring_seconds")
                * len(it.findings[0])
                / it.scores.rows,
                "model_bytes": round(it.mean("model_bytes")),
                "settled_on": first.details if len(it.parts) == 1 else {},
                "stage": index,
            }
    return sorted(entries.values(), key=lambda entry: (-entry["stage"], entry["loss"]))
