"""Categories as features.

Levels are ordered by their mean outcome, which trees split faster and overfit less than sets of levels.
Where levels have few rows each, a training row sees only the means of the other folds, not its own outcome.
"""

from functools import cached_property, partial
from typing import ClassVar, Literal

import numpy as np
from pydantic import Field

from tallwide.data.batch import Columns
from tallwide.preprocess.arrays import Array, Learned
from tallwide.preprocess.cell_means import CellIndex, CellMeans, folds_of, weighted_cuts
from tallwide.preprocess.numbers import MAX_CUTS
from tallwide.tracing import take

_RARE_BELOW = 3
_FEW_LEVELS = 16
_WELL_FILLED_ROWS = 200
_MOST_INDICATORS = 64


class Levels(Learned):
    INDICATORS: ClassVar[str] = "an indicator each"

    step: Literal["levels"] = "levels"
    column: str
    method: str
    names: list[str]
    seen: Array
    """Each level's hash, less its last three bits. Null is a level."""
    table: Array
    """A row for each feature, a column for each level, and a last column for levels never seen."""
    novelty: float = 0.0
    """The share of ordinary new rows whose level will be new too."""
    cuts: list[Array] = Field(default=[], exclude=True)
    out_of_fold: Array | None = Field(default=None, exclude=True)
    """For training rows: the means in `table` once for each fold, side by side."""

    @property
    def label(self) -> str:
        return self.column

    @cached_property
    def _index(self) -> CellIndex:
        return CellIndex(self.seen)

    def unseen(self, columns: Columns) -> np.ndarray:
        return (self._index.positions(columns[self.column]) == len(self.seen)) & (columns[self.column] != 0)

    def values(self, columns: Columns, keys: np.ndarray | None) -> list[np.ndarray]:
        codes = self._index.positions(columns[self.column])
        if keys is None or self.out_of_fold is None:
            return [take(self.table, codes, 1)]
        means = self.out_of_fold.take(folds_of(keys) * self.table.shape[1] + codes, axis=1)
        return [means, self.table[-1].take(codes)]

    def describe(self) -> str:
        return f"{len(self.seen):,} levels; {self.method}"

    @classmethod
    def of(cls, column: str, found: CellMeans, all_rows: int, for_trees: bool) -> "Levels | None":
        """`None` for a constant column."""
        if len(seen := found.cells) < 2:
            return None
        rows, means = np.r_[found.rows, 0], np.pad(found.means, ((0, 0), (0, 1)))
        common = np.flatnonzero(rows >= (_RARE_BELOW if len(seen) > _FEW_LEVELS else 1))
        # Good and Turing: the share of rows with a new level is about the share whose level no other row has.
        levels = partial(cls, column=column, seen=seen, novelty=float(1 - rows[rows > 1].sum() / all_rows))
        signals = [f"{column} (mean {index + 1})" for index in range(len(means))]

        if not for_trees and len(common) <= _MOST_INDICATORS:
            table = np.equal.outer(common, np.arange(len(rows))).astype(np.float32)
            names = [f"{column} (level {index + 1})" for index in range(len(common))]
            return levels(method=cls.INDICATORS, names=names, table=table)
        if for_trees and (
            len(seen) <= _FEW_LEVELS
            or (0 < len(common) < MAX_CUTS and np.median(rows[common]) >= _WELL_FILLED_ROWS)
        ):
            means = means[: 1 if len(seen) <= 3 else None]
            table = np.array([_ranks(mean, common) for mean in means])
            cuts = [np.unique(ranks)[1:] - 0.5 for ranks in table]
            return levels(
                method="ordered by mean outcome", names=signals[: len(means)], table=table, cuts=cuts
            )

        # How common a level is says nothing of its outcome, and lets a tree tell levels apart.
        frequency = _ranks(rows, common, rare=0) if for_trees else np.log1p(rows) / np.log1p(rows.max())
        table = np.vstack([means, frequency], dtype=np.float32)
        return levels(
            method="mean outcome in other folds, and frequency",
            names=[*signals, f"{column} (frequency)"],
            table=table,
            cuts=[weighted_cuts(values, rows) for values in table],
            out_of_fold=np.pad(found.other_means, ((0, 0), (0, 0), (0, 1))).reshape(len(means), -1),
        )


def _ranks(values: np.ndarray, common: np.ndarray, rare: float = 0.0) -> np.ndarray:
    """The common levels in order, with rare and unseen ones together where the value `rare` falls."""
    order = np.argsort(np.r_[values[common], rare], kind="stable")
    positions = np.argsort(order).astype(np.float32)
    ranks = np.full(len(values), positions[-1])
    ranks[common] = positions[:-1]
    return ranks
