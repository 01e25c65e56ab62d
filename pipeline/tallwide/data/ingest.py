"""The one pass over the source: each partition goes to its worker's scratch disk."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tallwide.data.batch import Columns, transposed
from tallwide.data.identity import content_hashes
from tallwide.data.io.source import Partition
from tallwide.data.labels import are_listed
from tallwide.data.roles import Roles
from tallwide.data.row_sample import RowSample
from tallwide.data.schema import kind_of
from tallwide.data.values import has_value, is_null, to_values
from tallwide.errors import InputError
from tallwide.execution.spill import SpillFile
from tallwide.settings.schema import Settings
from tallwide.summaries import merge

MAX_CLASSES = 500
_EXAMPLES, _EXAMPLE_CELLS = 1_000, 50_000
_LARGEST_TARGET = 1e75
"""Intervals need the fourth power of an error."""


@dataclass(frozen=True)
class Distinct:
    """A column's values as the user wrote them, or `None` when there are more than `MAX_CLASSES`."""

    values: pa.Array | None

    @classmethod
    def of(cls, column: pa.ChunkedArray) -> "Distinct":
        values = pc.unique(column).drop_null()
        return cls(values if len(values) <= MAX_CLASSES else None)

    def merged(self, other: "Distinct") -> "Distinct":
        if self.values is None or other.values is None:
            return Distinct(None)
        return Distinct.of(pa.chunked_array([self.values, other.values]))


@dataclass
class IngestSummary:
    rows: int = 0
    skipped: int = 0
    unlisted: int = 0
    """Of the skipped rows, those whose class is not in `data.classes`."""
    scratch_bytes: int = 0
    distinct: dict[str, Distinct] = field(default_factory=dict)
    examples: RowSample | None = None
    """Of the categories."""

    @property
    def levels(self) -> dict[str, pa.Array]:
        """Of the columns that have few."""
        return {name: it.values for name, it in self.distinct.items() if it.values is not None}


class StoredPartition:
    """One partition, as chunks whose rows are in the order of their content hashes.

    A chunk keeps the columns of each type in one row-major matrix, so that a range of keys is one read.
    """

    def __init__(self) -> None:
        self.spilled, self.number = SpillFile(), 0
        self.layouts: list[dict[str, list[str]]] = []
        self.ingested = IngestSummary()

    def append(self, columns: Columns, hashes: np.ndarray, positions: np.ndarray | None = None) -> None:
        """`positions` are the rows' places in the partition."""
        chunk = len(self.layouts)
        order = np.argsort(hashes)
        layout: dict[str, list[str]] = {}
        for name, values in columns.items():
            layout.setdefault(values.dtype.str, []).append(name)
        for dtype, names in layout.items():
            self.spilled[chunk, dtype] = transposed(np.stack([columns[name] for name in names]))[order]
        self.spilled[chunk, "hashes"] = hashes[order]
        if positions is not None:
            self.spilled[chunk, "positions"] = positions[order]
        self.layouts.append(self.layouts[-1] if self.layouts and self.layouts[-1] == layout else layout)

    def hashes(self, chunk: int) -> np.ndarray:
        return self.spilled[chunk, "hashes"]

    def read(self, chunk: int, names: Sequence[str], rows: Any = slice(None)) -> Columns:
        wanted = set(names)
        columns: Columns = {}
        for dtype, stored in self.layouts[chunk].items():
            indices = [index for index, name in enumerate(stored) if name in wanted]
            if len(indices) > len(stored) // 4:
                columns.update(zip(stored, transposed(self.spilled[chunk, dtype][rows]), strict=True))
            elif indices:
                matrix = self.spilled[chunk, dtype]
                columns.update((stored[index], np.array(matrix[rows, index])) for index in indices)
        return {name: columns[name] for name in names}


def ingest(roles: Roles, settings: Settings, partition: Partition, payloads: Any) -> StoredPartition:
    stored, kinds = StoredPartition(), roles.kinds
    target, split = settings.data.target, settings.split
    named = [name for name in kinds if name in (target, settings.study.segment) or kinds[name] == "text"]
    categories, keyed, passed = [name for name in kinds if kinds[name] == "text"], roles.keyed, 0
    for table in partition.tables(payloads):
        columns = {name: to_values(table[name], kind) for name, kind in kinds.items()}
        usable = np.ones(len(table), bool)
        if target is not None:
            usable = usable_rows(columns, target, settings.data.weight, settings.data.exposure)
        if settings.data.classes:
            listed = are_listed(table[target], settings.data.classes).to_numpy()
            stored.ingested.unlisted += int((usable & ~listed).sum())
            usable &= listed
        kept = usable | ~has_value(columns[str(target)]) if settings.preprocess.unlabelled else usable
        if split.time:
            kept = kept & np.isfinite(columns[split.time])
        if arms := settings.uplift.treatment:
            kept = kept & ~is_null(columns[arms])
        rows = int((usable & kept).sum())
        if not kept.all():
            columns = {name: values[kept] for name, values in columns.items()}
            table = table.filter(kept)
        if split.column:
            columns[split.column] = _is_test(split.column, table[split.column])
        labelled = table if rows == len(table) else table.filter(usable[kept])
        distinct = {name: Distinct.of(labelled[name]) for name in named}
        named = [name for name in named if distinct[name].values is not None]
        stored.ingested = merge(stored.ingested, IngestSummary(rows, len(usable) - rows, distinct=distinct))
        if len(table):
            hashes = content_hashes({name: columns[name] for name in keyed}, settings.seed)
            stored.append(
                columns, hashes, passed + np.flatnonzero(kept) if settings.train.save_predictions else None
            )
            if categories:
                examples = RowSample.of(
                    hashes, table.select(categories), min(_EXAMPLES, _EXAMPLE_CELLS // len(categories))
                )
                stored.ingested.examples = merge(stored.ingested.examples, examples)
        passed += len(usable)
    stored.ingested.scratch_bytes = stored.spilled.nbytes_on_disk
    return stored


def usable_rows(columns: Columns, target: str, weight: str | None, exposure: str | None) -> np.ndarray:
    """Rows that have a target. Their weights and exposures are checked on the way."""
    usable = has_value(columns[target])
    if (largest := float(np.abs(columns[target]).max(where=usable, initial=0))) > _LARGEST_TARGET:
        raise InputError(
            f"The target {target!r} holds {largest:.3g}, and the limit is {_LARGEST_TARGET:g}. "
            "Rescale it, or leave such rows out with --filter."
        )
    for what, name in (("weight", weight), ("exposure", exposure)):
        if name:
            check_not_negative(what, name, columns[name][usable])
            usable &= columns[name] > 0
    return usable


def check_not_negative(what: str, name: str, values: np.ndarray) -> None:
    if len(bad := values[~(np.isfinite(values) & (values >= 0))]):
        seen = "a null" if np.isnan(bad[0]) else str(bad[0])
        raise InputError(
            f"The {what} column {name!r} holds {seen}. {what.title()}s must be finite and 0 or more."
        )


def _is_test(name: str, column: pa.ChunkedArray) -> np.ndarray:
    assert kind_of(column.type) == "text"
    for side in pc.unique(_sides(column)).to_pylist():
        if side not in ("train", "test"):
            seen = "a null" if side is None else repr(side)
            raise InputError(f"The split column {name!r} holds {seen}; every row must say 'train' or 'test'.")
    return test_flags(column)


def test_flags(column: pa.ChunkedArray) -> np.ndarray:
    return pc.equal(_sides(column), "test").cast(pa.float32()).to_numpy()


def _sides(column: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.utf8_lower(pc.utf8_trim_whitespace(column.cast(pa.large_string())))
