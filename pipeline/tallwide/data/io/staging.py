"""Rows that cannot be read twice, or from the middle, wait as Arrow batches on scratch disks."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from operator import itemgetter
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import pyarrow as pa

from tallwide.data.io.source import Source, Span, rows_like
from tallwide.data.schema import Schema, unify
from tallwide.execution.spill import SpillFile
from tallwide.sizes import BATCH_BYTES

if TYPE_CHECKING:
    from tallwide.execution.dask_workers import DaskWorkers
    from tallwide.execution.workers import Workers

_PIECE_BYTES = 2 * BATCH_BYTES


@dataclass(frozen=True)
class Part:
    """One table of a piece, which is a spill file. A piece that never left memory is the table itself."""

    name: str
    schema: pa.Schema
    all_null: frozenset[str]
    rows: int
    position: int = 0
    keys: Mapping[str, pa.Scalar] = field(default_factory=dict)

    @classmethod
    def of(cls, name: str, table: pa.Table, position: int = 0) -> "Part":
        columns = zip(table.column_names, table.columns, strict=True)
        all_null = frozenset(name for name, it in columns if it.null_count == len(it))
        return cls(name, table.schema, all_null, len(table), position)

    def __str__(self) -> str:
        return self.name

    def read(self, groups: Sequence[Span], columns: list[str], payloads: Any) -> Iterator[pa.Table]:
        for span in groups:
            table = payloads[span.group]
            if isinstance(table, SpillFile):
                table = pa.ipc.open_stream(pa.py_buffer(table[self.position])).read_all()
            size = rows_like(table)
            for start in range(span.start, span.stop, size):
                yield table.slice(start, min(size, span.stop - start))


Piece = tuple[Any, list[Part]]


def in_pieces(tables: Iterable[tuple[str, pa.Table]]) -> Iterator[Piece]:
    """Each table comes with the name of its origin."""
    piece, parts = SpillFile(), list[Part]()
    for name, table in tables:
        size = rows_like(table) * 2
        for start in range(0, max(len(table), 1), size):
            if piece.nbytes_on_disk > _PIECE_BYTES * 0.6:
                yield piece, parts
                piece, parts = SpillFile(), []
            sink, rows = pa.BufferOutputStream(), table.slice(start, size)
            with pa.ipc.new_stream(sink, rows.schema) as writer:
                writer.write_table(rows)
            piece[len(parts)] = np.frombuffer(sink.getvalue(), np.uint8)
            parts.append(Part.of(name, rows, len(parts)))
    yield piece, parts


def fetched(staged: Sequence[Any], workers: "Workers") -> list[Piece]:
    """From futures of lists of pieces. The spill files stay on the workers, as futures of their own."""
    parts = workers.results([workers.submit(_parts, it) for it in staged])
    return [
        (workers.submit(partial(_spill_file, index), future), each)
        for future, own in zip(staged, parts, strict=True)
        for index, each in enumerate(own)
    ]


def source_of(
    name: str, pieces: Sequence[Piece], workers: "Workers | None" = None, schema: Schema | None = None
) -> Source:
    parts = [(index, it) for index, (_, own) in enumerate(pieces) for it in own]
    schema = schema or unify((it, it.schema, it.all_null) for _, it in parts)
    spans = [Span(it, index, 0, it.rows) for index, it in parts if it.rows]
    payloads = dict(enumerate(map(itemgetter(0), pieces)))
    return Source(name, schema, spans, payloads=payloads, on_workers=workers is not None)


def sent_to(workers: "Workers", source: Source) -> Source:
    """A source whose rows are in this process, with them on the workers."""
    if workers.in_process or source.on_workers or not source.payloads:
        return source
    dask, spans, payloads = cast("DaskWorkers", workers), list[Span](), dict[int, Any]()
    tables = (
        (str(it.container), each)
        for it in source.spans
        for each in it.container.read([it], [], source.payloads)
    )
    for index, (piece, parts) in enumerate(in_pieces(tables)):
        (payloads[index],) = dask.checked_call(
            partial(dask.client.scatter, [piece], dask.addresses, hash=False)
        )
        spans += [Span(it, index, 0, it.rows) for it in parts]
    return replace(source, spans=spans, payloads=payloads, on_workers=True)


def _parts(pieces: list[Piece]) -> list[list[Part]]:
    return [parts for _, parts in pieces]


def _spill_file(index: int, pieces: list[Piece]) -> Any:
    return pieces[index][0]
