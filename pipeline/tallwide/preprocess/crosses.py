"""Crosses: the rows that share a value, a range or a span of time in each of a few columns form a cell.

Trees need a split for every cell to learn its level, and then have few rows for each. A cross hands them
the cell's mean outcome, its mean error under a quick model without crosses, and its number of rows.
"""

from collections.abc import Sequence
from functools import cached_property, reduce

import numpy as np
from pydantic import Field

from tallwide.data.batch import Columns
from tallwide.data.schema import Kind
from tallwide.data.values import local_ticks, value_hashes
from tallwide.hashing import mix
from tallwide.preprocess.arrays import Array, Learned
from tallwide.preprocess.cell_means import (
    FOLD_BITS,
    FOLDS,
    CellIndex,
    CellSums,
    folds_of,
    least_rows,
    weighted_cuts,
)
from tallwide.settings.crosses import cross_label
from tallwide.tracing import take

_HOUR = 3_600e6
SPANS = {"13 weeks": 2_184, "week": 168, "day": 24, "8 hours": 8, "3 hours": 3, "hour": 1}
"""In hours."""
CYCLES = {"day of week": (24, 7), "hour of day": (1, 24), "quarter hour of day": (0.25, 96)}
"""Hours in a step, and steps in the cycle."""
GRAINS: dict[Kind, tuple[str, ...]] = {
    "text": ("value",),
    "number": ("value", "range"),
    "time": (*SPANS, *CYCLES),
}
_RANGES = 12
MAX_CELLS = 250_000
_MOST_ROWS_SHOWN = 24
_CUTS = 126
_HIDDEN_ONE_IN = 12


class Factor(Learned):
    """One column of a cross, at one grain."""

    column: str
    grain: str
    edges: list[float] = []
    zone: str | None = None

    @classmethod
    def of(cls, column: str, grain: str, sample: np.ndarray, zone: str | None) -> "Factor":
        present = sample[np.isfinite(sample)].real.astype(np.float64) if grain == "range" else []
        edges = np.quantile(present, np.arange(1, _RANGES) / _RANGES, method="lower") if len(present) else []
        return cls(column=column, grain=grain, edges=np.unique(edges).tolist(), zone=zone)

    def codes(self, columns: Columns) -> np.ndarray:
        """Equal for the rows of one cell. Null is a value."""
        values = columns[self.column]
        if values.dtype == np.uint64:
            return values
        if self.grain == "value":
            return value_hashes(np.where(values.real == np.floor(values.real), values, _single(values)))
        if self.grain == "range":
            steps = np.searchsorted(_single(np.array(self.edges)), _single(values))
        else:
            hours, cycle = CYCLES.get(self.grain) or (SPANS[self.grain], 0)
            ticks = local_ticks(values, self.zone)
            steps = ticks // int(hours * _HOUR) % cycle if cycle else ticks // int(hours * _HOUR)
        return np.where(np.isnan(values), 2**62, steps).view(np.uint64)


def _single(values: np.ndarray) -> np.ndarray:
    """So that a fraction falls in one cell whether its file holds 32 bits of it or 64."""
    with np.errstate(over="ignore"):
        return values.real.astype(np.float32)


def cell_hashes(crosses: Sequence[Sequence[Factor]], columns: Columns) -> list[np.ndarray]:
    factors = {(it.column, it.grain): it for cross in crosses for it in cross}
    codes = {name: mix(it.codes(columns), "factor", it.column) for name, it in factors.items()}
    # Each factor has a stream of its own, so their sum is as good as a hash of them together.
    return [reduce(np.add, (codes[it.column, it.grain] for it in cross)) for cross in crosses]


class Cross(Learned):
    factors: list[Factor]
    seen: Array
    """Each cell's hash, less its last three bits."""
    table: Array
    """A row for each cell and a last one for cells never seen; a column for each feature."""
    cuts: list[Array] = Field(default=[], exclude=True)
    out_of_fold: Array | None = Field(default=None, exclude=True)
    """For training rows: `table` once for each fold, one below the other."""

    @classmethod
    def of(cls, factors: Sequence[Factor], sums: CellSums) -> "Cross | None":
        """`None` if no two cells are left."""
        found = sums.means(sums.prior(), least_rows(sums.by_cell().sums[0], MAX_CELLS))
        if (count := len(found.cells)) < 2:
            return None
        tables = np.zeros((1 + FOLDS, count + 1, len(found.means) + 1), np.float16)
        tables[0, :-1, :-1], tables[1:, :-1, :-1] = found.means.T, found.other_means.transpose(1, 2, 0)
        tables[0, :-1, -1] = found.rows.clip(max=_MOST_ROWS_SHOWN)
        tables[1:, :-1, -1] = found.other_rows.clip(max=_MOST_ROWS_SHOWN)
        cuts = [weighted_cuts(it, found.rows, _CUTS) for it in found.means]
        return cls(
            factors=list(factors),
            seen=found.cells,
            table=tables[0].copy(),
            cuts=[*cuts, np.arange(_MOST_ROWS_SHOWN) + 0.5],
            out_of_fold=tables[1:].reshape(-1, tables.shape[2]),
        )

    @property
    def label(self) -> str:
        return cross_label({it.column: it.grain for it in self.factors})

    @property
    def width(self) -> int:
        return self.table.shape[1]

    @cached_property
    def _index(self) -> CellIndex:
        return CellIndex(self.seen)

    def values(self, hashes: np.ndarray, keys: np.ndarray | None) -> np.ndarray:
        cells = self._index.positions(hashes)
        if keys is None or self.out_of_fold is None:
            return take(self.table, cells).T
        if any(it.grain in SPANS for it in self.factors):
            # Every future row falls in a new span, so the trees must learn to do without these too.
            cells[(keys >> FOLD_BITS) % np.uint64(_HIDDEN_ONE_IN) == 0] = len(self.seen)
        return self.out_of_fold.take(folds_of(keys) * len(self.table) + cells, axis=0).T

    def describe(self) -> str:
        return f"{len(self.seen):,} cells; mean outcome and mean error in other folds, and rows"
