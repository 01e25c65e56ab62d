"""`study size`: the loss and time of fits over a grid of rows and predictors."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from tallwide.data.ingest import MAX_CLASSES
from tallwide.data.prepare import PreparedTable
from tallwide.data.roles import predictor_groups
from tallwide.errors import InputError
from tallwide.experiments import size_verdict
from tallwide.experiments.holdout import Holdout, pooled_loss
from tallwide.experiments.segments import segment_curves, segment_losses
from tallwide.experiments.size_lines import Line, Point, leader, lines_of
from tallwide.experiments.trial import Trial
from tallwide.learners.base import FitSpec
from tallwide.settings.losses import loss_label
from tallwide.settings.schema import Settings

_PANEL = ("boosted", "linear")
_DOUBLINGS = 7
_LEAST_ROWS = 100
_REPEATED_ROWS = 16_000
_MOST_REPEATS = 4
_RANDOM_SUBSET_ROWS = 50_000
_RANDOM_ORDERS = 2


@dataclass(frozen=True)
class _Subset:
    axis: str
    names: list[str]
    label: str | int | None = None


def study_size(prepared: PreparedTable, settings: Settings, started: float) -> dict[str, Any]:
    study = settings.study
    classes = prepared.target.name if prepared.target.task == "classification" else None
    holdout = Holdout(prepared, settings, "size", started, study.segment or classes)
    if holdout.segment and prepared.ingested.distinct[holdout.segment].values is None:
        raise InputError(
            f"study.segment names {holdout.segment!r}, which has more than {MAX_CLASSES} values."
        )
    sizes, both_axes = _sizes(holdout), study.predictors != "all"
    specs = holdout.specs_for(holdout.kinds(_PANEL), sizes[-1])
    by_segment = partial(segment_losses, prepared.target, holdout.segment) if holdout.segment else None
    trials = [
        Trial(
            (kind, "rows", size, None, None, repeat),
            spec,
            holdout.assessment,
            size,
            repeat,
            statistics=by_segment,
        )
        for size in sizes
        for kind, spec in specs.items()
        for repeat in range(min(study.repeats or _repeats(size, spec), holdout.available // size))
    ]
    holdout.run(trials, "Fitting more and more rows", time_share=0.6 if both_axes else 1)
    points = _points(holdout, trials)
    if both_axes and points:
        narrower = _predictor_trials(holdout, specs, leader(lines_of(points), sizes[-1]))
        holdout.run([it for it in narrower if it.name not in holdout.results], "Fitting fewer predictors")
        points += _points(holdout, narrower)
    result = holdout.finish()
    if study.rows and max(study.rows) > sizes[-1]:
        limit = "study.max_rows allows" if sizes[-1] < holdout.available else "are left for training"
        result["notes"].append(
            f"study.rows goes beyond the {sizes[-1]:,} rows that {limit}, so it ends there."
        )
    if sizes[-1] < holdout.available:
        result["notes"].append(
            f"The verdict is for {sizes[-1]:,} rows, as asked. The table already has {holdout.available:,}."
        )
    metric = loss_label(result["metric"])
    return result | {
        "points": [point.entry() for point in points if point.axis != "all"],
        **size_verdict.conclude(points, study, sizes[-1], metric, holdout.threads_for),
        "segment": holdout.segment,
        "segments": segment_curves(holdout, [it for it in points if it.axis == "rows"]),
    }


def _sizes(holdout: Holdout) -> list[int]:
    study = holdout.settings.study
    most = min(holdout.available, study.max_rows or holdout.available)
    if study.rows:
        return sorted({min(size, most) for size in study.rows})
    halvings = min(
        max(math.floor(math.log2(most / _LEAST_ROWS)), 2), _DOUBLINGS + max(0, round(math.log2(most / 1e6)))
    )
    return sorted({max(most >> step, 2) for step in range(halvings + 1)})


def _repeats(size: int, spec: FitSpec) -> int:
    """An average of several members already varies less."""
    return max(1, min(_MOST_REPEATS, _REPEATED_ROWS // size) // (2 if spec.settings.train.folds != 1 else 1))


def _predictor_trials(holdout: Holdout, specs: dict[str, FitSpec], best: Line) -> list[Trial]:
    """The best learner at the largest size that time allows, and every learner at a smaller one.

    Each is one fit, not an average. Random subsets decide nothing, so they get no large fits.
    """
    singles = {kind: spec.updated({"train.folds": 1}) for kind, spec in specs.items()}
    sizes, cheap = [it.rows for it in best.points], min(_RANDOM_SUBSET_ROWS, holdout.in_memory)

    def trials_at(size: int, kinds: Iterable[str]) -> list[Trial]:
        gains = holdout.results[best.model, "rows", size, None, None, 0].gains
        ranked = sorted(gains, key=lambda name: (-gains[name], name))
        for kind in kinds:
            same = holdout.results.get((kind, "rows", size, None, None, 0))
            if same and specs[kind].settings.train.folds == 1:
                holdout.results[kind, "all", size, len(ranked), None, 0] = same
        return [
            Trial(
                (kind, it.axis, size, len(it.names), it.label, 0),
                singles[kind].on(it.names),
                holdout.assessment,
                size,
            )
            for it in (_Subset("all", ranked), *_subsets(holdout, ranked))
            for kind in kinds
            if size <= cheap or it.axis != "random"
        ]

    def have_time(trials: list[Trial]) -> bool:
        return holdout.has_time_for([it for it in trials if it.name not in holdout.results])

    sizes = [it for it in sizes if (best.model, "rows", it, None, None, 0) in holdout.results]
    while len(sizes) > 1 and not have_time(trials_at(sizes[-1], [best.model])):
        sizes.pop()
    trials = [it for size in sizes[-1:] for it in trials_at(size, [best.model])]
    smaller = [it for it in sizes[:-2] if it <= cheap]
    both = trials + (trials_at(smaller[-1], list(specs)) if smaller else [])
    return both if have_time(both) else trials


def _subsets(holdout: Holdout, ranked: list[str]) -> Iterable[_Subset]:
    ways, count = holdout.settings.study.predictors, len(ranked)
    counts = sorted({max(1, count // 8), max(1, count // 4), math.ceil(count / 2)} - {0, count})
    if ways in ("auto", "random"):
        draw = np.random.default_rng(holdout.settings.seed)
        for index in range(_RANDOM_ORDERS):
            # An order and its reverse, so that between them the two halves hold every predictor once.
            shuffled = draw.permutation(sorted(ranked)).tolist()
            for side, order in enumerate((shuffled, shuffled[::-1])):
                wanted = counts if index == 0 else counts[-1:]
                yield from (_Subset("random", order[:size], 2 * index + side) for size in wanted)
    if ways != "groups":
        yield from (_Subset("importance", ranked[:size]) for size in counts)
    if ways in ("auto", "groups"):
        for name, members in predictor_groups(holdout.prepared.roles, holdout.settings).items():
            yield _Subset("without group", [it for it in ranked if it not in members], name)


def _points(holdout: Holdout, trials: Sequence[Trial]) -> list[Point]:
    """Repeats and random subsets of one size become one point."""
    alike: dict[tuple[Any, ...], list[Any]] = {}
    for trial in trials:
        kind, axis, size, count, label, _ = trial.name
        if found := holdout.results.get(trial.name):
            alike.setdefault(
                (kind, axis, size, count, label if axis == "without group" else None), []
            ).append(found)
    usable = max((len(found.gains) for found in holdout.results.values()), default=0)
    points = [
        Point(kind, axis, size, usable if count is None else count, group, pooled_loss(found), found)
        for (kind, axis, size, count, group), found in alike.items()
    ]
    return sorted(points, key=lambda it: (it.axis != "rows", it.axis, it.rows, it.predictors))
