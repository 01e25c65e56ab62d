"""The arms of a trial, and what counts as a response."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from tallwide.data.batch import NOT_TEST, Batch
from tallwide.data.labels import label_position
from tallwide.data.prepare import PreparedTable
from tallwide.data.row_filters import HasLevel
from tallwide.data.target import Target
from tallwide.errors import InputError, listing
from tallwide.settings.schema import UpliftSettings

MAX_ARMS = 20
_LEAST_ROWS = 20


@dataclass(frozen=True)
class Arms:
    """The control comes first."""

    assigned: Target
    outcome: Target
    shares: np.ndarray
    rows: list[int]

    @classmethod
    def of(cls, prepared: PreparedTable, settings: UpliftSettings) -> "Arms":
        column, target = str(settings.treatment), prepared.target
        if len(target.classes) > 2:
            raise InputError(
                f"Uplift needs a numeric or two-class outcome, and {target.name!r} has {len(target.classes)} "
                "classes. If they are amounts, pass --task regression."
            )
        labels = prepared.ingested.distinct[column].values
        if labels is None or len(labels) > MAX_ARMS:
            raise InputError(
                f"The treatment column {column!r} has more than {MAX_ARMS} arms, which is the limit."
            )
        found = Target.of(column, "text", target.weight, labels.sort())
        if (control := label_position(str(settings.control), found.class_names)) is None:
            raise InputError(
                f"No row has {column!r} = {settings.control!r}; "
                f"it holds {listing(found.class_names)}. Without "
                "control rows uplift cannot be found: nothing shows what people do when left alone, so those "
                "who respond anyway look just like those who were persuaded. "
                "Hold back a random group next time."
            )
        if len(labels) < 2:
            raise InputError(f"Every row has {column!r} = {settings.control!r}, so no row was contacted.")
        order = [control, *(index for index in range(len(labels)) if index != control)]
        assigned = Target.of(column, "text", target.weight, found.classes.take(order))
        rows, weights = prepared.dataset.summarise(partial(_tally, assigned), NOT_TEST, assigned.columns)
        if rows.min() < _LEAST_ROWS:
            smallest = assigned.class_names[rows.argmin()]
            raise InputError(
                f"The arm {smallest!r} has {rows.min()} rows to learn from, and each needs {_LEAST_ROWS}. "
                "Leave it out with --filter, unless it is the control."
            )
        return cls(assigned, target, weights / weights.sum(), rows.tolist())

    @property
    def names(self) -> list[str]:
        return self.assigned.class_names

    @property
    def response(self) -> str | None:
        return self.outcome.class_names[1] if self.outcome.labels else None

    def row_filter(self, arm: int) -> HasLevel:
        return HasLevel(self.assigned.name, int(self.assigned.class_values[arm]))

    def costs(self, settings: UpliftSettings) -> dict[str, float] | None:
        if not isinstance(settings.cost, dict):
            return None if settings.cost is None else dict.fromkeys(self.names[1:], settings.cost)
        given = {label_position(name, self.names): cost for name, cost in settings.cost.items()}
        if set(given) != set(range(1, len(self.names))):
            raise InputError(
                f"uplift.cost must have one entry for each of {listing(self.names[1:], MAX_ARMS)}."
            )
        return {name: given[index] for index, name in enumerate(self.names) if index}

    def trial(self, settings: UpliftSettings) -> dict[str, Any]:
        control = self.assigned.classes[0].as_py()
        return {
            "treatment": self.assigned.name,
            "control": control if isinstance(control, int | float) else self.names[0],
            "value": settings.value,
            "costs": self.costs(settings),
        }


def _tally(assigned: Target, batch: Batch) -> tuple[np.ndarray, np.ndarray]:
    arms, count = assigned.outcomes(batch.columns), len(assigned.classes)
    return np.bincount(arms, minlength=count), np.bincount(arms, assigned.weights(batch.columns), count)
