"""Scoring new rows, one partition at a time."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tallwide.data.batch import Batch, Columns
from tallwide.data.ingest import check_not_negative
from tallwide.data.io.source import Partition, Source
from tallwide.data.roles import expand
from tallwide.data.schema import KIND_NAMES, Kind, Schema, kind_of
from tallwide.data.segments import Segments
from tallwide.data.split import Groups
from tallwide.data.values import to_values
from tallwide.errors import InputError, listing, suggestion
from tallwide.execution.spill import SpillFile
from tallwide.metrics.ordering import Ordering
from tallwide.metrics.scores import Scores
from tallwide.model import breakdowns
from tallwide.model.ensemble import Ensemble, buckets_of
from tallwide.model.outputs import Outputs, output_names
from tallwide.output import Folder
from tallwide.sizes import BATCH_BYTES
from tallwide.summaries import KeyedSample, merge, merge_all
from tallwide.trust.domain import PLOTTED_ROWS

ROW_KEY = "\0key"
_BLANK_ROWS = 32
_FILE_BYTES = 4 * BATCH_BYTES


@dataclass(frozen=True)
class EvaluationSums:
    rows: int = 0
    skipped: int = 0
    unknown_class: int = 0
    unseen_levels: dict[str, int] = field(default_factory=dict)
    flagged: dict[str, int] = field(default_factory=dict)
    """Rows outside the domain, by reason."""
    scores: Scores | None = None
    by_side: dict[str, Scores] = field(default_factory=dict)
    """Inside and outside the domain."""
    covered: int = 0
    points: KeyedSample | None = None
    by_origin: dict[str, Scores] = field(default_factory=dict)
    """Rows that the model `learned`, and `unseen` ones, among those that it can tell apart."""
    units: Groups | None = None
    """Enough of the independent groups, spans of time or rows to see whether they are too few."""
    ordering: Ordering | None = None
    confusion: np.ndarray | None = None
    by_segment: dict[int, tuple[Scores, np.ndarray]] = field(default_factory=dict)
    """Each with the weight, the outcome and the prediction in every bucket."""


def expected_kinds(model: Ensemble, with_target: bool = False) -> dict[str, Kind]:
    kinds = {name: model.stored_kinds[name] for name in model.predictors}
    kinds |= dict.fromkeys(filter(None, [model.target.value, model.target.exposure]), "number")
    return kinds | ({model.target.name: model.target.kind} if with_target else {})


def check_columns(expected: dict[str, Kind], keep: list[str], source: Source) -> None:
    """A column of the wrong kind passes here, as it may hold only nulls. It is refused when a value shows."""
    schema = source.schema
    expand(schema, keep, "--keep")
    if missing := [name for name in expected if name not in schema.types]:
        hint = suggestion(missing[0], set(schema.types) - set(expected))
        hint = f" {hint}" if hint.startswith("Did") else ""
        raise InputError(f"The model needs {listing(missing)}, which {source.name} lacks.{hint}")


@dataclass(frozen=True)
class Scorer:
    """Writes a model's predictions after the columns that are kept. A subclass writes something else."""

    model: Ensemble
    doing: ClassVar[str] = "Predicting"
    takes_arrays: ClassVar[bool] = True
    """Whether columns may be `ready`."""

    @property
    def names(self) -> list[str]:
        return output_names(self.model)

    @property
    def batch_rows(self) -> int:
        return self.model.batch_rows

    def kept_names(self, schema: Schema, keep: Sequence[str]) -> dict[str, str]:
        """By the name under which the source gives each one as it is stored."""
        columns = (
            it
            for name in keep
            for it in ([name] if name in schema.as_stored else expand(schema, [name], "--keep"))
        )
        return {
            schema.as_stored.get(it, it): name
            for it, name in self.free_names(list(dict.fromkeys(columns))).items()
        }

    def free_names(self, kept: Sequence[str]) -> dict[str, str]:
        """The name of each kept column in the output. One that an output has gets `input_` in front."""
        outputs, names = self.names, {}
        for column in kept:
            name = column
            while name in outputs or (name != column and name in kept):
                name = f"input_{name}"
            names[column] = name
        return names

    def scored(
        self, table: pa.Table, kept: dict[str, str], ready: Columns | None = None
    ) -> tuple[pa.Table, Any]:
        """And sums over the rows. `ready` holds columns that are plain arrays, and not in the table."""
        model, ready = self.model, ready or {}
        expected = {name: kind for name, kind in expected_kinds(model).items() if name not in ready}
        rows, columns = len(table), ready | model_values(model, table, expected)
        if exposure := model.target.exposure:
            check_not_negative("exposure", exposure, columns[exposure])
        arrays, sums = self.outputs(table, columns)
        arrays = [*(table[column] for column in kept), *(array[:rows] for array in arrays)]
        return pa.table(arrays, [*kept.values(), *self.names]), sums

    def outputs(self, table: pa.Table, columns: Columns) -> tuple[list[Any], Any]:
        rows = len(table)
        # An empty table is given blank rows, so that its outputs get their usual types.
        blank = {} if rows else {name: np.zeros(_BLANK_ROWS, it.dtype) for name, it in columns.items()}
        outputs = Outputs.of(self.model, blank or columns, rows or _BLANK_ROWS)
        return outputs.arrays(), EvaluationSums(rows, 0, 0, *outputs.counts()) if rows else None

    def entries(self, sums: Any) -> dict[str, Any]:
        sums = sums or EvaluationSums()
        return {
            "rows": sums.rows,
            "unseen_levels": sums.unseen_levels,
            "outside_domain": sums.flagged,
            "notes": unseen_notes(sums),
        }


def unseen_notes(sums: EvaluationSums) -> list[str]:
    return [
        f"{rows:,} rows have a level of {name!r} that training never saw; it is scored as a rare level."
        for name, rows in sums.unseen_levels.items()
    ]


def in_batches(scorer: Scorer, tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    for table in tables:
        for start in range(0, max(len(table), 1), scorer.batch_rows):
            yield table.slice(start, scorer.batch_rows)


def predict_partition(
    partition: Partition,
    kept: dict[str, str],
    out: Folder | None,
    stem: str,
    scorer: Scorer,
    payloads: Any,
    positions: np.ndarray | None = None,
) -> tuple[Any, list[str], SpillFile]:
    """Writes files of a bounded size to `out`, or keeps them for a folder that only the client can reach."""
    schema = scorer.scored(partition.empty(), kept)[0].schema
    sums = None
    waiting = SpillFile()
    read = partition.tables(payloads)
    tables = in_batches(scorer, read if positions is None else _rows_at(positions, read))
    table = next(tables, None)
    for number in itertools.count():
        sink = pa.BufferOutputStream()
        with pq.ParquetWriter(sink, schema, use_dictionary=[*kept.values(), "domain_reason"]) as writer:
            while table is not None and sink.tell() < _FILE_BYTES:
                predicted, more = scorer.scored(table, kept)
                writer.write_table(predicted)
                sums, table = merge(sums, more), next(tables, None)
        # These names sort in the rows' order, as text or by number.
        name = f"{stem}_{number:05}.parquet" if number else f"{stem}.parquet"
        if out:
            out.write(name, sink.getvalue().to_pybytes())
        else:
            waiting[name] = np.frombuffer(sink.getvalue(), np.uint8)
        if table is None:
            break
    return sums, list(waiting), waiting


def _rows_at(positions: np.ndarray, tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    passed = 0
    for table in tables:
        start, stop = positions.searchsorted([passed, passed + len(table)])
        yield table.take(positions[start:stop] - passed)
        passed += len(table)


def evaluate_batch(model: Ensemble, batch: Batch, segments: Segments | None = None) -> EvaluationSums:
    if not len(batch):
        return EvaluationSums()
    if len(batch) > model.batch_rows:
        return merge_all(evaluate_batch(model, it, segments) for it in batch.slices(model.batch_rows))
    assert model.domain
    outputs, outcomes = Outputs.of(model, batch.columns, len(batch)), model.target.outcomes(batch.columns)
    inside, labels = outputs.verdicts.reason < 0, batch.take(slice(None), model.target.columns)

    def scored(**parts: np.ndarray) -> dict[str, Scores]:
        return {
            name: model.scores_of(outputs.predictions[rows], labels.take(rows))
            for name, rows in parts.items()
            if rows.any()
        }

    by_origin, sketch = {}, model.provenance.learned
    if sketch and ROW_KEY in batch.columns:
        learned = sketch.holds(batch[ROW_KEY])
        by_origin = scored(learned=learned, unseen=sketch.covers(batch[ROW_KEY]) & ~learned)
    units = buckets_of(batch, model.target) if model.target.serial else batch.coordinates
    plotted = KeyedSample.of(batch.keys, np.arange(len(batch)), PLOTTED_ROWS)
    points = np.c_[model.domain.points(outputs.scores[:, plotted.values]), inside[plotted.values]]
    return EvaluationSums(
        len(batch),
        0,
        0 if outputs.bounds else int((outcomes < 0).sum()),
        *outputs.counts(),
        model.scores_of(outputs.predictions, labels, ranked=True),
        scored(inside=inside, outside=~inside),
        int(((outputs.bounds[0] <= outcomes) & (outcomes <= outputs.bounds[1])).sum())
        if outputs.bounds
        else 0,
        replace(plotted, values=points),
        by_origin,
        Groups(np.unique(units)[: breakdowns.LEAST_UNITS]),
        None if model.target.labels else breakdowns.ordering(model, outputs.predictions, labels),
        breakdowns.confusion(model, outputs.predictions, labels) if model.target.labels else None,
        breakdowns.by_segment(model, outputs.predictions, labels, segments.codes(batch[segments.column]))
        if segments
        else {},
    )


def check_zone(name: str, trained: str | None, here: str | None) -> None:
    """A time without a zone may be local or UTC, and a wrong guess would shift every hour."""
    if trained and not here:
        raise InputError(
            f"Column {name!r} had the zone {trained} in training and has none here. "
            "Say which zone its times are in, as pandas' tz_localize does."
        )
    if here and not trained:
        raise InputError(
            f"Column {name!r} had no zone in training and has {here} here. Convert it to the clock that "
            "the training times were on, and take the zone off."
        )


class ColumnUse(Protocol):
    @property
    def kinds(self) -> Mapping[str, Kind]: ...

    @property
    def zones(self) -> Mapping[str, str | None]: ...


def model_values(model: ColumnUse, table: pa.Table, expected: dict[str, Kind]) -> Columns:
    columns = {}
    for name, kind in expected.items():
        column = table[name]
        if kind_of(column.type) != kind and column.null_count < len(column):
            raise InputError(
                f"Column {name!r} held {KIND_NAMES[kind]} in training but is {column.type} here. Convert it."
            )
        if name in model.zones and column.null_count < len(column):
            check_zone(name, model.zones[name], getattr(column.type, "tz", None))
        columns[name] = to_values(column, model.kinds.get(name, kind))
    return columns
