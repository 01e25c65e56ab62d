"""Cross-fitting: a model for each fold, so that every row can be predicted by one that did not learn it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from tallwide import progress
from tallwide.data.batch import NOT_TEST, Batch, RowFilter, Selection
from tallwide.data.dataset import ClusterDataset, Dataset
from tallwide.errors import InputError
from tallwide.fitting.single import Fit, FitSpec, all_side_by_side, fit
from tallwide.model.ensemble import Ensemble
from tallwide.settings.schema import ModelSettings
from tallwide.sizes import side_by_side_rows
from tallwide.summaries import merge_all

K = TypeVar("K")
_MANY_ROWS = 500_000
_MOST_LINEAR_COLUMNS = 300


@dataclass(frozen=True)
class Crossed:
    fits: list[Fit]

    @property
    def model(self) -> Ensemble:
        return Ensemble.averaging([it.model for it in self.fits])

    @property
    def gains(self) -> dict[str, float]:
        return merge_all(it.gains for it in self.fits)

    @property
    def held_out(self) -> list[tuple[Ensemble, Selection]]:
        count = len(self.fits)
        return [
            (it.model, NOT_TEST.within(index / count, (index + 1) / count))
            for index, it in enumerate(self.fits)
        ]

    def predict(self, batch: Batch) -> np.ndarray:
        """Test rows get the average of all folds."""
        predictions = np.zeros((len(batch), len(self.model.constant)))
        for model, rows in [*self.held_out, (self.model, Selection(((-1, 0),)))]:
            if len(chosen := rows.positions(batch.keys, batch.coordinates)):
                predictions[chosen] = model.predict(batch.take(chosen, model.predictors).columns, len(chosen))
        return predictions


def linear_if_narrow(order: FitSpec) -> dict[str, ModelSettings]:
    """A linear learner to try beside trees, unless the table is too wide for it to be quick."""
    return {"linear": ModelSettings(kind="linear")} if len(order.columns) <= _MOST_LINEAR_COLUMNS else {}


def cross_fit(
    dataset: ClusterDataset, orders: Mapping[K, tuple[FitSpec, RowFilter | None]], label: str
) -> dict[K, Crossed]:
    rows = dataset.count(NOT_TEST)
    folds = 4 if rows < _MANY_ROWS else 2
    jobs: list[Callable[[Dataset], Fit]] = [
        partial(
            _fit, replace(order, seed=order.seed + fold).validated_on(fold / folds, (fold + 1) / folds), only
        )
        for order, only in orders.values()
        for fold in range(folds)
    ]
    needed: Sequence[Any] = [part for pair in orders.values() for part in pair if part]
    columns = list(dict.fromkeys(name for part in needed for name in part.columns))
    with progress.stage(label):
        if rows <= side_by_side_rows(len(columns)):
            fits = all_side_by_side(
                dataset.workers, dataset.gather(NOT_TEST.with_unlabelled(), columns), jobs
            )
        else:
            fits = [job(dataset) for job in jobs]
    return {name: Crossed(fits[index * folds : (index + 1) * folds]) for index, name in enumerate(orders)}


def _fit(order: FitSpec, only: RowFilter | None, dataset: Dataset) -> Fit:
    dataset = dataset.where(only) if only else dataset
    if not dataset.count(order.rows):
        raise InputError(
            "An arm lies within a few groups or times, so it cannot be compared with the others."
        )
    return fit(order, dataset)
