"""The columns that `explain` writes, and the entries of its result."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from tallwide.data.batch import Columns
from tallwide.data.identity import content_hashes
from tallwide.data.labels import label_position
from tallwide.data.row_sample import RowSample
from tallwide.errors import InputError, listing
from tallwide.explain.contributions import Contributions, is_exact
from tallwide.explain.effects import effect_curves, interactions
from tallwide.learners.trees.predictor import Trees
from tallwide.model.scoring import Scorer, expected_kinds, model_values
from tallwide.settings.schema import ExplainSettings
from tallwide.sizes import batch_rows

_SAMPLE_ROWS, _CURVES, _CURVE_ROWS = 1_000, 8, 300
_MOST_ROWS = 20_000
_WHAT = {
    "value": "the prediction",
    "margin": "the prediction",
    "log-odds": "the log-odds of {}",
    "centred log": "the score of {}",
}


@dataclass(frozen=True)
class _Sums:
    rows: int
    sizes: np.ndarray
    sample: RowSample


@dataclass(frozen=True)
class Explainer(Scorer):
    settings: ExplainSettings
    doing: ClassVar[str] = "Explaining"
    takes_arrays: ClassVar[bool] = False

    def __post_init__(self) -> None:
        names, wanted = self.model.target.class_names, self.settings.of_class
        if wanted is not None and label_position(str(wanted), names) is None:
            raise InputError(
                f"explain.of_class is {wanted!r}, and the model's classes are {listing(names) or 'none'}."
            )

    @cached_property
    def _contributions(self) -> Contributions:
        return Contributions(self.model, self.settings.method == "approximate")

    @property
    def _columns(self) -> list[str]:
        return [*self.model.predictors, *filter(None, [self.model.target.exposure])]

    @property
    def names(self) -> list[str]:
        reasons = (f"reason_{it + 1}" for it in range(min(self.settings.reasons, len(self.model.predictors))))
        return ["prediction", "baseline", *(f"contribution_{it}" for it in self._columns), *reasons]

    @property
    def batch_rows(self) -> int:
        features = max(len(it.recipe.feature_columns) for it in self.model.members)
        return min(batch_rows(features * max(len(self.model.target.classes) - 1, 1)), _MOST_ROWS)

    def outputs(self, table: pa.Table, columns: Columns) -> tuple[list[Any], _Sums | None]:
        model, target, scale = self.model, self.model.target, self._contributions.scale
        if not (rows := len(table)):
            numbers = [np.zeros(0)] * (1 + len(self._columns))
            words = [pa.nulls(0, pa.string())] * (len(self.names) - len(numbers) - 1)
            return [target.classes if target.labels else np.zeros(0), *numbers, *words], None
        rates = model.rates(columns, rows)
        predictions = target.exposed(rates, columns)
        choices = target.choices(rates, columns) if target.labels else np.zeros(rows, np.intp)
        classes = np.ones(rows, np.intp) if scale == "log-odds" else choices
        if (wanted := self.settings.of_class) is not None:
            classes = np.full(rows, label_position(str(wanted), target.class_names))
        baseline, values = self._contributions.of(columns, rates, classes * (scale == "centred log"))
        if scale == "log-odds" and not classes[0]:
            baseline, values = -baseline, -values
        exposed = []
        if target.exposure:
            with np.errstate(divide="ignore"):
                exposures = columns[target.exposure].real.astype(np.float64)
                exposed = [np.log(exposures) if scale == "log" else (predictions - rates)[:, 0]]
        arrays = [target.classes.take(choices) if target.labels else predictions[:, 0], baseline]
        arrays += [*np.ascontiguousarray(values.T), *exposed, *self._reasons(table, values, classes)]
        sample = RowSample.of(content_hashes(columns, 0), table.select(list(columns)), _SAMPLE_ROWS)
        return arrays, _Sums(rows, np.abs(values).sum(axis=0), sample)

    def _reasons(self, table: pa.Table, values: np.ndarray, classes: np.ndarray) -> list[pa.Array]:
        scale, reasons = self._contributions.scale, []
        subjects = [_WHAT.get(scale, "").format(it) for it in self.model.target.class_names or [""]]
        for chosen in np.argsort(-np.abs(values), axis=1, kind="stable")[:, : self.settings.reasons].T:
            texts = np.full(len(table), None, object)
            for index in np.unique(chosen).tolist():
                name, rows = (
                    self.model.predictors[index],
                    np.flatnonzero((chosen == index) & (values[:, index] != 0)),
                )
                own = zip(
                    _shown(table[name].take(rows)),
                    values[rows, index].tolist(),
                    classes[rows].tolist(),
                    strict=True,
                )
                texts[rows] = [
                    f"{name} is {value}, which multiplies the prediction by {math.exp(it):.3g}"
                    if scale == "log"
                    else f"{name} is {value}, which {'raises' if it > 0 else 'lowers'} {subjects[at]} by "
                    + _rounded(abs(it), 3)
                    for value, it, at in own
                ]
            reasons.append(pa.array(texts, pa.string()))
        return reasons

    def entries(self, sums: _Sums | None) -> dict[str, Any]:
        model, members = self.model, self.model.members
        has_trees = any(isinstance(it.predictor, Trees) for it in members)
        method = (
            "estimate" if not all(map(is_exact, members)) else self.settings.method if has_trees else "exact"
        )
        notes = ["This explains `prediction`, the outcome with no contact, and not the uplift."] * bool(
            model.uplift
        )
        entries: dict[str, Any] = {
            "target": model.target.name,
            "exposure": model.target.exposure,
            "rows": 0,
            "method": method,
        }
        entries |= {
            "scale": self._contributions.scale,
            "importance": [],
            "effects": [],
            "interactions": [],
            "notes": notes,
        }
        if sums is None:
            return entries
        sizes = dict(zip(model.predictors, sums.sizes / sums.rows, strict=True))
        names = sorted(sizes, key=lambda it: -sizes[it])
        columns = model_values(model, sums.sample.table, expected_kinds(model))
        return entries | {
            "rows": sums.rows,
            "importance": [{"column": it, "value": sizes[it]} for it in names],
            "effects": effect_curves(model, names[:_CURVES], sums.sample.level_names, _CURVE_ROWS, columns),
            "interactions": interactions(model, names[:_CURVES], columns),
        }


def _shown(values: pa.ChunkedArray) -> list[str]:
    return [
        "null" if it is None else _rounded(it, 6) if isinstance(it, float) else str(it)
        for it in values.to_pylist()
    ]


def _rounded(value: float, digits: int) -> str:
    return f"{value:.0f}" if 10**digits <= abs(value) < 1e15 else f"{value:.{digits}g}"
