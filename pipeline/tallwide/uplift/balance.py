"""Were the arms assigned at random? If the predictors foretell them, they were not."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from tallwide.data.batch import NOT_TEST, Batch
from tallwide.data.dataset import ClusterDataset
from tallwide.errors import InputError, listing
from tallwide.learners.base import FitSpec
from tallwide.metrics.scores import Scores
from tallwide.model.ensemble import scores_of
from tallwide.planning.pilots import PILOT
from tallwide.uplift.arms import Arms
from tallwide.uplift.crossfit import CrossFit, cross_fit, helper_specs

_ROWS = 200_000
_CONFIDENCE = 0.999
_LEAST_CHANCE = 0.05
"""Of an arm's overall share. Below it, a row has next to no counterpart in that arm."""
_MOST_WITHOUT_COUNTERPART = 0.1


@dataclass(frozen=True)
class Propensity:
    shares: np.ndarray
    model: CrossFit | None
    """`None` for a randomised trial."""
    foretold_by: list[str]

    def predict(self, batch: Batch) -> np.ndarray:
        if self.model is None:
            return np.broadcast_to(self.shares, (len(batch), len(self.shares)))
        return np.maximum(self.model.predict(batch), _LEAST_CHANCE * self.shares)


def check_balance(dataset: ClusterDataset, spec: FitSpec, arms: Arms) -> Propensity:
    """On every predictor, since one that the plan leaves out may still have decided the arm."""
    rows = dataset.sample(NOT_TEST, _ROWS)
    spec = spec.updated(
        {"train.predictors": spec.offered.names, "train.date_parts": None, "preprocess.steps": None}
    )
    specs = helper_specs(spec, PILOT.model_copy(update={"max_depth": 3}), target=arms.assigned, rows=rows)
    models = {name: cross_fit(it, dataset) for name, it in specs.items()}
    found = dataset.summarise(partial(_judge, arms, models), rows, specs["trees"].columns)
    best = min(found, key=lambda kind: found[kind][0].loss.value)
    (scores, stranded), gains = found[best], models[best].gains
    if not scores.loss_less(scores.of_constant(), _CONFIDENCE).high < 0:
        return Propensity(arms.shares, None, [])
    foretold_by = [
        name
        for name in sorted(gains, key=lambda it: -gains[it])[:3]
        if gains[name] > max(gains.values()) / 10
    ]
    if stranded > _MOST_WITHOUT_COUNTERPART * scores.rows:
        raise InputError(
            f"The arms of {arms.assigned.name!r} are not comparable: "
            f"{listing(foretold_by)} all but decides the "
            f"arm for {stranded / scores.rows:.0%} of the rows, "
            "so its effect cannot be told from the contact's. "
            "Keep only rows that could have been in any arm (--filter), "
            "or --drop a column recorded after contact."
        )
    return Propensity(arms.shares, models[best], foretold_by)


def _judge(arms: Arms, models: dict[str, CrossFit], batch: Batch) -> dict[str, tuple[Scores, Any]]:
    chances = {kind: model.predict(batch) for kind, model in models.items()}
    return {
        kind: (
            scores_of(arms.assigned, arms.shares, it, batch),
            int((it < _LEAST_CHANCE * arms.shares).any(axis=1).sum()),
        )
        for kind, it in chances.items()
    }
