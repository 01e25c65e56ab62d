"""Permutation importance: how much worse the loss on held-out rows gets when some columns are shuffled."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from tallwide.data.batch import Selection
from tallwide.data.pool import ClusterPool, LocalPool
from tallwide.metrics.estimate import Estimate
from tallwide.model.ensemble import Ensemble
from tallwide.training.fitting import all_side_by_side
from tallwide.training.sizing import gathered_rows

_TREE_VISITS = 60_000_000
_LEAST_ROWS, _MOST_ROWS = 1_000, 20_000


def affordable_rows(sets: int, trees: int) -> int:
    """As many rows as take about a second."""
    return int(np.clip(_TREE_VISITS / (sets * max(trees, 50)), _LEAST_ROWS, _MOST_ROWS))


def permutation_importance(
    model: Ensemble, pool: ClusterPool, rows: Selection, size: int, sets: Mapping[Any, Sequence[str]]
) -> dict[Any, Estimate]:
    """For each named set of columns, shuffled together, the paired rise in loss on a sample of `rows`."""
    columns = [*model.predictors, *model.target.columns]
    sample = pool.gather(rows, columns, min(size, gathered_rows(len(columns))))
    named = list(sets.items())
    shares = [dict(named[start :: pool.team.threads]) for start in range(min(pool.team.threads, len(named)))]
    found = all_side_by_side(pool.team, sample, [partial(_rises, share) for share in shares], model)
    rises = {name: rise for share in found for name, rise in share.items()}
    return {name: rises[name] for name in sets}


def _rises(sets: Mapping[Any, Sequence[str]], pool: LocalPool, model: Ensemble) -> dict[Any, Estimate]:
    batch = pool.batch
    encoded = [member.recipe.encode(batch.columns, len(batch)) for member in model.members]

    def scores_without(columns: Sequence[str]) -> Any:
        predictions = []
        for member, features in zip(model.members, encoded, strict=True):
            shuffled = np.isin(member.recipe.feature_columns, columns)
            original = features[:, shuffled]
            # Rows in key order are in random order, so each one's neighbour is a random donor.
            features[:, shuffled] = np.roll(original, 1, axis=0)
            predictions.append(member.predictor.predict(features))
            features[:, shuffled] = original
        return model.scores_of(np.mean(predictions, axis=0), batch)

    intact = scores_without([])
    return {name: scores_without(columns).loss_less(intact) for name, columns in sets.items()}
