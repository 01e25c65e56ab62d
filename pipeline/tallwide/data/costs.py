"""The user's own price for each decision."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from pydantic import BaseModel

from tallwide.data.batch import Columns
from tallwide.data.labels import label_position
from tallwide.errors import InputError, suggestion
from tallwide.settings.schema import LossSettings


class Costs(BaseModel, frozen=True):
    """Each matrix has a row for each true class, a last for unseen ones, and a column for each choice."""

    fixed: list[list[float]]
    per_value: list[list[float]]
    value: str | None
    as_profit: bool

    @classmethod
    def of(cls, settings: LossSettings, classes: Sequence[str], commonest: int) -> "Costs":
        as_profit, given = bool(settings.profits), settings.costs or settings.profits or {}
        other = float(not as_profit) if settings.other is None else settings.other
        wrong = 1 - np.eye(len(classes) + 1, len(classes))
        fixed, per_value = other * wrong, np.zeros_like(wrong)
        if not given:
            rare = np.arange(len(wrong)) != commonest
            fixed[rare], per_value[rare] = 0, wrong[rare]
        for truth, row in given.items():
            for choice, entry in row.items():
                cell = _position(truth, classes), _position(choice, classes)
                fixed[cell], per_value[cell] = {"value": (0, 1), "-value": (0, -1)}.get(
                    str(entry), (entry, 0)
                )
        sign = -1 if as_profit else 1
        return cls(
            fixed=(sign * fixed).tolist(),
            per_value=(sign * per_value).tolist(),
            value=settings.value,
            as_profit=as_profit,
        )

    @cached_property
    def _matrices(self) -> tuple[np.ndarray, np.ndarray]:
        return np.array(self.fixed), np.array(self.per_value)

    def of_choices(self, outcomes: np.ndarray, columns: Columns) -> np.ndarray:
        """What each choice would cost each row."""
        fixed, per_value = self._matrices
        return fixed[outcomes] + self._values(columns) * per_value[outcomes]

    def cheapest(self, probabilities: np.ndarray, columns: Columns) -> np.ndarray:
        fixed, per_value = (probabilities @ matrix[:-1] for matrix in self._matrices)
        return (fixed + self._values(columns) * per_value).argmin(axis=1)

    def _values(self, columns: Columns) -> np.ndarray | float:
        if self.value is None:
            return 0.0
        if not np.isfinite(values := columns[self.value]).all():
            raise InputError(
                f"The value column {self.value!r} (loss.value) holds a null or an infinity. Fill it in."
            )
        return values.real.astype(np.float64)[:, None]


def _position(name: str, classes: Sequence[str]) -> int:
    if (position := label_position(name, classes)) is not None:
        return position
    raise InputError(
        f"The matrix in [loss] names {name!r}, which is not a class. {suggestion(name, classes)}"
    )
