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
from tallwide.experiments.race import RACED_FROM, has_clear_winner, rungs, survivors
from tallwide.experiments.resampling import Resample, enough_of, resamples
from tallwide.experiments.runner import TrialRunner
from tallwide.experiments.trial import Trial, TrialResult
from tallwide.learners import learner
from tallwide.learners.base import FitSpec
from tallwide.metrics.estimate import NORMAL_95
from tallwide.metrics.scores import Scores
from tallwide.model.ensemble import scores_of
from tallwide.settings.schema import BlendSettings, Settings
from tallwide.summaries import merge_all
from tallwide.training.train import Trained, train

_TEN_FOLDS_UP_TO = 2_000
_RUNG_ROWS, _FINAL_ROWS = 40_000, 100_000
_BLENDED = 3


@dataclass(frozen=True)
class _Scored:
    """A candidate, or an average of several, at one size."""

    parts: list[Candidate]
    results: list[list[TrialResult]]
    """For each part, one for each resample."""
    scores: Scores

    @property
    def complexity(self) -> tuple[float, float]:
        return sum(learner(it.settings.model.kind).complexity for it in self.parts), self.mean("model_bytes")

    def mean(self, name: str) -> float:
        return float(np.sum([np.mean([getattr(it, name) for it in each]) for each in self.results]))


Round = dict[str, _Scored]
"""The candidates that were scored at one size, by name."""


def compare(prepared: PreparedTable, settings: Settings, started: float) -> Trained:
    options, runner = settings.compare, TrialRunner(prepared, settings, "compare", started)
    drawn = resamples(
        prepared, settings, options, options.folds or (10 if runner.rows <= _TEN_FOLDS_UP_TO else 5)
    )
    alive, history = candidates_of(settings), list[Round]()
    small = runner.rows <= min(RACED_FROM, runner.in_memory)
    if racing := options.race and not small and len(alive) > 1:
        alive, history = _race(runner, alive, drawn[0])
        if not (options.folds or options.repeats > 1):
            drawn = enough_of(drawn, prepared, _FINAL_ROWS)
            if len(alive) > 1 and has_clear_winner(_scores(_final_round(runner, alive, drawn[:1], False))):
                drawn = drawn[:1]
    blending = small and (not options.candidates if options.blend is None else options.blend)
    final = _final_round(runner, alive, drawn, blending) if len(alive) > 1 or not history else {}
    history += [final] if final else []
    if not history:
        raise InputError("study.max_seconds ran out before any candidate was scored. Run it again to go on.")

    finalists = {name: it for name, it in history[-1].items() if it.parts[0] in alive} or history[-1]
    winner = _choose(finalists, options.choose)
    first, *others = (it.settings for it in finalists[winner].parts)
    trained = train(prepared, first.updated({"blend": list(map(BlendSettings.of, others))}))
    kind = "rolling" if settings.split.time else options.resampling
    how = {"kind": kind, "resamples": len(drawn) if final else 1, "raced": racing}
    return replace(trained, result=_result(trained, runner, history, winner, how))


def _race(
    runner: TrialRunner, alive: list[Candidate], resample: Resample
) -> tuple[list[Candidate], list[Round]]:
    """On one resample, and with one fit for each candidate, since it only has to find the hopeless."""
    dataset, history = runner.prepared.dataset, dict[int, Round]()
    assessment = dataset.sample(resample.assessment, min(_RUNG_ROWS, runner.in_memory // 4))
    resample, rows = replace(resample, assessment=assessment), dataset.count(resample.rows)
    specs = {
        name: it[0].updated({"train.folds": 1}) for name, it in _specs(runner, alive, [resample]).items()
    }
    for size in rungs(rows):
        trials = {it.name: [resample.trial((it.name, size), specs[it.name], size)] for it in alive}
        if len(alive) > 1 and (scored := _scored(runner, alive, trials, f"{size:,} rows")):
            history[size] = scored
            names = survivors({at: _scores(each) for at, each in history.items()}, rows)
            alive = [it for it in alive if it.name in names]
    return alive, list(history.values())


def _scores(scored: Round) -> dict[str, Scores]:
    return {name: it.scores for name, it in scored.items()}


def _final_round(runner: TrialRunner, alive: list[Candidate], drawn: list[Resample], blending: bool) -> Round:
    trials = {
        name: [
            resample.trial((name, "final", index), spec, runner.rows, statistics=_kept if blending else None)
            for index, (resample, spec) in enumerate(zip(drawn, specs, strict=True))
        ]
        for name, specs in _specs(runner, alive, drawn).items()
    }
    scored = _scored(runner, alive, trials, "all rows")
    return scored | _blend(runner.prepared, scored, drawn) if blending else scored


def _specs(
    runner: TrialRunner, candidates: list[Candidate], drawn: list[Resample]
) -> dict[str, list[FitSpec]]:
    """Each resample's pilots see only its own rows, or screening would flatter the loss."""
    specs = [
        replace(runner.spec, settings=it.settings, rows=each.rows) for it in candidates for each in drawn
    ]
    piloted = iter(runner.piloted(specs))
    return {it.name: [next(piloted) for _ in drawn] for it in candidates}


def _scored(
    runner: TrialRunner, candidates: list[Candidate], trials: dict[str, list[Trial]], rows: str
) -> Round:
    """The candidates that finished every trial in the time allowed."""
    runner.run(
        [it for each in trials.values() for it in each], f"Scoring {len(candidates)} candidates on {rows}"
    )
    scored = {}
    for candidate in candidates:
        if all(trial.name in runner.results for trial in trials[candidate.name]):
            results = [runner.results[trial.name] for trial in trials[candidate.name]]
            scored[candidate.name] = _Scored(
                [candidate], [results], merge_all(it.scores[0] for it in results)
            )
    return scored


def _result(
    trained: Trained, runner: TrialRunner, history: list[Round], winner: str, how: dict[str, Any]
) -> dict[str, Any]:
    common = runner.finish()
    return trained.result | {
        "metric": common["metric"],
        "winner": winner,
        "choose": runner.settings.compare.choose,
        "resampling": how,
        "candidates": _entries(history, winner),
        "race": [
            {"name": name, "rows": it.results[0][0].rows, "loss": it.scores.loss.value}
            for scored in (history if how["raced"] else [])
            for name, it in scored.items()
        ],
        "notes": list(dict.fromkeys(common["notes"] + trained.result["notes"])),
    }


def _kept(predictions: np.ndarray, batch: Batch) -> dict[str, Any]:
    return {"predictions": predictions.tolist()}


def _blend(
    prepared: PreparedTable, scored: Mapping[str, _Scored], drawn: Sequence[Resample]
) -> dict[str, _Scored]:
    by_kind: dict[str, str] = {}
    for name in sorted(scored, key=lambda name: scored[name].scores.plain.loss.value):
        by_kind.setdefault(scored[name].parts[0].settings.model.kind, name)
    if len(names := list(by_kind.values())[:_BLENDED]) < 2:
        return {}
    results, target, scores = [scored[name].results[0] for name in names], prepared.target, []
    for resample, *found in zip(drawn, *results, strict=True):
        predictions = np.mean([it.statistics["predictions"] for it in found], axis=0)
        scores.append(
            prepared.dataset.on_rows(
                partial(_score, target, predictions), [resample.assessment], target.columns
            )
        )
    blend = _Scored([scored[name].parts[0] for name in names], results, merge_all(scores))
    return {" + ".join(names): blend}


def _score(target: Target, predictions: np.ndarray, batch: Batch) -> Scores:
    return scores_of(target, predictions.mean(axis=0), predictions, batch)


def _choose(finalists: Mapping[str, _Scored], rule: str) -> str:
    def loss(name: str) -> float:
        value = finalists[name].scores.loss.value
        return value if math.isfinite(value) else math.inf

    best = min(finalists, key=loss)
    if rule == "best":
        return best
    value, low, high = finalists[best].scores.loss
    near = [name for name in finalists if loss(name) <= value + (high - low) / (2 * NORMAL_95)]
    return min(near or [best], key=lambda name: finalists[name].complexity)


def _entries(history: Sequence[Mapping[str, _Scored]], winner: str) -> list[dict[str, Any]]:
    """Each candidate at the largest size that it reached, paired with the winner there."""
    entries = {}
    for index, scored in enumerate(history):
        for name, it in scored.items():
            loss, first = it.scores.loss, it.results[0][0]
            entries[name] = {
                "name": name,
                "model": " + ".join(part.settings.model.kind for part in it.parts),
                "chosen": name == winner,
                "dropped": index < len(history) - 1,
                "loss": loss.value,
                "low": loss.low,
                "high": loss.high,
                "difference": it.scores.loss_less(scored[winner].scores)._asdict()
                if winner in scored
                else None,
                "metrics": {metric: estimate.value for metric, (estimate, _) in it.scores.metrics().items()},
                "rows": first.rows,
                "fit_seconds": it.mean("seconds"),
                "scoring_microseconds": 1e6
                * it.mean("scoring_seconds")
                * len(it.results[0])
                / it.scores.rows,
                "model_bytes": round(it.mean("model_bytes")),
                "settled_on": first.details if len(it.parts) == 1 else {},
                "stage": index,
            }
    return sorted(entries.values(), key=lambda entry: (-entry["stage"], entry["loss"]))
