"""Checking the rows that arrived since the current model was trained, against what it remembers."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from tallwide.data.batch import Batch, concatenate
from tallwide.data.io.source import Partition, Source, Span
from tallwide.data.schema import KIND_NAMES, Schema
from tallwide.errors import InputError
from tallwide.execution.workers import Workers
from tallwide.model.ensemble import Ensemble
from tallwide.model.jobs import unchanged_paths
from tallwide.model.labelled import LabelledReader
from tallwide.model.scoring import ROW_KEY, check_zone, expected_kinds
from tallwide.operations.distributions import distributions
from tallwide.operations.faults import LEAST_ROWS, Fault, NewRows
from tallwide.operations.profile import Night, Profile
from tallwide.operations.volume import thin_rows
from tallwide.settings.schema import SplitSettings
from tallwide.sizes import gathered_rows
from tallwide.summaries import merge_all

_SAMPLE_ROWS = 12_000
_MOST_RUNS = 24
_LEAST_REVISED = 0.03
"""Of a rewritten file's rows. Fewer are corrections, which are no fair sample of anything."""
_DRIFTED = 0.25


@dataclass(frozen=True)
class Files:
    """A table's rows, by whether the current model has seen their files."""

    old: list[Span]
    new: list[Span]
    rewritten: bool
    """Some of the model's files have changed or gone, so the new ones may hold their rows."""

    @classmethod
    def of(cls, source: Source, known: list[dict[str, Any]]) -> "Files":
        unchanged = unchanged_paths(known, source.files)
        old, new = (
            [it for it in source.spans if (str(it.container) in unchanged) == side] for side in (True, False)
        )
        return cls(old, new, len(unchanged) < len(known))

    @property
    def new_paths(self) -> list[str]:
        return _paths(self.new)


@dataclass(frozen=True)
class CheckReport:
    faults: list[tuple[Fault, list[str]]] = field(default_factory=list)
    """Each with the paths of the files that it is in."""
    columns: list[dict[str, Any]] = field(default_factory=list)
    night: Night | None = None

    def without(self, passed: list[list[str]]) -> "CheckReport":
        """`passed` holds checks with their columns."""
        return replace(self, faults=[it for it in self.faults if [it[0].check, it[0].column] not in passed])

    @property
    def notes(self) -> list[str]:
        drifted = [it for it in self.columns if it["drift"] > _DRIFTED][:5]
        return [
            f"{it['column']!r} has drifted in the new rows (stability index {it['drift']:.2f})."
            for it in drifted
        ]


@dataclass(frozen=True)
class _Sample:
    """Of about this many rows."""

    rows: float
    batch: Batch
    size: int

    @classmethod
    def of(cls, rows: float, batch: Batch, size: int) -> "_Sample":
        return cls(rows, batch.take(np.argsort(batch.keys)[:size]), size)

    def merged(self, other: "_Sample") -> "_Sample":
        return _Sample.of(self.rows + other.rows, concatenate([self.batch, other.batch]), self.size)


def schema_faults(model: Ensemble, schema: Schema) -> Iterator[Fault]:
    for name, kind in expected_kinds(model, with_target=True).items():
        if name not in schema.types or schema.kind(name) != kind:
            yield Fault(
                "type", name, f"{name!r}, which held {KIND_NAMES[kind]}, is gone or holds something else"
            )
        elif name in model.zones:
            try:
                check_zone(name, model.zones[name], getattr(schema.types[name], "tz", None))
            except InputError as error:
                yield Fault("type", name, str(error).partition(". ")[0].removeprefix("Column "))


def check_new_rows(
    model: Ensemble,
    profile: Profile,
    source: Source,
    files: Files,
    rows_before: int,
    workers: Workers,
) -> CheckReport:
    new, rewritten = files.new, files.rewritten
    if not new:
        return CheckReport()
    reader = LabelledReader.of(model, source.schema, SplitSettings(group=False))
    shared = workers.share((model, profile))
    size = min(_SAMPLE_ROWS, gathered_rows(len(reader.columns(model))) // 4)
    size, runs, samples, number = min(size, model.batch_rows), _runs(new), {}, 0
    for label, spans in runs.items():
        pieces = []
        for partition in replace(source, spans=spans).partitions(
            reader.columns(model), 1 if runs.keys() - {label} else workers.threads
        ):
            pieces.append(
                workers.submit(
                    partial(_sample, reader, partition, number := number + 1, rewritten, size),
                    shared,
                    source.payloads_of(partition),
                )
            )
        samples[label] = workers.merging(pieces)[0]
    pooled = workers.merging(list(samples.values()))[0]
    # Each run of files is judged alone too, so that good nights cannot hide a bad one.
    judged_apart = samples | ({"the new files": pooled} if len(runs) > 1 else {})
    judged = [
        workers.submit(partial(_faults, label, rows_before), shared, it, pooled)
        for label, it in judged_apart.items()
    ]
    *found, (columns, night) = workers.results(
        [*judged, workers.submit(partial(_describe, rewritten), shared, pooled)]
    )
    faults: list[tuple[Fault, list[str]]] = []
    for label, each in zip(judged_apart, found, strict=True):
        paths = _paths(runs.get(label, new))
        faults += [(fault, paths) for fault in each if label in runs or not any(found[:-1])]
    return CheckReport(faults, columns, night)


def _paths(spans: list[Span]) -> list[str]:
    return list(dict.fromkeys(str(span.container) for span in spans))


def _runs(spans: list[Span]) -> dict[str, list[Span]]:
    by_file: dict[str, list[Span]] = {}
    for span in spans:
        by_file.setdefault(str(span.container), []).append(span)
    names = list(by_file)
    step = math.ceil(len(names) / _MOST_RUNS)
    runs = [names[start : start + step] for start in range(0, len(names), step)]
    return {
        run[0] if len(run) == 1 else f"{run[0]} to {run[-1]}": [it for name in run for it in by_file[name]]
        for run in runs
    }


def _sample(
    reader: LabelledReader,
    partition: Partition,
    number: int,
    rewritten: bool,
    size: int,
    shared: tuple[Ensemble, Profile],
    payloads: Any,
) -> dict[str, _Sample]:
    """Of `all` the rows; and in a rewritten file, of the `later` ones and the others that have `changed`."""
    model, profile = shared

    def parts(batch: Batch) -> dict[str, _Sample]:
        chosen = {"all": (np.ones(len(batch), bool), 1.0)}
        if rewritten and model.provenance.knows_its_rows:
            later = np.zeros(len(batch), bool)
            if profile.clock in batch.columns:
                later = batch[str(profile.clock)] > profile.learned_until
            unseen = profile.seen.covers(batch[ROW_KEY]) & ~profile.seen.holds(batch[ROW_KEY])
            chosen |= {"later": (later, 1.0), "changed": (unseen & ~later, profile.seen.share)}
        return {
            name: _Sample.of(rows.sum() / share, batch.take(rows), size)
            for name, (rows, share) in chosen.items()
        }

    return merge_all(parts(batch) for batch, _ in reader.batches(model, partition, number, payloads)) or {}


def _new_parts(samples: dict[str, _Sample]) -> dict[str, _Sample]:
    if "later" in samples:
        revised = samples["changed"].rows > _LEAST_REVISED * samples["all"].rows
        samples = {name: samples[name] for name in ["later", *["changed"] * bool(revised)]}
    return {name: it for name, it in samples.items() if len(it.batch)}


def _faults(
    label: str,
    rows_before: int,
    shared: tuple[Ensemble, Profile],
    own: dict[str, _Sample],
    pooled: dict[str, _Sample],
) -> list[Fault]:
    (model, profile), faults = shared, []
    for part, sample in _new_parts(own).items():
        if len(sample.batch) >= LEAST_ROWS:
            where = (
                label
                if part == "all" or sample.rows > 0.9 * own["all"].rows
                else f"the {part} rows of {label}"
            )
            # Fresh keys and coordinates, for the fit that a check may need.
            new = NewRows(
                model, profile, Batch.numbered(sample.batch.columns, len(sample.batch)).in_key_order(), where
            )
            together = distributions(pooled[part].batch.columns, list(profile.whole))
            faults += new.faults(together, weight := sample.rows / pooled[part].rows)
            # Files may share a span of time between them, so only all of them show how full it is.
            faults += thin_rows(new, profile.times, sample.rows, rows_before) if weight == 1 else []
    return faults


def _describe(
    rewritten: bool, shared: tuple[Ensemble, Profile], pooled: dict[str, _Sample]
) -> tuple[list[dict[str, Any]], Night | None]:
    _, profile = shared
    if not (parts := _new_parts(pooled)):
        return [], None
    part, sample = next(iter(parts.items()))
    now = distributions(sample.batch.columns, list(profile.whole))
    entries = [
        {
            "column": name,
            "nulls_before": before.nulls,
            "nulls_now": now[name].nulls,
            "median_before": before.median if len(before.quantiles) else None,
            "median_now": now[name].median if len(now[name].quantiles) else None,
            "drift": before.stability_index(sample.batch[name]),
        }
        for name, before in profile.whole.items()
        if name in now and len(sample.batch) >= LEAST_ROWS
    ]
    rows = round(sample.rows) if part == "later" or not rewritten else None
    night = Night(rows=rows, columns=now if len(sample.batch) >= 10 * LEAST_ROWS else {})
    return sorted(entries, key=lambda entry: -entry["drift"]), night
