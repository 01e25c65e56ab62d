"""Matched pairs. One was contacted and one not, so their outcomes put the pair in one of four cells."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from tallwide.data.batch import NOT_TEST, Batch, Columns
from tallwide.data.dataset import ClusterDataset
from tallwide.data.target import Target
from tallwide.data.values import value_hashes
from tallwide.errors import InputError
from tallwide.hashing import uniform
from tallwide.learners.base import FitSpec
from tallwide.metrics.estimate import proportion
from tallwide.model.ensemble import Ensemble
from tallwide.summaries import Grouped
from tallwide.uplift.arms import Arms
from tallwide.uplift.crossfit import cross_fit

CELL_NAMES = ("never", "only_if_not", "only_if_contacted", "regardless")
_CELL = "\0cell"
_MOST_ROWS = 2_000_000


@dataclass(frozen=True)
class _Paired:
    """Each whole pair's cell, by the hash of its name."""

    column: str
    keys: np.ndarray
    cells: np.ndarray

    @property
    def columns(self) -> list[str]:
        return [self.column]

    def _positions(self, batch: Batch) -> np.ndarray:
        return self.keys.searchsorted(value_hashes(batch[self.column])).clip(max=len(self.keys) - 1)

    def keeps(self, batch: Batch) -> np.ndarray:
        return self.keys[self._positions(batch)] == value_hashes(batch[self.column])

    def derive(self, batch: Batch) -> Columns:
        return {_CELL: self.cells[self._positions(batch)]}


def fit_cells(
    dataset: ClusterDataset, spec: FitSpec, arms: Arms, column: str
) -> tuple[Ensemble, dict[str, Any]]:
    if len(arms.names) != 2 or arms.outcome.task == "regression":
        raise InputError("uplift.pairs needs a two-class outcome, and one arm beside the control.")
    tally = partial(_tally, arms, column, _MOST_ROWS / dataset.count(NOT_TEST))
    pairs: Any = dataset.summarise(tally, NOT_TEST, [column, arms.assigned.name, arms.outcome.name])
    controls, contacted, cells = pairs.sums
    complete = (controls == 1) & (contacted == 1) & (pairs.keys != 0)
    if complete.mean() < 0.5:
        raise InputError(
            f"Each value of {column!r} (uplift.pairs) should mark one contacted row and one control; only "
            f"{complete.mean():.0%} do."
        )
    cells = cells[complete].astype(int)
    target = Target.of(_CELL, "text", spec.target.weight, pa.array(CELL_NAMES))
    paired = _Paired(column, pairs.keys[complete], target.class_values[cells])
    with_cells = dataset.where(paired).extended(paired.derive, [column])
    model = cross_fit(replace(spec, target=target), with_cells).model
    shares = [
        {"cell": name, **proportion(count / len(cells), len(cells))._asdict()}
        for name, count in zip(CELL_NAMES, np.bincount(cells, minlength=4), strict=True)
    ]
    return model, {"pairs": len(cells), "incomplete": int((~complete).sum()), "shares": shares}


def _tally(arms: Arms, column: str, share: float, batch: Batch) -> Grouped | None:
    """Whole pairs are sampled, by their hash."""
    batch = batch.take(uniform(value_hashes(batch[column]), "pairs") < share)
    contacted = arms.assigned.outcomes(batch.columns)
    responded = arms.outcome.outcomes(batch.columns)
    amounts = [1 - contacted, contacted, responded * (1 + contacted)]
    return Grouped.of(value_hashes(batch[column]), amounts) if len(batch) else None
