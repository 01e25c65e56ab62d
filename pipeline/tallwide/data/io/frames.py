"""Data frames and Arrow streams as a source."""

import json
from collections.abc import Container, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import pyarrow as pa

from tallwide.data.io.libraries import is_lazy_polars, is_pandas, library_of
from tallwide.data.io.source import Source
from tallwide.data.io.staging import Part, Piece, fetched, in_pieces, source_of
from tallwide.errors import InputError
from tallwide.sizes import BATCH_BYTES

if TYPE_CHECKING:
    from tallwide.execution.dask_workers import DaskWorkers
    from tallwide.execution.workers import Workers

_NAME = "the data frame"


def is_in_memory(frame: Any) -> bool:
    is_polars = library_of(frame) == "polars" and not is_lazy_polars(frame)
    return is_pandas(frame) or is_polars or isinstance(frame, pa.Table | pa.RecordBatch)


def as_frame(data: Any) -> Any:
    """A pandas Series is one row."""
    return data.to_frame().T.infer_objects() if is_pandas(data) and data.ndim == 1 else data


def arrow_tables(frame: Any) -> Iterator[pa.Table]:
    """Of anything but pandas, and at least one. A stream comes a few megabytes at a time."""
    if is_lazy_polars(frame):
        schema = pa.table(frame.clear().collect()).schema
        batches = (it for each in frame.collect_batches() for it in pa.table(each).to_batches())
    elif not hasattr(frame, "__arrow_c_stream__"):
        raise InputError(f"Expected a path, a data frame or an Arrow stream, not {type(frame).__name__}.")
    elif is_in_memory(frame):
        yield frame if isinstance(frame, pa.Table) else pa.table(frame)
        return
    else:
        batches = pa.RecordBatchReader.from_stream(frame)
        schema = batches.schema
    waiting, size = list[pa.RecordBatch](), 0
    for batch in batches:
        if size >= BATCH_BYTES:
            yield pa.Table.from_batches(waiting, schema)
            waiting, size = [], 0
        waiting.append(batch)
        size += batch.get_total_buffer_size()
    yield pa.Table.from_batches(waiting, schema)


def from_pandas(frame: Any, columns: Sequence[str] | None, dropped: Sequence[str]) -> pa.Table:
    """Columns that are not wanted are not converted, so they cannot fail."""
    # A struct's field needs the struct.
    wanted = {
        it.rsplit(".", depth)[0].casefold() for it in columns or [] for depth in range(it.count(".") + 1)
    }
    names, arrays = [], []
    for position, label in enumerate(frame.columns.tolist()):
        name = str(label)
        if columns is not None and name.casefold() not in wanted:
            continue
        values = frame[label] if frame.columns.is_unique else frame.iloc[:, position]
        try:
            arrays.append(pa.nulls(len(frame)) if name in dropped else _array(values))
        except (pa.ArrowException, OverflowError) as error:
            raise InputError(f"Column {name!r} mixes types ({error}). Convert it, or drop it.") from None
        names.append(name)
    levels = []
    for position, label in enumerate(frame.index.names):
        if label is not None and label not in frame and (columns is None or str(label).casefold() in wanted):
            with suppress(pa.ArrowException, OverflowError):
                arrays.append(_array(frame.index.get_level_values(position).to_series()))
                levels.append(str(label))
    if not arrays:
        return pa.table({"": pa.nulls(len(frame))})
    return pa.table(arrays, names + levels, metadata={"pandas": json.dumps({"index_columns": levels})})


def _array(values: Any) -> pa.Array:
    import pandas as pd

    dtype = values.dtype
    if isinstance(dtype, np.dtype):
        values = values.values
    elif isinstance(dtype, pd.SparseDtype):
        values = values.sparse.to_dense()
    elif isinstance(dtype, pd.PeriodDtype):
        values = values.dt.start_time
    elif isinstance(dtype, pd.IntervalDtype):
        return _array(values.astype("category"))
    elif isinstance(dtype, pd.CategoricalDtype):
        levels = dtype.categories
        if isinstance(levels, pd.PeriodIndex):
            values = values.cat.rename_categories(levels.start_time)
        elif isinstance(levels, pd.IntervalIndex) or levels.inferred_type.startswith("mixed"):
            values = values.cat.rename_categories(list(map(str, levels)))
    return pa.array(values, from_pandas=True)


def float_columns(frame: Any, names: Container[str]) -> dict[str, np.ndarray]:
    """The plain float columns among `names`, which need no converting."""
    chosen = {
        label: position
        for position, (label, it) in enumerate(
            zip(frame.columns.tolist(), frame.dtypes.tolist(), strict=True)
        )
        if label in names and isinstance(it, np.dtype) and it.char in "fd"
    }
    return dict(zip(chosen, frame.take(list(chosen.values()), axis=1).to_numpy(np.float64).T, strict=True))


def open_frame(frame: Any, columns: Sequence[str] | None, dropped: Sequence[str]) -> Source:
    """A stream is read to this machine's scratch disk."""
    if not is_in_memory(frame):
        return source_of(_NAME, list(in_pieces((_NAME, it) for it in arrow_tables(frame))))
    table = from_pandas(frame, columns, dropped) if is_pandas(frame) else next(arrow_tables(frame))
    return source_of(_NAME, [(table, [Part.of(_NAME, table)])])


def open_dask(
    frame: Any, columns: Sequence[str] | None, dropped: Sequence[str], workers: "Workers"
) -> Source:
    """Its partitions move to the workers' scratch disks."""
    from dask import delayed

    tasks = [delayed(_staged)(it, index, columns, dropped) for index, it in enumerate(frame.to_delayed())]
    return source_of(_NAME, fetched(cast("DaskWorkers", workers).client.compute(tasks), workers), workers)


def passing_rows(source: Source) -> np.ndarray:
    """Which rows of a frame in this process pass its filters."""
    tables = replace(source, filters=[]).tables(list({it.column for it in source.filters}))
    masks = [
        np.logical_and.reduce(
            [it.matches(table[it.column]).fill_null(False).to_numpy(False) for it in source.filters]
        )
        for table in tables
    ]
    return np.concatenate([np.zeros(0, bool), *masks])


def _staged(partition: Any, index: int, columns: Sequence[str] | None, dropped: Sequence[str]) -> list[Piece]:
    return list(in_pieces([(f"part {index} of the frame", from_pandas(partition, columns, dropped))]))
