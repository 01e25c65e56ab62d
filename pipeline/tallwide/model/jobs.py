"""`predict` and `evaluate` over a whole source: across workers, or in this process without any."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from operator import itemgetter
from typing import TYPE_CHECKING, Any

import numpy as np

from tallwide import progress
from tallwide.data.io.source import Partition, Source
from tallwide.data.schema import Kind
from tallwide.data.segments import SAMPLE_ROWS, Segments
from tallwide.data.values import to_values
from tallwide.errors import InputError
from tallwide.metrics.entries import confusion_entries, report_metrics
from tallwide.model import scoring
from tallwide.model.breakdowns import LEAST_UNITS, loss_entry, segment_entries
from tallwide.model.ensemble import Ensemble
from tallwide.model.labelled import LabelledReader, sample_rows, sample_times
from tallwide.output import Folder
from tallwide.settings.schema import Settings
from tallwide.summaries import merge, merge_all

if TYPE_CHECKING:
    from tallwide.execution.workers import Workers


def predict_source(
    scorer: scoring.Scorer,
    keep: Sequence[str],
    out: Folder,
    source: Source,
    workers: "Workers | None",
    chosen: Sequence[tuple[Partition, Any]] = (),
) -> dict[str, Any]:
    """`chosen` limits it to some partitions, each with a future of the positions of the rows wanted."""
    model, kept = scorer.model, scorer.kept_names(source.schema, keep)
    partitions = source.partitions(
        list(dict.fromkeys([*scoring.expected_kinds(model), *kept])), workers.threads if workers else 1
    )
    partitions = [replace(partitions[0], spans=it.spans) for it, _ in chosen] or partitions
    names = [f"part-{index:0{max(5, len(str(len(partitions))))}}" for index in range(len(partitions))]
    reachable = not out.local or workers is None or workers.ours
    tasks = [
        partial(scoring.predict_partition, partition, kept, out if reachable else None, name)
        for partition, name in zip(partitions, names, strict=True)
    ]
    total = None
    for ask in _run(tasks, partitions, scorer, source, workers, scorer.doing, [it for _, it in chosen]):
        sums, waiting = ask(itemgetter(0, 1))
        total = merge(total, sums)
        for name in waiting:
            out.write(name, ask(partial(_waiting_file, name)))
    notes = [
        f"The kept column {column!r} is written as {name!r}, since an output has its name."
        for stored, name in kept.items()
        if (column := stored.removeprefix("\0")) != name
    ]
    entries = scorer.entries(total)
    notes += entries["notes"] + source.schema.missing_notes(model.predictors)
    return entries | {"columns": [*kept.values(), *scorer.names], "notes": notes}


def evaluate_source(
    model: Ensemble,
    settings: Settings,
    trained_on: list[dict[str, Any]],
    source: Source,
    workers: "Workers | None",
) -> dict[str, Any]:
    """`trained_on` lists the model's files."""
    reader, segments = LabelledReader.of(model, source.schema, settings.split), None
    model = replace(model, target=(target := model.target.model_copy(update={"serial": bool(reader.time)})))

    summarised = partial(summarise_source, model, source, workers)
    if reader.time and (times := summarised(sample_times, [reader.time, target.name], "Ordering")):
        reader = replace(reader, times=np.sort(times.values))
    if column := settings.study.segment:
        source.schema.require(column, "study.segment")
        if (kind := _segment_kind(model, source, column)) == "nested":
            raise InputError(f"study.segment names {column!r}, which holds lists or maps.")
        reader = replace(reader, segment=(column, kind))
        if sample := summarised(partial(sample_rows, SAMPLE_ROWS), [column], "Sampling"):
            zone = getattr(source.schema.types[column], "tz", None)
            names = sample.level_names(column) if kind == "text" else {}
            segments = Segments.of(column, kind, to_values(sample.table[column], kind), names, zone)
    total = summarised(partial(_evaluate_partition, reader, segments), reader.columns(model), "Evaluating")
    if not total.rows:
        raise InputError(f"{source.name} has no row with a usable {target.name!r} to evaluate on.")
    notes = (
        interval_notes(model, total)
        + scoring.unseen_notes(total)
        + source.schema.missing_notes(model.predictors)
    )
    by_origin = _by_origin(model, total)
    if not by_origin and not model.provenance.knows_its_rows and unchanged_paths(trained_on, source.files):
        notes.append(
            "The model was trained on these files, and cannot tell its rows from others like them. These "
            "metrics flatter it: those of `train` are from rows that it did not learn."
        )
    if target.weight and not reader.weighted:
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
        **evaluation(model, total, segments),
        "by_origin": by_origin,
        "unseen_levels": total.unseen_levels,
        "notes": notes
        + ["Only control rows count: `prediction` is the outcome with no contact."] * bool(model.uplift),
    }


def summarise_source(
    model: Ensemble,
    source: Source,
    workers: "Workers | None",
    function: Callable[..., Any],
    columns: list[str],
    label: str,
) -> Any:
    """`function` gets each partition, its number, the model and the payloads."""
    partitions = source.partitions(columns, workers.threads if workers else 1)
    tasks = [partial(function, each, number) for number, each in enumerate(partitions)]
    return merge_all(ask(None) for ask in _run(tasks, partitions, model, source, workers, label))


def _segment_kind(model: Ensemble, source: Source, column: str) -> Kind:
    known = model.provenance.kinds | model.kinds
    return known.get(column) or ("text" if column in source.schema.categories else source.schema.kind(column))


def _evaluate_partition(
    reader: LabelledReader,
    segments: Segments | None,
    partition: Partition,
    number: int,
    model: Ensemble,
    payloads: Any,
) -> scoring.EvaluationSums:
    batches = reader.batches(model, partition, number, payloads)
    each = (replace(scoring.evaluate_batch(model, it, segments), skipped=skipped) for it, skipped in batches)
    return merge_all(each) or scoring.EvaluationSums()


def unchanged_paths(before: list[dict[str, Any]], now: list[dict[str, Any]]) -> set[str]:
    by_path = {file["path"]: file for file in before}
    return {file["path"] for file in now if by_path.get(file["path"]) == file}


def _by_origin(model: Ensemble, sums: scoring.EvaluationSums) -> dict[str, Any] | None:
    """Learned and unseen rows apart, if more are learned than equal rows could explain."""
    counts = {name: it.rows for name, it in sums.by_origin.items()}
    by_chance = 2 * model.provenance.repeats * sum(counts.values())
    if not model.provenance.knows_its_rows or counts.get("learned", 0) <= by_chance:
        return None
    sides = {
        name: {
            "rows": round(it.rows * sums.rows / sum(counts.values())),
            "measured_on": it.rows,
            **loss_entry(it),
        }
        for name, it in sums.by_origin.items()
    }
    return {"unseen": None} | sides


def _units(sums: scoring.EvaluationSums) -> int | None:
    """How many there are, if too few for intervals."""
    return len(sums.units.coordinates) if sums.units and len(sums.units.coordinates) < LEAST_UNITS else None


def interval_notes(model: Ensemble, sums: scoring.EvaluationSums | None) -> list[str]:
    if not sums or not (count := _units(sums)):
        return []
    unit = "time" if model.target.serial else "row" if count == sums.rows else "group"
    return [
        f"The scored rows hold only {count} {unit}{'s' * (count > 1)}, and intervals need "
        f"{LEAST_UNITS}. Other {unit}s may give very different metrics."
    ]


def evaluation(
    model: Ensemble, sums: scoring.EvaluationSums | None, segments: Segments | None = None
) -> dict[str, Any]:
    """The entries that `train` gives for its test rows too."""
    if sums is None:
        return report_metrics(None, model.target) | {"domain": None, "coverage": None}
    assert model.domain and sums.points
    domain = {side: {"rows": it.rows, **loss_entry(it)} for side, it in sums.by_side.items()}
    plot = {
        "training": model.domain.training_points,
        "new": sums.points.values[np.argsort(sums.points.keys)].round(2),
    }
    assert sums.scores
    entries = report_metrics(sums.scores, model.target, sums.ordering) | {
        "confusion": confusion_entries(sums.confusion, model.target, sums.scores.effective_share()),
        "exposure": model.target.exposure,
        "segment": segments and segments.column,
        "segments": segment_entries(segments, sums.by_segment) if segments else [],
    }
    if _units(sums):
        entries = _without_intervals(entries)
    return entries | {
        "domain": {"inside": None, "outside": None, **domain, "reasons": sums.flagged, "points": plot},
        "coverage": sums.covered / sums.rows if model.intervals else None,
    }


def _without_intervals(value: Any) -> Any:
    if isinstance(value, dict):
        return {
            name: None if name in ("low", "high") else _without_intervals(it) for name, it in value.items()
        }
    return list(map(_without_intervals, value)) if isinstance(value, list) else value


def _run(
    tasks: Sequence[Callable[..., Any]],
    partitions: list[Partition],
    model: Ensemble | scoring.Scorer,
    source: Source,
    workers: "Workers | None",
    label: str,
    more: Sequence[Any] = (),
) -> Iterator[Callable[[Any], Any]]:
    """For each task as it ends, the function that fetches a part of its result, or with `None` the whole.

    `more` holds a last argument for each task.
    """
    payloads = [source.payloads_of(partition) for partition in partitions]
    if workers is None:
        for task, own in zip(tasks, payloads, strict=True):
            yield partial(lambda whole, part: part(whole) if part else whole, task(model, own))
        return
    shared = workers.share(model)
    futures = (
        workers.submit(task, shared, payloads[at], *more[at : at + 1]) for at, task in enumerate(tasks)
    )
    with progress.stage(f"{label} {source.rows:,} rows", len(tasks)) as advance:
        for _, future in workers.completed(futures, window=2 * workers.threads):
            yield partial(
                lambda whole, part: workers.result(workers.submit(part, whole) if part else whole), future
            )
            advance(1)


def _waiting_file(name: str, predicted: tuple[Any, ...]) -> bytes:
    return predicted[2][name].tobytes()
