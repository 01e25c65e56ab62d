"""Fitted trees: XGBoost models whose margins add up."""

import json
import os
import sys
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from tallwide.learners.links import Link
from tallwide.learners.smooth.additive import AdditiveModel
from tallwide.tracing import traceable

if TYPE_CHECKING:
    import xgboost

_FEW_ROWS = 16


def _one_thread_after_fork() -> None:
    """OpenMP's threads do not survive a fork, and the thread that forked would wait for them for ever."""
    if xgboost := sys.modules.get("xgboost"):
        xgboost.set_config(nthread=1)


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_one_thread_after_fork)


def load_booster(segment: bytes, threads: int = 0) -> "xgboost.Booster":
    import xgboost

    return xgboost.Booster({"nthread": threads}, model_file=bytearray(segment))


def joined_json(segments: list[bytes]) -> dict[str, Any]:
    """One model with the trees of all the segments, in XGBoost's JSON."""
    models = [json.loads(load_booster(segment, threads=1).save_raw("json")) for segment in segments]
    first, *others = (model["learner"]["gradient_booster"]["model"] for model in models)
    for other in others:
        passed = len(first["trees"])
        first["trees"] += [tree | {"id": tree["id"] + passed} for tree in other["trees"]]
        first["tree_info"] += other["tree_info"]
        first["iteration_indptr"] += [passed + it for it in other["iteration_indptr"][1:]]
    first["gbtree_model_param"]["num_trees"] = str(len(first["trees"]))
    return models[0]


def trees_of(model: dict[str, Any]) -> list[dict[str, Any]]:
    return model["learner"]["gradient_booster"]["model"]["trees"]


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
class BaseMargin:
    """The margins before any tree."""

    constant: np.ndarray
    trend: AdditiveModel | None = None

    def margins(self, features: np.ndarray) -> np.ndarray:
        margins = np.tile(self.constant.astype(np.float32), (len(features), 1))
        if self.trend:
            margins += self.trend.margins(features)
        return margins


@dataclass(frozen=True)
class Trees:
    segments: list[bytes]
    start: BaseMargin
    link: Link | None
    """`None` leaves the last step to the user's XGBoost objective."""

    @cached_property
    def _boosters(self) -> list["xgboost.Booster"]:
        return [load_booster(segment) for segment in self.segments]

    @cached_property
    def _joined(self) -> list["xgboost.Booster"]:
        """One booster with all the trees: slow to make, but for a few rows the calls are the whole cost."""
        if len(self.segments) < 2:
            return [load_booster(segment, threads=1) for segment in self.segments]
        return [load_booster(json.dumps(joined_json(self.segments)).encode(), threads=1)]

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def predict(self, features: np.ndarray) -> np.ndarray:
        outputs = self.outputs(features, self.start.margins(features))
        return self.link.predictions(outputs) if self.link else outputs.astype(np.float64)

    @traceable
    def outputs(self, features: np.ndarray, start: np.ndarray) -> np.ndarray:
        """Margins, or what XGBoost's objective makes of them."""
        boosters = self._joined if len(features) <= _FEW_ROWS else self._boosters
        return add_margins(boosters, features, start, "margin" if self.link else "value")

    @property
    def has_vector_leaves(self) -> bool:
        config = json.loads(self._boosters[0].save_config()) if self.segments else {}
        return bool(config) and int(config["learner"]["learner_model_param"]["num_target"]) > 1

    def contributions(self, features: np.ndarray, approximate: bool) -> tuple[np.ndarray, np.ndarray]:
        """The mean margins, and XGBoost's TreeSHAP values with the trend's: by row, margin and feature."""
        import xgboost

        start, trend = self.start.constant.astype(np.float64), self.start.trend
        values = np.zeros((len(features), len(start), features.shape[1] + 1))
        matrix = xgboost.DMatrix(features, base_margin=np.zeros(values.shape[:2]))
        for booster in self._boosters:
            values += booster.predict(
                matrix,
                pred_contribs=True,
                approx_contribs=approximate,
                strict_shape=True,
                validate_features=False,
            )
        for indices, amounts in trend.term_values(features) if trend else []:
            # Its curves are centred, so the factors of a product have equal shares in it.
            for index in indices:
                values[:, :, index] += amounts.T / len(indices)
        return start + values[0, :, -1], values[:, :, :-1]

    def saved(self) -> tuple[dict[str, Any], list[bytes]]:
        return {
            "form": "trees",
            "start": self.start.constant.tolist(),
            "trend": self.start.trend and self.start.trend.model_dump(mode="json"),
            "link": self.link and self.link.model_dump(),
        }, self.segments


def restore(description: dict[str, Any], parts: list[bytes]) -> Trees:
    start = BaseMargin(
        np.array(description["start"]), description["trend"] and AdditiveModel(**description["trend"])
    )
    return Trees(parts, start, description["link"] and Link(**description["link"]))
