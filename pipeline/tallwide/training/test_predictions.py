"""Saving the test rows' predictions, beside columns as the user wrote them."""

from functools import partial
from typing import Any

import numpy as np

from tallwide.data.batch import TEST
from tallwide.data.prepare import PreparedTable
from tallwide.data.shard import Shard
from tallwide.model.ensemble import Ensemble
from tallwide.model.jobs import predict_source
from tallwide.model.scoring import Scorer
from tallwide.output import Folder

FOLDER = "test_predictions"


def save_test_predictions(model: Ensemble, prepared: PreparedTable, keep: list[str], folder: Folder) -> None:
    """Stored rows have lost their text and their order, so the source is read again."""
    dataset, workers = prepared.dataset, prepared.dataset.workers
    shards = dict(zip(dataset.addresses, dataset.shards, strict=True))
    chosen = [
        (partition, workers.submit(partial(_test_positions, number), shards[home], on=home))
        for number, (partition, home) in enumerate(prepared.partitions)
    ]
    predict_source(
        Scorer(model), [*keep, model.target.name], folder / FOLDER, prepared.source, workers, chosen
    )


def _test_positions(number: int, shard: Shard) -> Any:
    return np.sort(np.concatenate([np.empty(0, np.intp), *shard.positions_in(number, TEST)]))
