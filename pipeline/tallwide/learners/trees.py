"""Fitted trees: XGBoost models whose margins add up."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from tallwide.learners.links import Link

if TYPE_CHECKING:
    import xgboost


def load_booster(segment: bytes) -> "xgboost.Booster":
    import xgboost

    return xgboost.Booster(model_file=bytearray(segment))


def add_margins(
    boosters: list["xgboost.Booster"], features: np.ndarray, margins: np.ndarray, last: str = "margin"
) -> np.ndarray:
    """Each booster starts from the sum so far, exactly as it did in training."""
    for booster in boosters:
        kind = last if booster is boosters[-1] else "margin"
        margins = booster.inplace_predict(
            features, predict_type=kind, base_margin=margins, validate_features=False
        )
    return margins.reshape(len(features), -1)


@dataclass(frozen=True)
class Trees:
    segments: list[bytes]
    start: list[float]
    link: Link | None
    """`None` leaves the last step to the user's XGBoost objective."""

    @cached_property
    def _boosters(self) -> list["xgboost.Booster"]:
        return [load_booster(segment) for segment in self.segments]

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_boosters"}

    def predict(self, features: np.ndarray) -> np.ndarray:
        start = np.tile(np.array(self.start, np.float32), (len(features), 1))
        if self.link is None:
            return add_margins(self._boosters, features, start, "value").astype(np.float64)
        return self.link.predictions(add_margins(self._boosters, features, start))

    def saved(self) -> tuple[dict[str, Any], list[bytes]]:
        return {
            "form": "trees",
            "start": self.start,
            "link": self.link and self.link.model_dump(),
        }, self.segments


def restore(description: dict[str, Any], parts: list[bytes]) -> Trees:
    return Trees(parts, description["start"], description["link"] and Link(**description["link"]))
