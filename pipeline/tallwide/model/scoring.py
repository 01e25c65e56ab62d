"""Scoring new rows, one partition at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tallwide.data.batch import Batch, Columns
from tallwide.data.ingest import usable_rows
from tallwide.data.roles import expand
from tallwide.data.schema import KIND_NAMES, Kind, Schema, kind_of
from tallwide.data.source import Partition, Source
from tallwide.data.values import to_values
from tallwide.errors import InputError, listing, suggestion
from tallwide.metrics.scores import Scores
from tallwide.model.ensemble import Ensemble
from tallwide.output import Folder
from tallwide.summaries import merge_all


@dataclass(frozen=True)
class Tally:
    rows: int = 0
    skipped: int = 0
    unknown_class: int = 0
    unseen_levels: dict[str, int] = field(default_factory=dict)
    scores: Scores | None = None


def expected_kinds(model: Ensemble, with_target: bool = False) -> dict[str, Kind]:
    kinds = {name: model.stored_kinds[name] for name in model.predictors}
    return kinds | ({model.target.name: model.target.kind} if with_target else {})


def check_columns(expected: dict[str, Kind], keep: list[str], source: Source) -> None:
    """A column of the wrong kind passes here, as it may hold only nulls. It is refused when a value shows."""
    schema = source.schema
    expand(schema, keep, "--keep")
    if missing := [name for name in expected if name not in schema.types]:
        hint = suggestion(missing[0], set(schema.types) - set(expected))
        hint = f" {hint}" if hint.startswith("Did") else ""
        raise InputError(f"The model needs {listing(missing)}, which {source.name} lacks.{hint}")


def kept_names(model: Ensemble, schema: Schema, keep: Sequence[str]) -> dict[str, str]:
    """The name of each kept column in the output. One that an output column has gets `input_` in front."""
    kept = list(dict.fromkeys(expand(schema, list(keep), "--keep")))
    outputs = output_names(model)
    names = {}
    for column in kept:
        name = column
        while name in outputs or (name != column and name in kept):
            name = f"input_{name}"
        names[column] = name
    return names


def output_names(model: Ensemble) -> list[str]:
    return ["prediction", *(f"probability_{name}" for name in model.target.class_names)]


def predict_table(
    model: Ensemble, table: pa.Table, kept: dict[str, str], columns: Columns | None = None
) -> pa.Table:
    columns = columns or _values(model, table, expected_kinds(model))
    predictions = model.predict(columns, len(table)) if len(table) else np.empty((0, len(model.constant)))
    outputs = list(predictions.T)
    if model.target.task == "classification":
        outputs.insert(0, model.target.classes.take(predictions.argmax(axis=1)))
    return pa.table([*(table[column] for column in kept), *outputs], [*kept.values(), *output_names(model)])


def predict_partition(
    partition: Partition, kept: dict[str, str], out: Folder | None, name: str, model: Ensemble, payloads: Any
) -> tuple[Tally, bytes | None]:
    """Writes to `out`, or hands the file back for a folder that only the client can reach."""
    sink = pa.BufferOutputStream()
    tallies = [Tally()]
    with pq.ParquetWriter(sink, predict_table(model, partition.empty(), kept).schema) as writer:
        for table in partition.tables(payloads):
            columns = _values(model, table, expected_kinds(model))
            writer.write_table(predict_table(model, table, kept, columns))
            tallies.append(Tally(len(table), unseen_levels=model.unseen_levels(columns)))
    content = sink.getvalue().to_pybytes()
    if out:
        out.write(name, content)
    return merge_all(tallies), None if out else content


def labelled_batches(
    model: Ensemble, partition: Partition, number: int, weighted: bool, payloads: Any
) -> Iterator[tuple[Batch, int]]:
    """The rows that have a target, and how many were skipped."""
    target = model.target
    for index, table in enumerate(partition.tables(payloads)):
        columns = _values(model, table, expected_kinds(model, with_target=True))
        if target.weight:
            columns |= (
                _values(model, table, {target.weight: "number"})
                if weighted
                else {target.weight: np.ones(len(table))}
            )
        usable = usable_rows(columns, {target.name: target.kind}, target.name, target.weight)
        yield Batch.numbered(columns, len(table), number, index).take(usable), int((~usable).sum())


def evaluate_partition(
    partition: Partition, number: int, weighted: bool, model: Ensemble, payloads: Any
) -> Tally:
    tallies = [Tally()]
    for batch, skipped in labelled_batches(model, partition, number, weighted, payloads):
        unknown = (
            int((model.target.outcomes(batch.columns) < 0).sum())
            if model.target.task == "classification"
            else 0
        )
        scores = model.score(batch) if len(batch) else None
        tallies.append(Tally(len(batch), skipped, unknown, model.unseen_levels(batch.columns), scores))
    return merge_all(tallies)


def _values(model: Ensemble, table: pa.Table, expected: dict[str, Kind]) -> Columns:
    columns = {}
    for name, kind in expected.items():
        column = table[name]
        if kind_of(column.type) != kind and column.null_count < len(column):
            raise InputError(
                f"Column {name!r} held {KIND_NAMES[kind]} in training but is {column.type} here. Convert it."
            )
        columns[name] = to_values(column, model.kinds.get(name, kind))
    return columns
