"""Categories as features.

Levels are ordered by their mean outcome, which trees split faster and overfit less than sets of levels.
Where levels have few rows each, a training row sees only the means of the other folds, not its own outcome.
"""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Literal

import numpy as np
from pydantic import Field

from tallwide.data.batch import Batch, Columns
from tallwide.hashing import mix
from tallwide.preprocess.arrays import Array, Learned
from tallwide.preprocess.numbers import MAX_CUTS, find_thresholds
from tallwide.summaries import Grouped, summable

if TYPE_CHECKING:
    import pandas as pd

MAX_LEVELS = 200_000
FOLDS = 8
_FOLD_BITS = np.uint64(3)
_RARE_BELOW = 3
_FEW_LEVELS = 16
_WORTH_HASHING = 500
_WELL_FILLED_ROWS = 200
_MOST_INDICATORS = 64


def fold_keys(batch: Batch) -> np.ndarray:
    """By coordinate, so that no row sees the outcomes of the others in its group or at its time."""
    return mix(batch.coordinates.view(np.uint64), "fold")


def folds_of(keys: np.ndarray) -> np.ndarray:
    return (keys % np.uint64(FOLDS)).astype(np.intp)


class Levels(Learned):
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
    """For training rows: `table` once for each fold, side by side."""

    @property
    def label(self) -> str:
        return self.column

    @cached_property
    def _index(self) -> "pd.Index":
        import pandas as pd

        return pd.Index(self.seen)

    def _codes(self, columns: Columns) -> np.ndarray:
        levels, count = columns[self.column] >> _FOLD_BITS, len(self.seen)
        if len(levels) > _WORTH_HASHING:
            return self._index.get_indexer(levels) % (count + 1)
        nearest = self.seen.searchsorted(levels) % count
        return np.where(self.seen[nearest] == levels, nearest, count)

    def unseen(self, columns: Columns) -> np.ndarray:
        return (self._codes(columns) == len(self.seen)) & (columns[self.column] != 0)

    def write(self, columns: Columns, folds: np.ndarray | None, out: np.ndarray) -> None:
        if folds is None or self.out_of_fold is None:
            out[:] = self.table.take(self._codes(columns), axis=1)
        else:
            out[:] = self.out_of_fold.take(folds * self.table.shape[1] + self._codes(columns), axis=1)

    def describe(self) -> str:
        return f"{len(self.seen):,} levels; {self.method}"


@dataclass(frozen=True)
class LevelPlan:
    column: str
    vocabulary: np.ndarray | None
    """If set, the table may hold too many levels to count, and only these are."""

    @classmethod
    def of(cls, column: str, values: np.ndarray, rows: int) -> "LevelPlan":
        distinct, counts = np.unique(values, return_counts=True)
        # Good and Turing: the share of rows with a new level is about the share of levels seen once.
        at_most = len(distinct) + (counts == 1).sum() * (rows / len(values) - 1)
        return cls(column, distinct if at_most > MAX_LEVELS else None)

    def summarise(self, values: np.ndarray, keys: np.ndarray, amounts: np.ndarray) -> Grouped:
        """Sums by level and fold. `amounts` comes from `level_amounts`."""
        cells = values >> _FOLD_BITS << _FOLD_BITS | keys % np.uint64(FOLDS)
        if self.vocabulary is not None:
            nearest = self.vocabulary.searchsorted(values).clip(max=len(self.vocabulary) - 1)
            known = self.vocabulary[nearest] == values
            cells, amounts = cells[known], amounts[:, known]
        return Grouped.of(cells, amounts)

    def finish(self, sums: Grouped, for_trees: bool) -> Levels | None:
        """`None` for a constant column."""
        seen, codes = np.unique(sums.keys >> _FOLD_BITS, return_inverse=True)
        if len(seen) < 2:
            return None
        by_fold = np.zeros((len(sums.sums), FOLDS, len(seen) + 1))
        by_fold[:, folds_of(sums.keys), codes] = sums.sums
        rows = by_fold[0].sum(axis=0)
        common = np.flatnonzero(rows >= (_RARE_BELOW if len(seen) > _FEW_LEVELS else 1))
        means, other_folds = _shrunken_means(by_fold[1], by_fold[2], by_fold[3:])
        # Good and Turing again.
        novelty = 1.0 if self.vocabulary is not None else float((rows == 1).sum() / rows.sum())
        levels = partial(Levels, column=self.column, seen=seen, novelty=novelty)
        signals = [f"{self.column} (mean {index + 1})" for index in range(len(means))]

        if not for_trees and len(common) <= _MOST_INDICATORS:
            table = np.equal.outer(common, np.arange(len(rows))).astype(np.float32)
            names = [f"{self.column} (level {index + 1})" for index in range(len(common))]
            return levels(method="an indicator each", names=names, table=table)
        if for_trees and (
            len(seen) <= _FEW_LEVELS
            or (len(common) < MAX_CUTS and np.median(rows[common]) >= _WELL_FILLED_ROWS)
        ):
            means = means[: 1 if len(seen) <= 3 else None]
            table = np.array([_ranks(mean, common) for mean in means])
            cuts = [np.unique(ranks)[1:] - 0.5 for ranks in table]
            return levels(
                method="ordered by mean outcome", names=signals[: len(means)], table=table, cuts=cuts
            )

        # How common a level is says nothing of its outcome, and lets a tree tell levels apart.
        frequency = _ranks(rows, common, rare=0) if for_trees else np.log1p(rows) / np.log1p(rows.max())
        table = np.vstack([means, frequency]).astype(np.float32)
        out_of_fold = np.vstack([other_folds.reshape(len(means), -1), np.tile(frequency, FOLDS)]).astype(
            np.float32
        )
        cuts = [_weighted_cuts(values, rows) for values in table]
        return levels(
            method="mean outcome in other folds, and frequency",
            names=[*signals, f"{self.column} (frequency)"],
            table=table,
            cuts=cuts,
            out_of_fold=out_of_fold,
        )


def level_amounts(weights: np.ndarray, signals: np.ndarray) -> np.ndarray:
    """A row each for count, weight, squared signal, and every signal."""
    weighted = summable(weights * signals)
    return np.vstack([np.ones(len(weights)), weights, summable((weighted * signals).sum(axis=0)), weighted])


def _shrunken_means(
    weight: np.ndarray, squares: np.ndarray, totals: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each level's distance from the overall mean, from all rows and from all folds but one.

    The shrinkage is empirical Bayes: the variance within levels over the variance between them.
    """
    centred = totals - totals.sum(axis=(1, 2), keepdims=True) / weight.sum() * weight
    level_weight, level_totals = weight.sum(axis=0), centred.sum(axis=1)
    filled = level_weight > 0
    levels, rows = filled.sum(), level_weight.sum()
    between = (level_totals[:, filled] ** 2 / level_weight[filled]).sum()
    spread = squares.sum() - (totals.sum(axis=(1, 2)) ** 2).sum() / rows
    within = max(spread - between, 1e-12) / max(rows - levels, 1)
    shrinkage = np.clip(within / max((between - (levels - 1) * within) / rows, 1e-12), 1, 100)
    means = level_totals / (level_weight + shrinkage)
    return means, (level_totals[:, None] - centred) / (level_weight - weight + shrinkage)


def _ranks(values: np.ndarray, common: np.ndarray, rare: float = 0.0) -> np.ndarray:
    """The common levels in order, with rare and unseen ones together where the value `rare` falls."""
    order = np.argsort(np.r_[values[common], rare], kind="stable")
    positions = np.argsort(order).astype(np.float32)
    ranks = np.full(len(values), positions[-1])
    ranks[common] = positions[:-1]
    return ranks


def _weighted_cuts(values: np.ndarray, rows: np.ndarray) -> np.ndarray:
    repeats = np.ceil(rows * min(1, 50_000 / rows.sum())).astype(int)
    return np.unique(
        find_thresholds(np.sort(np.repeat(values, repeats)).astype(np.float64)).astype(np.float32)
    )
