"""Reading rows that have the target, with what a model needs to know them again and to judge its errors."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tallwide.data.batch import Batch
from tallwide.data.entities import Grouping
from tallwide.data.ingest import test_flags, usable_rows
from tallwide.data.io.source import Partition
from tallwide.data.row_sample import RowSample
from tallwide.data.schema import Kind, Schema
from tallwide.data.split import share_later
from tallwide.data.values import to_values
from tallwide.errors import InputError
from tallwide.hashing import uniform
from tallwide.model.ensemble import Ensemble
from tallwide.model.scoring import ROW_KEY, expected_kinds, model_values
from tallwide.settings.schema import SplitSettings
from tallwide.summaries import KeyedSample, merge_all

_TIME_SAMPLE = 5_000


@dataclass(frozen=True)
class LabelledReader:
    others: dict[str, Kind]
    """Columns beyond the model's own."""
    weighted: bool
    grouping: Grouping | None
    time: str | None
    times: np.ndarray | None = None
    """A sorted sample of them."""
    segment: tuple[str, Kind] | None = None

    @classmethod
    def of(cls, model: Ensemble, schema: Schema, split: SplitSettings) -> "LabelledReader":
        """Rows go together as `split` says, or else as they did in training, if the table shows it."""
        known, present = model.provenance, schema.types.keys() - schema.unreadable
        grouping, time = known.grouping if split.group is None else None, known.time
        if split.group or split.time:
            schema.require(str(split.group or split.time), "split.group" if split.group else "split.time")
            grouping, time = Grouping(columns=[split.group]) if split.group else None, split.time
        if split.time and schema.kind(split.time) not in ("time", "number"):
            raise InputError(f"split.time names {split.time!r}, which holds neither times nor numbers.")
        grouping = grouping if grouping and present.issuperset(grouping.columns) else None
        time = time if time in present and schema.kind(time) in ("time", "number") else None
        others = {name: schema.kind(name) for name in [*(grouping.columns if grouping else []), time] if name}
        others |= {
            name: kind
            for name, kind in known.kinds.items()
            if name in present and schema.kind(name) in (known.stored_kinds[name], "empty")
        }
        others = {name: kind for name, kind in others.items() if name not in model.columns}
        return cls(others, model.target.weight in schema.types, grouping, time)

    def columns(self, model: Ensemble) -> list[str]:
        own = (name for name in model.columns if self.weighted or name != model.target.weight)
        return list(dict.fromkeys([*own, *self.others, *(self.segment or ())[:1]]))

    def batches(
        self, model: Ensemble, partition: Partition, number: int, payloads: Any
    ) -> Iterator[tuple[Batch, int]]:
        """The rows that have a target, and how many were skipped."""
        target, known = model.target, model.provenance
        for index, table in enumerate(partition.tables(payloads)):
            columns = model_values(model, table, expected_kinds(model, with_target=True))
            columns |= {name: to_values(table[name], kind) for name, kind in self.others.items()}
            if side := known.split_column:
                columns[side] = test_flags(table[side]) if side in self.others else np.zeros(len(table))
            if target.weight and self.weighted:
                columns |= model_values(model, table, {target.weight: "number"})
            if known.learned:
                columns[ROW_KEY] = known.keys(columns)
            if target.weight and not self.weighted:
                columns[target.weight] = np.ones(len(table))
            if self.segment:
                columns.setdefault(self.segment[0], to_values(table[self.segment[0]], self.segment[1]))
            usable = usable_rows(columns, target.name, target.weight, target.exposure)
            batch = self._with_coordinates(Batch.numbered(columns, len(table), number, index))
            yield batch if usable.all() else batch.take(usable), int((~usable).sum())

    def _with_coordinates(self, batch: Batch) -> Batch:
        """As the test rows of the same split would be."""
        if self.time and self.times is not None:
            return replace(batch, coordinates=share_later(self.times, batch[self.time]) - 1)
        if self.grouping:
            groups = self.grouping.hashes(batch.columns)
            return replace(
                batch, coordinates=np.where(groups == 0, batch.coordinates, uniform(groups, "place"))
            )
        return batch


def sample_rows(
    size: int, partition: Partition, number: int, model: Ensemble, payloads: Any
) -> RowSample | None:
    return merge_all(
        RowSample.of(Batch.numbered({}, len(table), number, index).keys, table, size)
        for index, table in enumerate(partition.tables(payloads))
    )


def sample_times(partition: Partition, number: int, model: Ensemble, payloads: Any) -> KeyedSample | None:
    """Of a partition whose first column is the time, and whose second is the target."""
    samples = []
    for index, table in enumerate(partition.tables(payloads)):
        times = to_values(table.drop_null()[0], "time")
        samples.append(
            KeyedSample.of(Batch.numbered({}, len(times), number, index).keys, times, _TIME_SAMPLE)
        )
    return merge_all(samples)
