"""What `train` adds for the sake of explanations: effect curves, and each member's typical row."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tallwide.data.batch import NOT_TEST, Batch
from tallwide.data.dataset import Dataset
from tallwide.data.prepare import PreparedTable
from tallwide.explain.contributions import is_exact
from tallwide.explain.effects import POINTS, effect_curves
from tallwide.learners.trees.predictor import Trees
from tallwide.model.ensemble import Ensemble, Member

_CURVES, _SAMPLE_ROWS = 4, 2_000
_TREE_VISITS, _LEAST_ROWS, _MOST_ROWS = 3_000_000, 40, 200


def measure_effects(
    model: Ensemble, ranked: Sequence[str], trees: int, prepared: PreparedTable
) -> list[dict[str, Any]]:
    if not (names := list(ranked[:_CURVES])):
        return []
    rows = int(np.clip(_TREE_VISITS / (_CURVES * POINTS * trees), _LEAST_ROWS, _MOST_ROWS))
    levels = {it: prepared.common_level_names(it) for it in names}
    curves = partial(_curves, model, names, levels, rows)
    return prepared.dataset.on_sample(curves, NOT_TEST, model.predictors, min(_SAMPLE_ROWS, model.batch_rows))


def _curves(
    model: Ensemble, names: list[str], levels: dict[str, dict[int, str]], rows: int, sample: Batch
) -> list[dict[str, Any]]:
    return effect_curves(model, names, levels.__getitem__, rows, sample.columns)


def with_typical_rows(model: Ensemble, dataset: Dataset) -> Ensemble:
    """TreeSHAP needs none, since trees record how many rows went each way."""
    if all(isinstance(it.predictor, Trees) and is_exact(it) for it in model.members):
        return model
    found = dataset.on_sample(
        partial(_typical, model.members), NOT_TEST, model.predictors, min(_SAMPLE_ROWS, model.batch_rows)
    )
    pairs = zip(model.members, found, strict=True)
    return replace(
        model,
        members=[replace(it, recipe=it.recipe.model_copy(update={"typical": row})) for it, row in pairs],
    )


def _typical(members: list[Member], sample: Batch) -> list[np.ndarray]:
    # For trees, a null is a huge value.
    averages: list[Any] = [np.median if isinstance(it.predictor, Trees) else np.mean for it in members]
    return [
        average(it.recipe.encode(sample.columns, len(sample)).astype(np.float64), axis=0)
        for it, average in zip(members, averages, strict=True)
    ]
