"""Cross-fitting: a model for each fold, so that every row can be predicted by one that did not learn it."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tallwide.data.batch import NOT_TEST, TEST, Batch, Selection
from tallwide.data.dataset import Dataset
from tallwide.errors import InputError
from tallwide.fitting.members import fit
from tallwide.learners.base import FitSpec
from tallwide.model.ensemble import Ensemble
from tallwide.planning.plan import Plan
from tallwide.planning.planner import make_plan
from tallwide.settings.schema import AugmentSettings, ModelSettings

_MANY_ROWS = 500_000
_MOST_LINEAR_COLUMNS = 300


@dataclass(frozen=True)
class CrossFit:
    model: Ensemble
    gains: dict[str, float]

    @property
    def held_out(self) -> list[tuple[Ensemble, Selection]]:
        folds = len(self.model.members)
        return [
            (replace(self.model, members=[member]), NOT_TEST.within(index / folds, (index + 1) / folds))
            for index, member in enumerate(self.model.members)
        ]

    def predict(self, batch: Batch) -> np.ndarray:
        """Test rows get the average of all folds."""
        predictions = np.zeros((len(batch), len(self.model.constant)))
        for model, rows in [*self.held_out, (self.model, TEST)]:
            if len(chosen := rows.positions(batch.keys, batch.coordinates)):
                predictions[chosen] = model.predict(batch.take(chosen, model.predictors).columns, len(chosen))
        return predictions


def cross_fitting_plan(spec: FitSpec, rows: int) -> Plan:
    train, why = spec.settings.train, "cross-fitting predicts each row by a model that did not learn it"
    folds = max(train.folds or (4 if rows < _MANY_ROWS else 2), 2)
    plan = Plan.of("train.folds", folds, why) | Plan.of("split.validation", 1 / folds, "one fold each")
    if spec.settings.model.kind == "boosted" and spec.settings.model.crosses is None:
        plan |= Plan.of("model.crosses", [], "they would be chosen for the outcome, not the effect")
    for name in ("refit", "majority"):
        if name == "refit" or getattr(train, name) is None:
            plan |= Plan.of(
                f"train.{name}", False, why if name == "refit" else "effects are faint, so every row counts"
            )
    return plan


def cross_fit(spec: FitSpec, dataset: Dataset) -> CrossFit:
    """The spec must follow `cross_fitting_plan`."""
    folds = spec.settings.train.folds or 2
    if not all(dataset.count(spec.rows.fold(it / folds, (it + 1) / folds)[0]) for it in range(folds)):
        raise InputError(
            "An arm lies within a few groups or times, so it cannot be compared with the others."
        )
    fitted = fit(spec.updated(make_plan(spec, dataset).values), dataset)
    return CrossFit(fitted.model, fitted.gains)


def helper_specs(spec: FitSpec, trees: ModelSettings, **changes: Any) -> dict[str, FitSpec]:
    """For a model that only serves the estimate: these trees, and a linear one unless the table is wide."""
    plain = {"trend": False, "tree_sizes": False, "crosses": []}
    models = {"trees": trees.model_copy(update=plain)}
    if len(spec.columns) <= _MOST_LINEAR_COLUMNS:
        models["linear"] = ModelSettings(kind="linear")
    spec = replace(spec, **changes).updated({"augment": AugmentSettings()})
    return {name: spec.updated({"model": it}) for name, it in models.items()}
