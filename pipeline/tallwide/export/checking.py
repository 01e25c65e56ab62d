"""Running a graph and the model on the same awkward rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from tallwide.data.values import to_values
from tallwide.errors import TallwideError
from tallwide.export.inputs import UNSEEN, Input
from tallwide.export.primitives import as_output
from tallwide.model.ensemble import Ensemble
from tallwide.model.outputs import Outputs, output_names
from tallwide.preprocess.numbers import Ordered, Scaled

TOLERANCE = 1e-5
_ROWS, _CELLS = 3_000, 1_000_000
_ODD_SHARE = 0.05
_TIMES = (-3e15, 5e15)
"""From 1874 to 2128, in microseconds."""


def check(model: Ensemble, session: Any, inputs: Sequence[Input]) -> dict[str, Any]:
    """How many `rows` were tried, and the `largest_difference`. Too large a one is an error."""
    rows, draw = int(np.clip(_CELLS // len(inputs), 100, _ROWS)), np.random.default_rng(0)
    drawn = [
        (_numbers(model, it, rows, draw) if it.levels is None else _levels(it, rows, draw)) for it in inputs
    ]
    columns = {it.column: values for it, (values, _) in zip(inputs, drawn, strict=True)}
    found = session.run(None, {it.name: fed for it, (_, fed) in zip(inputs, drawn, strict=True)})
    outputs, largest = Outputs.of(model, columns, rows), 0.0
    unit = model.members[0].recipe.outcome.scale
    for name, wanted, got in zip(output_names(model), outputs.arrays(), found, strict=True):
        if isinstance(wanted, pa.Array) or wanted.dtype == bool:
            gaps = 1.0 * (got != (as_output(wanted) if isinstance(wanted, pa.Array) else wanted))
        else:
            same = (got == wanted) | (np.isnan(got) & np.isnan(wanted))
            sizes = np.maximum(abs(wanted), 1 if name == "domain" else unit)
            gaps = np.where(same, 0, np.nan_to_num(abs(got - wanted) / sizes, nan=np.inf))
        if gaps[worst := gaps.argmax()] > TOLERANCE:
            raise TallwideError(
                f"The ONNX graph gives {name} = {got[worst]} where the model gives {wanted[worst]}, "
                f"and differs on {(gaps > TOLERANCE).sum():,} of {rows:,} trial rows."
            )
        largest = max(largest, float(gaps[worst]))
    return {"rows": rows, "largest_difference": largest}


def _levels(it: Input, rows: int, draw: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """As the model gets them, and as the graph does."""
    assert it.keys is not None
    odd = np.array([it.nulls[0], UNSEEN], object) if it.is_string else np.array([np.nan, -12_345e6])
    unseen = to_values(pa.array(odd[1:]), "text")
    hashes, keys = np.r_[to_values(it.levels, "text"), np.uint64(0), unseen], np.r_[it.keys, odd]
    chosen = np.where(
        draw.random(rows) < _ODD_SHARE, -1 - draw.integers(2, size=rows), draw.integers(len(keys), size=rows)
    )
    return hashes[chosen], keys[chosen] / 1e6 if it.kind == "time" and not it.is_string else keys[chosen]


def _numbers(
    model: Ensemble, it: Input, rows: int, draw: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    if it.column in (model.target.exposure, model.target.value):
        return (values := draw.exponential(size=rows)), values
    marks = _marks(model, it.column) if it.kind != "time" else np.r_[_marks(model, it.column), _TIMES]
    single = marks.astype(np.float32)
    beside = [
        np.nextafter(each, each.dtype.type(side)) for each in (marks, single) for side in (-np.inf, np.inf)
    ]
    between = (marks + draw.permutation(marks)) / 2
    usual = np.concatenate([marks, *beside, np.floor(marks), np.ceil(marks), between])
    odd = [np.nan] if it.kind == "time" else [np.nan, np.nan, np.nan, 0, np.inf, -np.inf, 1e3 * marks.max()]
    values = np.where(draw.random(rows) < _ODD_SHARE, draw.choice(odd, rows), draw.choice(usual, rows))
    # Every threshold is met, as far as the rows go.
    values[draw.permutation(rows)[: len(marks)]] = marks[:rows]
    if it.kind != "time":
        return values, values
    values = np.rint(values.clip(*_TIMES) / 1e3) * 1e3
    return values, values / 1e6


def _marks(model: Ensemble, column: str) -> np.ndarray:
    """Values at which something changes, or else that span the column's range."""
    found: list[Any] = [[0.0, 1.0]]
    for recipe in (it.recipe for it in model.all_members):
        for it in recipe.encoders:
            if it.column == column and isinstance(it, Ordered) and not it.part:
                found.append(it.thresholds + np.float64(it.ranked_from or 0))
            elif it.column == column and isinstance(it, Scaled) and not it.part:
                found.append(it.centre + it.scale * np.linspace(it.low, it.high, 20))
        found += [it.edges for cross in recipe.crosses for it in cross.factors if it.column == column]
    # A step may have put other values in the column's place, but the domain sees them as they are.
    if model.domain and column in (view := model.domain.view).names:
        index = view.names.index(column)
        found.append(view.centre[index] + view.scale[index] * np.linspace(-2, 2, 20))
    return np.unique(np.concatenate(found))
