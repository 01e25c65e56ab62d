"""Mean outcomes by cell, where a cell is a category's level or one combination of several columns.

A training row must not see its own outcome, so each mean is also worked out without each fold of the rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from tallwide.data.batch import Batch
from tallwide.hashing import mix
from tallwide.preprocess.numbers import find_thresholds
from tallwide.summaries import Grouped, summable
from tallwide.tracing import traceable

if TYPE_CHECKING:
    import pandas as pd

FOLDS = 8
FOLD_BITS = np.uint64(3)
"""A cell is known by its hash less these last bits, which hold the fold."""
_WORTH_HASHING = 500
_ROWS_FOR_CUTS = 50_000


def fold_keys(batch: Batch) -> np.ndarray:
    """By coordinate, so that no row sees the outcomes of the others in its group or at its time."""
    return mix(batch.coordinates.view(np.uint64), "fold")


def folds_of(keys: np.ndarray) -> np.ndarray:
    return (keys & np.uint64(FOLDS - 1)).astype(np.intp)


def cell_amounts(weights: np.ndarray, signals: np.ndarray) -> np.ndarray:
    """A row each for count, weight, and every signal."""
    return np.vstack([np.ones(len(weights)), weights, summable(weights * signals)])


@dataclass(frozen=True)
class Prior:
    """For each signal, its overall mean, and how many rows of that are added to each cell."""

    centre: np.ndarray
    rows: np.ndarray


@dataclass(frozen=True)
class CellMeans:
    cells: np.ndarray
    rows: np.ndarray
    means: np.ndarray
    """Each signal's distance from its overall mean, by signal and cell."""
    other_means: np.ndarray
    """From all folds but one: by signal, fold and cell."""
    other_rows: np.ndarray
    """By fold and cell, and no more than 255."""

    @classmethod
    def joined(cls, parts: Sequence["CellMeans"]) -> "CellMeans":
        fields = zip(*(vars(it).values() for it in parts), strict=True)
        return cls(*(np.concatenate(it, axis=-1) for it in fields))


@dataclass(frozen=True)
class CellSums:
    by_fold: Grouped
    squares: np.ndarray

    @classmethod
    def of(cls, hashes: np.ndarray, keys: np.ndarray, amounts: np.ndarray) -> "CellSums":
        """`keys` come from `fold_keys`, and `amounts` from `cell_amounts`."""
        by_fold = Grouped.of(hashes >> FOLD_BITS << FOLD_BITS | keys & np.uint64(FOLDS - 1), amounts)
        return cls(by_fold, summable(amounts[2:] ** 2 / amounts[1].clip(1e-9)).sum(axis=1))

    def by_cell(self) -> Grouped:
        return Grouped.of_sorted(self.by_fold.keys >> FOLD_BITS, self.by_fold.sums)

    def prior(self) -> Prior:
        """Empirical Bayes: the variance within cells over the variance between them."""
        sums = self.by_cell().sums
        weights, totals = sums[1].clip(1e-9), sums[2:]
        cells, rows = len(weights), weights.sum()
        centre = totals.sum(axis=1) / rows
        between = ((totals - np.outer(centre, weights)) ** 2 / weights).sum(axis=1)
        within = (self.squares - rows * centre**2 - between).clip(1e-12) / max(rows - cells, 1)
        return Prior(centre, (within / ((between - (cells - 1) * within) / rows).clip(1e-12)).clip(1, 100))

    def means(self, prior: Prior, least_rows: int = 1) -> CellMeans:
        cells, entries = self.by_cell(), self.by_fold
        kept = cells.sums[0] >= least_rows
        keys = entries.keys >> FOLD_BITS
        owners = np.cumsum(np.r_[False, keys[1:] != keys[:-1]][: len(keys)])
        chosen = np.flatnonzero(kept[owners])
        sums, owners = cells.sums[:, kept], (np.cumsum(kept) - 1)[owners[chosen]]
        folds, others = folds_of(entries.keys[chosen]), sums[:, owners] - entries.sums[:, chosen]

        def shrunken(it: np.ndarray) -> np.ndarray:
            return ((it[2:] - np.outer(prior.centre, it[1])) / (it[1] + prior.rows[:, None])).astype("f4")

        means = shrunken(sums)
        other_means = np.repeat(means[:, None], FOLDS, axis=1)
        other_rows = np.tile(sums[0].clip(max=255).astype(np.uint8), (FOLDS, 1))
        other_means[:, folds, owners], other_rows[folds, owners] = shrunken(others), others[0].clip(max=255)
        return CellMeans(cells.keys[kept], sums[0], means, other_means, other_rows)


def least_rows(rows: np.ndarray, most_cells: float) -> int:
    """The fewest rows that a cell must have, if no more than `most_cells` are to be kept."""
    return int(np.sort(rows)[-int(most_cells) - 1]) + 1 if len(rows) > most_cells else 1


def weighted_cuts(values: np.ndarray, rows: np.ndarray, most: int | None = None) -> np.ndarray:
    """Bins that hold like numbers of rows, for a value that each cell has."""
    drawn = np.arange(0, rows.sum(), max(1, rows.sum() / _ROWS_FOR_CUTS))
    sample = values[np.cumsum(rows).searchsorted(drawn, side="right")].astype(np.float64)
    return np.unique(find_thresholds(np.sort(sample), most).astype(np.float32))


class CellIndex:
    """Finds hashes among sorted cells. One that is not there gets the position after the last."""

    def __init__(self, cells: np.ndarray) -> None:
        self.cells = cells
        self._table: pd.Index | None = None

    def __reduce__(self) -> tuple[type, tuple[np.ndarray]]:
        return CellIndex, (self.cells,)

    @traceable
    def positions(self, hashes: np.ndarray) -> np.ndarray:
        wanted, count = hashes >> FOLD_BITS, len(self.cells)
        if len(wanted) <= _WORTH_HASHING:
            nearest = self.cells.searchsorted(wanted) % count
            return np.where(self.cells[nearest] == wanted, nearest, count)
        if self._table is None:
            import pandas as pd

            # pandas fills its hash table on first use, which two threads must not do at once.
            (table := pd.Index(self.cells)).get_indexer(wanted[:1])
            self._table = table
        positions = self._table.get_indexer(wanted)
        positions[positions < 0] = count
        return positions
