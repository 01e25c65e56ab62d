"""Permutation importance: how much worse the loss on held-out rows gets when some columns are shuffled."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from tallwide.data.batch import Selection
from tallwide.data.dataset import Dataset
from tallwide.data.prepare import PreparedTable
from tallwide.data.roles import predictor_groups
from tallwide.fitting.runner import FitRunner
from tallwide.fitting.single import Fit
from tallwide.metrics.estimate import Estimate
from tallwide.model.ensemble import Ensemble
from tallwide.settings.schema import Settings
from tallwide.sizes import gathered_rows
from tallwide.summaries import merge_all

_TREE_VISITS = 20_000_000
_SLOW = 1_000
"""The trees that a learner with options of its own may cost as much as."""
_LEAST_ROWS, _MOST_ROWS = 1_000, 20_000


def measure_importance(
    fitted: Fit, rows: Selection | None, prepared: PreparedTable, settings: Settings
) -> list[dict[str, Any]]:
    """For the most used columns and each named group, the paired rise in loss on a sample of `rows`."""
    if rows is None or not settings.importance.columns:
        return []
    model, dataset, groups = fitted.model, prepared.dataset, predictor_groups(prepared.roles, settings)
    most_used = fitted.by_gain[: settings.importance.columns]
    sets = [(("column", name), [name]) for name in most_used] + [
        (("group", name), it) for name, it in groups.items()
    ]
    size = settings.importance.rows or int(
        np.clip(_TREE_VISITS / (len(sets) * cost_in_trees(fitted)), _LEAST_ROWS, _MOST_ROWS)
    )
    sample = dataset.sample(rows, min(size, gathered_rows(len(model.columns))))
    runner = FitRunner(dataset, [sample], model.columns)
    shares = [sets[start :: runner.at_once] for start in range(min(runner.at_once, len(sets)))]
    rises = merge_all(runner.map([partial(_rises, dict(it), sample) for it in shares], model))
    entries = [{"kind": kind, "name": name, **rise._asdict()} for (kind, name), rise in sorted(rises.items())]
    return sorted(entries, key=lambda entry: -entry["value"])


def cost_in_trees(fitted: Fit) -> int:
    """Of scoring one row."""
    model, slow = fitted.model, _SLOW * any(it.get("params") for it in fitted.chosen)
    rounds = len(model.members) * fitted.details.get("rounds", fitted.details.get("trees", slow))
    return max(rounds * max(1, len(model.target.classes) - 1), 50)


def _rises(
    sets: Mapping[Any, Sequence[str]], rows: Selection, dataset: Dataset, model: Ensemble
) -> dict[Any, Estimate]:
    batch = dataset.on_rows(lambda it: it, [rows], model.columns)

    def scores_without(columns: Sequence[str]) -> Any:
        # Rows in key order are in random order, so each one's neighbour is a random donor.
        shuffled = {name: np.roll(batch[name], 1) for name in columns if name in batch.columns}
        return model.score(batch.with_columns(shuffled), ranked=False).plain

    intact = scores_without([])
    return {name: scores_without(columns).loss_less(intact) for name, columns in sets.items()}
