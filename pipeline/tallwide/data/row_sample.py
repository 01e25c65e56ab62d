"""A few rows as the user wrote them. Later stages see text only as hashes, and these give its names back."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tallwide.data.labels import label_names
from tallwide.data.values import to_values
from tallwide.summaries import KeyedSample


@dataclass(frozen=True)
class RowSample:
    """The rows with the smallest keys, in that order."""

    keys: np.ndarray
    table: pa.Table
    size: int
    rows: int
    """How many it was drawn from."""

    @classmethod
    def of(cls, keys: np.ndarray, table: pa.Table, size: int) -> "RowSample":
        kept = KeyedSample.of(keys, np.arange(len(keys)), size)
        order = kept.values[np.argsort(kept.keys, kind="stable")]
        return cls(keys[order], table.take(order), size, len(keys))

    def merged(self, other: "RowSample") -> "RowSample":
        both = RowSample.of(
            np.r_[self.keys, other.keys], pa.concat_tables([self.table, other.table]), self.size
        )
        return replace(both, rows=self.rows + other.rows)

    def level_names(self, column: str) -> dict[int, str]:
        return (
            names_by_hash(pc.unique(self.table[column]).drop_null())
            if column in self.table.column_names
            else {}
        )


def names_by_hash(levels: pa.Array) -> dict[int, str]:
    return dict(zip(to_values(levels, "text").tolist(), label_names(levels), strict=True))
