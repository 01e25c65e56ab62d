"""Keeping the names of the levels that a model learned, for `export` and `predict_one`."""

from dataclasses import replace

import numpy as np

from tallwide.data.batch import LABELLED, NOT_TEST, Batch
from tallwide.data.prepare import PreparedTable
from tallwide.model.level_names import find_names, known_levels, to_bytes
from tallwide.preprocess.cell_means import FOLD_BITS
from tallwide.summaries import Grouped
from tallwide.training.train import Trained


def with_level_names(trained: Trained, prepared: PreparedTable) -> Trained:
    """A level that only test rows have is not among them."""
    if not (trained.settings.train.keep_levels and (wanted := known_levels(trained.model))):
        return trained
    dataset, learned = prepared.dataset, LABELLED if "rows_learned" in trained.result else NOT_TEST
    if unlisted := [name for name, it in wanted.items() if it is None]:
        found = dataset.summarise(_distinct, learned, unlisted)
        wanted |= {name: it.keys[it.keys != 0] for name, it in found.items()}
    return replace(
        trained,
        levels=to_bytes(find_names(wanted, prepared.ingested.levels, prepared.source, dataset.workers)),
    )


def _distinct(batch: Batch) -> dict[str, Grouped]:
    return {name: Grouped.of(it >> FOLD_BITS, [np.ones(len(it))]) for name, it in batch.columns.items()}
