"""`model.crosses`: adding their features to a recipe."""

import math
from functools import partial
from typing import Any

import numpy as np

from tallwide.data.batch import Batch, Selection
from tallwide.data.dataset import Dataset
from tallwide.learners.base import Encoder, FitSpec
from tallwide.learners.trees.baseline import Baseline
from tallwide.preprocess.cell_means import CellSums, cell_amounts, fold_keys
from tallwide.preprocess.crosses import Cross, Factor, cell_hashes
from tallwide.preprocess.recipe import Recipe
from tallwide.sizes import batch_rows
from tallwide.summaries import merge, merge_all

_ROWS_AT_ONCE, _MOST_ROWS = 1_000_000, 10_000_000
_MOST_SUMS = 20_000_000


def with_crosses(spec: FitSpec, encoder: Encoder, dataset: Dataset) -> Recipe:
    """Cells learn from ever more rows, until their sums would outgrow a fixed size."""
    # Studies and screening may leave a cross without one of its columns.
    wanted = [it for it in spec.settings.model.crosses or [] if set(it) <= set(spec.predictors.names)]
    if not (wanted and encoder.recipe.encoders):
        return encoder.recipe
    sample, rows = Baseline.rows_for(encoder, spec.rows, dataset), encoder.recipe.outcome.rows
    start = partial(_start, spec, wanted, encoder, sample, dataset.threads_of_first)
    baseline, crosses = dataset.on_rows(start, [sample], spec.columns)
    parts, sums = math.ceil(rows / _ROWS_AT_ONCE), None
    for index in range(min(parts, _MOST_ROWS // _ROWS_AT_ONCE)):
        part = spec.rows.part(index / parts, (index + 1) / parts)
        sums = merge(sums, dataset.summarise(partial(_sums, baseline, crosses), part, spec.columns))
        if sum(it.by_fold.sums.size for it in sums) > _MOST_SUMS:
            break
    assert sums
    return encoder.recipe.with_crosses(list(filter(None, map(Cross.of, crosses, sums))))


def _start(
    spec: FitSpec, wanted: list[dict[str, Any]], encoder: Encoder, rows: Selection, threads: int, batch: Batch
) -> tuple[Baseline, list[list[Factor]]]:
    zones = spec.predictors.zones
    crosses = [[Factor.of(name, it[name], batch[name], zones.get(name)) for name in it] for it in wanted]
    return Baseline.of(encoder, rows, threads, batch), crosses


def _sums(baseline: Baseline, crosses: list[list[Factor]], whole: Batch) -> tuple[CellSums, ...]:
    def of(batch: Batch) -> tuple[CellSums, ...]:
        signals, expected = baseline.outcome.signals(batch), baseline.expected(batch, learned=True)
        amounts = cell_amounts(baseline.outcome.weights(batch), np.vstack([signals, signals - expected]))
        keys = fold_keys(batch)
        return tuple(CellSums.of(it, keys, amounts) for it in cell_hashes(crosses, batch.columns))

    size = batch_rows(len(baseline.recipe.feature_columns) // 2, len(baseline.outcome.target.classes))
    return merge_all(map(of, whole.slices(size)))
