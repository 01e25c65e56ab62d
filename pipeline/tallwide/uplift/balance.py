"""Were the arms assigned at random? If the predictors foretell them, they were not."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from tallwide.data.batch import NOT_TEST, Batch
from tallwide.data.dataset import ClusterDataset
from tallwide.errors import InputError, listing
from tallwide.fitting.single import FitSpec
from tallwide.metrics.scores import Scores
from tallwide.model.ensemble import scores_of
from tallwide.planning.pilots import PILOT
from tallwide.settings.schema import AugmentSettings
from tallwide.uplift.arms import Arms
from tallwide.uplift.crossfit import Crossed, cross_fit, linear_if_narrow

_ROWS = 200_000
_CONFIDENCE = 0.999
_LEAST_CHANCE = 0.05
"""Of an arm's overall share. Below it, a row has next to no counterpart in that arm."""
_MOST_WITHOUT_COUNTERPART = 0.1


@dataclass(frozen=True)
class Propensity:
    shares: np.ndarray
    model: Crossed | None
    """`None` for a randomised trial."""
    foretold_by: list[str]

    def predict(self, batch: Batch) -> np.ndarray:
        if self.model is None:
            return np.broadcast_to(self.shares, (len(batch), len(self.shares)))
        return np.maximum(self.model.predict(batch), _LEAST_CHANCE * self.shares)


def check_balance(dataset: ClusterDataset, whole: FitSpec, arms: Arms) -> Propensity:
    rows = dataset.sample(NOT_TEST, _ROWS)
    order = replace(whole, target=arms.assigned, rows=rows, augment=AugmentSettings(), steps=None)
    learners = [PILOT.model_copy(update={"max_depth": 3}), *linear_if_narrow(whole).values()]
    models = cross_fit(
        dataset, {it.kind: (replace(order, learner=it), None) for it in learners}, "Checking the arms"
    )
    found = dataset.summarise(partial(_judge, arms, models), rows, order.columns)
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


def _judge(arms: Arms, models: dict[str, Crossed], batch: Batch) -> dict[str, tuple[Scores, Any]]:
    chances = {kind: model.predict(batch) for kind, model in models.items()}
    return {
        kind: (
            scores_of(arms.assigned, arms.shares, it, batch),
            int((it < _LEAST_CHANCE * arms.shares).any(axis=1).sum()),
        )
        for kind, it in chances.items()
    }
