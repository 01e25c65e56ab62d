"""The columns that `predict` writes."""

from dataclasses import dataclass
from functools import reduce

import numpy as np
import pyarrow as pa

from tallwide.data.batch import Columns
from tallwide.model.ensemble import Ensemble
from tallwide.tracing import take
from tallwide.trust.domain import Verdicts

CELLS = "cells"
"""The part that models matched pairs."""


@dataclass(frozen=True)
class Outputs:
    model: Ensemble
    columns: Columns
    rates: np.ndarray
    """The predictions for one unit of any exposure."""
    predictions: np.ndarray
    unseen: dict[str, np.ndarray]
    scores: np.ndarray
    """The domain's view of the rows."""
    verdicts: Verdicts
    bounds: tuple[np.ndarray, np.ndarray] | None

    @classmethod
    def of(cls, model: Ensemble, columns: Columns, rows: int) -> "Outputs":
        assert model.domain
        rates, unseen = model.rates(columns, rows), model.unseen(columns)
        predictions, scores = model.target.exposed(rates, columns), model.domain.view.scores(columns, rows)
        bounds = None
        if model.intervals:
            bounds = model.intervals.bounds(scores, predictions[:, 0])
        elif model.target.task == "regression":
            bounds = (np.full(rows, np.nan),) * 2
        verdicts = model.domain.judge(columns, scores, unseen)
        return cls(model, columns, rates, predictions, unseen, scores, verdicts, bounds)

    def arrays(self) -> list[np.ndarray | pa.Array]:
        """In the order of `output_names`."""
        model, reason, rows = self.model, self.verdicts.reason, len(self.predictions)
        assert model.domain
        arrays = [self.predictions[:, index] for index in model.target.shown_order or [0]]
        if self.bounds:
            arrays += self.bounds
        else:
            arrays.insert(0, take(model.target.classes, model.target.choices(self.predictions, self.columns)))
        reasons = take(pa.array(["", *model.domain.reasons]), reason + 1)
        effects = uplifts(model, self.columns, rows)
        arrays += [self.verdicts.score, reason < 0, reasons, *effects.values()]
        if model.trial.get("costs"):
            arrays.append(take(pa.array([str(model.trial["control"]), *effects]), best_arms(model, effects)))
        return arrays + (
            list(model.parts[CELLS].predict(self.columns, rows).T) if CELLS in model.parts else []
        )

    def counts(self) -> tuple[dict[str, int], dict[str, int]]:
        """The rows with an unseen level in each column, and those outside the domain for each reason."""
        assert self.model.domain
        counts = np.bincount(self.verdicts.reason + 1)[1:].tolist()
        flagged = {
            reason: count for reason, count in zip(self.model.domain.reasons, counts, strict=False) if count
        }
        return {name: int(rows.sum()) for name, rows in self.unseen.items() if rows.any()}, flagged


def output_names(model: Ensemble) -> list[str]:
    target = model.target
    names = [f"probability_{target.class_names[index]}" for index in target.shown_order] or ["lower", "upper"]
    names += ["domain", "in_domain", "domain_reason", *(f"uplift_{arm}" for arm in model.uplift)]
    names += ["contact"] if model.trial.get("costs") else []
    cells = model.parts[CELLS].target.class_names if CELLS in model.parts else []
    return ["prediction", *names, *(f"cell_{name}" for name in cells)]


def uplifts(model: Ensemble, columns: Columns, rows: int) -> dict[str, np.ndarray]:
    needed = {name for terms in model.uplift.values() for name in terms}
    means = {name: model.parts.get(name, model).predict(columns, rows)[:, -1] for name in needed}
    return {
        arm: reduce(np.add, (weight * means[name] for name, weight in terms.items()))
        for arm, terms in model.uplift.items()
    }


def best_arms(model: Ensemble, effects: dict[str, np.ndarray]) -> np.ndarray:
    """For each row, the most profitable arm from 1 up, or 0 if none pays."""
    profits = [model.trial["value"] * effect - model.trial["costs"][arm] for arm, effect in effects.items()]
    return np.vstack([np.zeros(len(profits[0])), *profits]).argmax(axis=0)
