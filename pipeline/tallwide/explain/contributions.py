"""Each column's share of a row's distance from the baseline, on the scale on which the model adds them up."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np

from tallwide.data.batch import Columns
from tallwide.errors import InputError
from tallwide.learners.kinds.linear import Linear
from tallwide.learners.trees.predictor import Trees
from tallwide.model.ensemble import Ensemble, Member

Scale = Literal["value", "log", "log-odds", "centred log", "margin"]
_LEAST, _SAMPLES_FOR_A_FEATURE = 1e-15, 8
_GENERATOR_LOCK = threading.Lock()


def scale_of(model: Ensemble) -> Scale:
    if classes := len(model.target.classes):
        return "log-odds" if classes == 2 else "centred log"
    links: list[Any] = [getattr(it.predictor, "link", False) for it in model.members]
    if all(it is None for it in links):
        return "margin"
    return "log" if all(it and it.kind == "log" for it in links) else "value"


def on_scale(scale: Scale, predictions: np.ndarray) -> np.ndarray:
    """A column for each class, or one."""
    if scale in ("value", "margin"):
        return predictions
    logs = np.log(predictions.clip(_LEAST))
    if scale == "log-odds":
        return np.diff(logs)
    return logs - logs.mean(axis=1, keepdims=True) if scale == "centred log" else logs


def is_exact(member: Member) -> bool:
    """XGBoost has no TreeSHAP for leaves that hold a value for each class."""
    predictor = member.predictor
    return isinstance(predictor, Linear) or (isinstance(predictor, Trees) and not predictor.has_vector_leaves)


@dataclass(frozen=True)
class Contributions:
    model: Ensemble
    approximate: bool

    @cached_property
    def scale(self) -> Scale:
        return scale_of(self.model)

    @cached_property
    def _shares(self) -> list[np.ndarray]:
        """For each member, from its features to the model's predictors."""
        return [it.recipe.column_shares(self.model.predictors) for it in self.model.members]

    def of(self, columns: Columns, rates: np.ndarray, outputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The baseline and a column for each predictor. `outputs` is each row's column on the scale."""
        members, rows = self.model.members, np.arange(len(outputs))
        baseline, values = np.zeros(len(rows)), np.zeros((len(rows), len(self.model.predictors)))
        for member, shares in zip(members, self._shares, strict=True):
            start, own = self._of_member(member, member.recipe.encode(columns, len(rows)), outputs)
            weight = member.weight / sum(it.weight for it in members)
            baseline += weight * start
            values += weight * own @ shares
        if self.scale == "margin":
            return baseline, values
        # Members' probabilities are averaged, and not their log-odds. The small difference is shared out.
        sizes, left = (
            np.abs(values),
            on_scale(self.scale, rates)[rows, outputs] - baseline - values.sum(axis=1),
        )
        totals = sizes.sum(axis=1)
        return baseline + left * (totals == 0), values + sizes * (left / np.where(totals, totals, 1))[:, None]

    def _of_member(
        self, member: Member, features: np.ndarray, outputs: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        predictor, rows = member.predictor, np.arange(len(features))
        typical = np.zeros(features.shape[1]) if member.recipe.typical is None else member.recipe.typical
        if not is_exact(member):
            return self._estimated(member, features, typical, outputs)
        if isinstance(predictor, Trees):
            start, values = predictor.contributions(features, self.approximate)
        else:
            assert isinstance(predictor, Linear)
            start, values = predictor.contributions(features, typical)
        # Adding the same to every class's margin changes no probability.
        own = values[rows, outputs] - (values.mean(axis=1) if values.shape[1] > 1 else 0)
        if (link := predictor.link) is None:
            return start[outputs], own

        def scaled(margins: np.ndarray) -> np.ndarray:
            return on_scale(self.scale, member.restored(link.predictions(margins)))

        baseline = scaled(start[None])[0, outputs]
        if link.kind == "shares" or (link.kind == "log" and self.scale == "value"):
            # Its margins are on another scale, so they are stretched to cover the same distance.
            total = np.where(np.abs(total := own.sum(axis=1)) > 1e-6, total, 1e-6)
            return baseline, own * ((scaled(start + total[:, None])[:, 0] - baseline) / total)[:, None]
        return baseline, own * (link.scale if link.kind == "identity" else 1)

    def _estimated(
        self, member: Member, features: np.ndarray, typical: np.ndarray, outputs: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        try:
            import shap
        except ImportError:
            raise InputError("To explain this kind of model, install tallwide's 'explain' extra.") from None

        def predict(matrix: np.ndarray) -> np.ndarray:
            return on_scale(self.scale, member.restored(member.predictor.predict(matrix.astype(np.float32))))

        explainer, values = shap.KernelExplainer(predict, typical[None]), np.empty(features.shape)
        options = {"nsamples": 64 + _SAMPLES_FOR_A_FEATURE * len(typical), "l1_reg": False, "silent": True}
        for index, row in enumerate(features.astype(np.float64)):
            with _seeded():
                values[index] = explainer.shap_values(row, **options).reshape(len(row), -1)[:, outputs[index]]
        return predict(typical[None])[0, outputs], values


@contextmanager
def _seeded() -> Iterator[None]:
    """shap draws from NumPy's global generator. This gives a row the same estimate in any batch."""
    with _GENERATOR_LOCK:
        state = np.random.get_state()
        np.random.seed(0)
        try:
            yield
        finally:
            np.random.set_state(state)
