"""`predict` and `evaluate` over a whole source: across a team, or in this process without one."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from operator import itemgetter
from typing import TYPE_CHECKING, Any

import numpy as np

from tallwide import progress
from tallwide.data.source import Partition, Source
from tallwide.errors import InputError
from tallwide.metrics.entries import report_metrics
from tallwide.model import scoring
from tallwide.model.ensemble import Ensemble
from tallwide.model.outputs import output_names
from tallwide.output import Folder
from tallwide.summaries import merge

if TYPE_CHECKING:
    from tallwide.team import Team


def predict_source(
    model: Ensemble, keep: Sequence[str], out: Folder, source: Source, team: "Team | None"
) -> dict[str, Any]:
    kept = scoring.kept_names(model, source.schema, keep)
    partitions = source.partitions(
        list(dict.fromkeys([*scoring.expected_kinds(model), *kept])), team.threads if team else 1
    )
    names = [f"part-{index:0{max(5, len(str(len(partitions))))}}" for index in range(len(partitions))]
    reachable = not out.local or team is None or team.ours
    tasks = [
        partial(scoring.predict_partition, partition, kept, out if reachable else None, name)
        for partition, name in zip(partitions, names, strict=True)
    ]
    total = scoring.Tally()
    for ask in _run(tasks, partitions, model, source, team, "Predicting"):
        tally, waiting = ask(itemgetter(0, 1))
        total = merge(total, tally)
        for name in waiting:
            out.write(name, ask(partial(_waiting_file, name)))
    notes = [
        f"The kept column {column!r} is written as {name!r}, since an output has its name."
        for column, name in kept.items()
        if column != name
    ]
    return {
        "rows": total.rows,
        "columns": [*kept.values(), *output_names(model)],
        "unseen_levels": total.unseen_levels,
        "outside_domain": total.flagged,
        "notes": notes + _input_notes(model, source, total),
    }


def evaluate_source(model: Ensemble, source: Source, team: "Team | None") -> dict[str, Any]:
    target = model.target
    weighted = target.weight in source.schema.types
    columns = [name for name in model.columns if weighted or name != target.weight]
    partitions = source.partitions(columns, team.threads if team else 1)
    tasks = [
        partial(scoring.evaluate_partition, each, number, weighted) for number, each in enumerate(partitions)
    ]
    total = scoring.Tally()
    for ask in _run(tasks, partitions, model, source, team, "Evaluating"):
        total = merge(total, ask(None))
    if not total.rows:
        raise InputError(f"{source.name} has no row with a usable {target.name!r} to evaluate on.")
    notes = _input_notes(model, source, total)
    if target.weight and not weighted:
        notes.append(f"The weight column {target.weight!r} is absent, so every row counts alike.")
    if total.unknown_class:
        notes.append(
            f"{total.unknown_class:,} rows have a class that training never saw, and count as errors."
        )
    return {
        "target": target.name,
        "task": target.task,
        "rows": total.rows,
        "skipped": total.skipped,
        **evaluation(model, total),
        "unseen_levels": total.unseen_levels,
        "notes": notes
        + ["Only control rows count: `prediction` is the outcome with no contact."] * bool(model.uplift),
    }


def evaluation(model: Ensemble, tally: scoring.Tally | None) -> dict[str, Any]:
    """The entries that `train` gives for its test rows too."""
    if tally is None:
        return report_metrics(None, model.target) | {"domain": None, "coverage": None}
    assert model.domain and tally.points
    domain = {
        side: {"rows": it.rows, "loss": it.loss.value, "low": it.loss.low, "high": it.loss.high}
        for side, it in tally.by_side.items()
    }
    plot = {
        "training": model.domain.training_points,
        "new": tally.points.values[np.argsort(tally.points.keys)].round(2),
    }
    return report_metrics(tally.scores, model.target) | {
        "domain": {"inside": None, "outside": None, **domain, "reasons": tally.flagged, "points": plot},
        "coverage": tally.covered / tally.rows if model.intervals else None,
    }


def _run(
    tasks: Sequence[Callable[..., Any]],
    partitions: list[Partition],
    model: Ensemble,
    source: Source,
    team: "Team | None",
    label: str,
) -> Iterator[Callable[[Any], Any]]:
    """For each task as it ends, the function that fetches a part of its result, or with `None` the whole."""
    payloads = [source.payloads_of(partition) for partition in partitions]
    if team is None:
        for task, own in zip(tasks, payloads, strict=True):
            yield partial(lambda whole, part: part(whole) if part else whole, task(model, own))
        return
    shared = team.share(model)
    futures = (team.submit(task, shared, own) for task, own in zip(tasks, payloads, strict=True))
    with progress.stage(f"{label} {source.rows:,} rows", len(tasks)) as advance:
        for _, future in team.completed(futures, window=2 * team.threads):
            yield partial(
                lambda whole, part: team.result(team.submit(part, whole) if part else whole), future
            )
            advance(1)


def _waiting_file(name: str, predicted: tuple[Any, ...]) -> bytes:
    return predicted[2][name].tobytes()


def _input_notes(model: Ensemble, source: Source, tally: scoring.Tally) -> list[str]:
    unseen = [
        f"{rows:,} rows have a level of {name!r} that training never saw; it is scored as a rare level."
        for name, rows in tally.unseen_levels.items()
    ]
    return unseen + source.schema.missing_notes(model.predictors)
