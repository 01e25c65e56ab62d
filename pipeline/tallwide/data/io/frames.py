"""pandas and Dask data frames and Arrow tables as a source."""

from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from operator import itemgetter
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import pyarrow as pa

from tallwide.data.io.filters import row_filters
from tallwide.data.io.source import Source, Span, rows_like
from tallwide.data.schema import conform, unify
from tallwide.errors import InputError
from tallwide.execution.spill import SpillFile
from tallwide.settings.schema import Settings

if TYPE_CHECKING:
    from tallwide.execution.dask_workers import DaskWorkers
    from tallwide.execution.workers import Workers

_Description = tuple[pa.Schema, frozenset[str], int]


@dataclass(frozen=True)
class FrameContainer:
    keys: Mapping[str, pa.Scalar] = field(default_factory=dict)

    def read(self, groups: Sequence[Span], columns: list[str], payloads: Any) -> Iterator[pa.Table]:
        for span in groups:
            piece = payloads[span.group]
            if isinstance(piece, SpillFile):
                piece = pa.ipc.open_stream(pa.py_buffer(piece["table"])).read_all()
            size = rows_like(piece)
            for start in range(span.start, span.stop, size):
                yield piece.slice(start, min(size, span.stop - start))


def is_dask(frame: Any) -> bool:
    return hasattr(frame, "to_delayed")


def to_arrow(frame: Any, columns: Sequence[str] | None = None, dropped: Sequence[str] = ()) -> pa.Table:
    """Columns that are not wanted are not converted, so they cannot fail."""
    if isinstance(frame, pa.Table):
        return frame
    if not hasattr(frame, "iloc"):
        if hasattr(frame, "__arrow_c_stream__"):
            return pa.table(frame)
        raise InputError(f"Expected a path, a data frame or an Arrow table, not {type(frame).__name__}.")
    # A struct's field needs the struct.
    wanted = (
        None
        if columns is None
        else {it.rsplit(".", depth)[0] for it in columns for depth in range(it.count(".") + 1)}
    )
    names, arrays = [], []
    for position, label in enumerate(frame.columns.tolist()):
        name = str(label)
        if wanted is not None and name not in wanted:
            continue
        values = frame[label] if frame.columns.is_unique else frame.iloc[:, position]
        try:
            bare = values.values if isinstance(values.dtype, np.dtype) else values
            arrays.append(pa.nulls(len(frame)) if name in dropped else pa.array(bare, from_pandas=True))
        except (pa.ArrowException, OverflowError) as error:
            raise InputError(f"Column {name!r} mixes types ({error}). Convert it, or drop it.") from None
        names.append(name)
    return pa.table(arrays, names) if names else pa.table({"": pa.nulls(len(frame))})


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


def open_frame(
    frame: Any, settings: Settings, workers: "Workers | None", columns: Sequence[str] | None = None
) -> Source:
    """With a cluster, the frame's pieces move to their scratch disks."""
    dropped = settings.unread
    pieces: list[Any]
    if workers is None or workers.in_process:
        pieces = [to_arrow(frame, columns, dropped)]
        described = [_describe(pieces[0])]
    else:
        workers = cast("DaskWorkers", workers)
        if is_dask(frame):
            from dask import delayed

            stashed = workers.client.compute(
                [delayed(_stash)(it, columns, dropped) for it in frame.to_delayed()]
            )
        else:
            table = to_arrow(frame, columns, dropped)
            size = 2 * rows_like(table)
            stashed = []
            for start in range(0, max(len(table), 1), size):
                # A slice would be pickled with the whole table behind it.
                (sent,) = workers.checked_call(
                    partial(
                        workers.client.scatter,
                        [_serialise(table.slice(start, size))],
                        workers.addresses,
                        hash=False,
                    )
                )
                stashed.append(workers.submit(_stash_serialised, sent))
        pieces = [workers.submit(itemgetter(0), future) for future in stashed]
        described = workers.results([workers.submit(itemgetter(1), future) for future in stashed])
    schema = unify((f"part {index} of the frame", *it[:2]) for index, it in enumerate(described))
    container = FrameContainer()
    spans = [Span(container, index, 0, it[2]) for index, it in enumerate(described) if it[2]]
    filters = row_filters(settings.data.filter, schema)
    return Source("the data frame", schema, spans, filters, payloads=dict(enumerate(pieces)))


def passing_rows(source: Source) -> np.ndarray:
    """Which rows of a frame in this process pass its filters."""
    table = conform(
        source.payloads[0], {it.column: source.schema.types[it.column] for it in source.filters}, {}
    )
    masks = [it.matches(table[it.column]).fill_null(False).to_numpy(False) for it in source.filters]
    return np.logical_and.reduce(masks)


def _describe(table: pa.Table) -> _Description:
    hollow = (
        name for name, it in zip(table.column_names, table.columns, strict=True) if it.null_count == len(it)
    )
    return table.schema, frozenset(hollow), len(table)


def _serialise(table: pa.Table) -> np.ndarray:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return np.frombuffer(sink.getvalue(), np.uint8)


def _stash_serialised(stream: np.ndarray) -> tuple[SpillFile, _Description]:
    return SpillFile({"table": stream}), _describe(pa.ipc.open_stream(pa.py_buffer(stream)).read_all())


def _stash(
    piece: Any, columns: Sequence[str] | None, dropped: Sequence[str]
) -> tuple[SpillFile, _Description]:
    return _stash_serialised(_serialise(to_arrow(piece, columns, dropped)))
