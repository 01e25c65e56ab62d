"""Predictions that are returned rather than written, in the kind of frame that was given."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa

from tallwide.api.job import Job
from tallwide.data.io import frames, libraries
from tallwide.data.io.source import Source
from tallwide.errors import InputError
from tallwide.model import scoring
from tallwide.model.scoring import Scorer

_MOST_COLLECTED_ROWS = 2_000_000
_FEW_ROWS = 500


def predictions_for(scorer: Scorer, job: Job, keep: list[str]) -> Any:
    given = job.frame
    if given is None:
        return _predicted(scorer, job, keep)[0].to_pandas(use_threads=False)
    if libraries.is_pandas(given):
        return _for_pandas(scorer, job, keep)
    if libraries.is_dask(given):
        return _for_dask(scorer, job, keep)
    if libraries.is_lazy_polars(given):

        def predict(frame: Any) -> Any:
            return predictions_for(scorer, replace(job, frame=frame), keep)

        unpushed = dict.fromkeys(("predicate_pushdown", "projection_pushdown", "slice_pushdown"), False)
        return given.map_batches(
            predict, schema=predict(given.clear().collect()).schema, streamable=True, **unpushed
        )
    table = pa.concat_tables(
        _for_arrow(scorer, replace(job, frame=it), keep) for it in frames.arrow_tables(given)
    )
    if libraries.library_of(given) == "polars":
        return type(given)(table)
    if libraries.library_of(given) == "duckdb":
        import duckdb

        return duckdb.from_arrow(table)
    if isinstance(given, pa.RecordBatch):
        return pa.RecordBatch.from_arrays([it.combine_chunks() for it in table.columns], schema=table.schema)
    return table.to_reader() if isinstance(given, pa.RecordBatchReader) else table


def _for_dask(scorer: Scorer, job: Job, keep: list[str]) -> Any:
    from dask import delayed

    bare = replace(job, frame=None)

    def predict(frame: Any, scorer: Scorer) -> Any:
        return _for_pandas(scorer, replace(bare, frame=frame), keep)

    empty = predict(job.frame._meta, scorer)
    return job.frame.map_partitions(predict, delayed(scorer, traverse=False), meta=empty)


def _for_pandas(scorer: Scorer, job: Job, keep: list[str]) -> Any:
    given, ready = job.frame, {}
    if (
        scorer.takes_arrays
        and 0 < len(given) <= _FEW_ROWS
        and not job.settings.data.filter
        and given.columns.is_unique
    ):
        # For a few rows, most of the time would go on passing each column through Arrow.
        ready = frames.float_columns(
            given, {it for it in scorer.model.kinds if scorer.model.kinds[it] == "number"}
        )
    names = list(map(str, given.columns)) if keep else []
    table, source = _predicted(scorer, job, [it for it in keep if it not in names], ready)
    frame = table.to_pandas(use_threads=False)
    given = given[frames.passing_rows(source)] if source.filters else given
    frame.index = given.index
    for place, position, name in _own_columns(scorer, keep, names):
        frame.insert(place, name, given.iloc[:, position].array)
    return frame


def _for_arrow(scorer: Scorer, job: Job, keep: list[str]) -> pa.Table:
    given = job.frame
    table, source = _predicted(scorer, job, [it for it in keep if it not in given.column_names])
    rows = frames.passing_rows(source) if source.filters else None
    for place, position, name in _own_columns(scorer, keep, given.column_names):
        column = given[position] if rows is None else given[position].filter(rows)
        table = table.add_column(place, given.field(position).with_name(name), column)
    return table


def _own_columns(scorer: Scorer, keep: list[str], names: Sequence[str]) -> list[tuple[int, int, str]]:
    """Kept columns that are copied untouched: each one's place in the output and the input, and its name."""
    free = scorer.free_names(list(dict.fromkeys(keep))).items()
    return [(place, names.index(it), name) for place, (it, name) in enumerate(free) if it in names]


def _predicted(
    scorer: Scorer, job: Job, keep: list[str], ready: dict[str, Any] | None = None
) -> tuple[pa.Table, Source]:
    expected = {
        name: it for name, it in scoring.expected_kinds(scorer.model).items() if name not in (ready or {})
    }
    source = job.open(expected, [*expected, *keep, *(it.column for it in job.settings.data.filter)])
    scoring.check_columns(expected, keep, source)
    if job.frame is None and source.rows > _MOST_COLLECTED_ROWS:
        raise InputError(f"{source.name} has {source.rows:,} rows, too many to return at once. Pass out=.")
    kept = scorer.kept_names(source.schema, keep)
    columns = list(dict.fromkeys([*expected, *kept])) or list(source.schema.types)
    read = scoring.in_batches(scorer, source.tables(columns))
    tables = [scorer.scored(each, kept, ready)[0] for each in read]
    empty = [] if tables else [scorer.scored(source.partitions(columns)[0].empty(), kept)[0]]
    return pa.concat_tables(tables + empty), source
