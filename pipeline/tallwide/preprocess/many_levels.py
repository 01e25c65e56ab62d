"""Learning a category with more levels than one pass can sum: a range of their hashes at a time."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from tallwide.data.batch import Batch
from tallwide.preprocess.cell_means import FOLDS, CellMeans, CellSums, fold_keys, least_rows

MAX_LEVELS = 3_000_000
"""For a target with one signal. Beyond it, the rarest levels are treated as unseen."""
_SUMS_AT_ONCE = 2_000_000
_RANGES = 2**16
Summarise = Callable[[Callable[[Batch], CellSums]], CellSums]


def may_have_many_levels(sample: np.ndarray, rows: int) -> bool:
    counts = np.unique(sample, return_counts=True)[1]
    # At worst, every row like those whose level the sample holds once brings a new level.
    levels = len(counts) + (counts == 1).sum() * (rows / len(sample) - 1)
    return bool(min(FOLDS * levels, rows) > _SUMS_AT_ONCE)


def learn_many_levels(
    summarise: Summarise, column: str, amounts: Callable[[Batch], np.ndarray], centre: np.ndarray, rows: int
) -> CellMeans:
    """A narrow range of hashes is a random sample of the levels, and shows what the rest will need."""
    sums_of = partial(_sums_in_range, column, amounts)
    width = math.ceil(_RANGES * min(1 / 4, _SUMS_AT_ONCE / 2 / rows))
    first = summarise(partial(sums_of, 0, width))
    share, prior = width / _RANGES, replace(first.prior(), centre=centre)
    least = max(2, least_rows(first.by_cell().sums[0], share * MAX_LEVELS / len(centre)))
    passes = math.ceil(max(len(first.by_fold.keys), 1) * (1 / share - 1) / _SUMS_AT_ONCE)
    edges = np.linspace(width, _RANGES, passes + 1).astype(int).tolist()
    rest = (summarise(partial(sums_of, *edges[it : it + 2])).means(prior, least) for it in range(passes))
    return CellMeans.joined([first.means(prior, least), *rest])


def _sums_in_range(
    column: str, amounts: Callable[[Batch], np.ndarray], start: int, stop: int, batch: Batch
) -> CellSums:
    ranges = batch[column] >> np.uint64(48)
    batch = batch.take((ranges >= start) & (ranges < stop))
    return CellSums.of(batch[column], fold_keys(batch), amounts(batch))
