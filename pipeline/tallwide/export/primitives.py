"""The functions that scoring marks as `traceable`, in ONNX. `tests/test_export.py` runs each both ways."""

import math
from typing import Any

import numpy as np
import pyarrow as pa

from tallwide.data.labels import label_names
from tallwide.data.values import on_clock
from tallwide.export.operations import looked_up
from tallwide.export.tensor import Tensor, rule
from tallwide.export.trees import own_start, running_sum, summed, through_objective
from tallwide.learners.smooth.additive import AdditiveModel
from tallwide.learners.trees.predictor import Trees
from tallwide.preprocess.calendar import DAY
from tallwide.preprocess.cell_means import FOLD_BITS, CellIndex
from tallwide.preprocess.steps.splines import basis
from tallwide.tracing import take
from tallwide.trust.view import SmallTrees

ZONE_YEARS = (1800, 2200)
"""A graph knows a zone's changes between these."""
_SECOND = 1_000_000


def as_output(labels: pa.Array) -> np.ndarray:
    """ONNX has numbers, booleans and text."""
    if (
        pa.types.is_boolean(labels.type)
        or pa.types.is_floating(labels.type)
        or pa.types.is_integer(labels.type)
    ):
        return labels.to_numpy(zero_copy_only=False)
    return np.array(label_names(labels), object)


@rule(take)
def _take(table: Any, positions: Tensor, axis: int = 0) -> Tensor:
    table = as_output(table) if isinstance(table, pa.Array) else table
    # onnxruntime would widen a table of half floats anew on every run.
    table = table.astype(np.float32) if table.dtype == np.float16 else table
    return positions.node("Gather", table.take(positions.empty, axis), table, positions, axis=axis)


@rule(CellIndex.positions)
def _positions(index: CellIndex, hashes: Tensor) -> Tensor:
    return looked_up(hashes >> FOLD_BITS, index.cells, len(index.cells))


@rule(on_clock)
def _on_clock(ticks: Any, zone: str) -> Any:
    def offsets(at: np.ndarray) -> np.ndarray:
        return on_clock(at, zone) - at

    first, last = (np.datetime64(str(it), "us").astype(np.int64) for it in ZONE_YEARS)
    days = np.arange(first, last, DAY)
    before = days[np.flatnonzero(np.diff(offsets(days)))]
    # Each change falls on a whole second in the day after `before`.
    for step in _SECOND * 2 ** np.arange(16, -1, -1):
        before = before + step * (offsets(before + step) == offsets(before))
    changes = before + _SECOND
    return ticks + take(offsets(np.r_[first, changes]), np.searchsorted(changes, ticks, "right"))


@rule(basis)
def _basis(values: Any, knots: np.ndarray, degree: int) -> Any:
    """Between two knots, each function is a polynomial."""
    from scipy.interpolate import BSpline

    spline, starts = BSpline(knots, np.eye(len(knots) - degree - 1), degree), np.unique(knots)[:-1]
    pieces = np.searchsorted(starts[1:], values, "right")
    past, total = (values - take(starts, pieces))[:, None], 0.0
    for power in range(degree, -1, -1):
        total = past * total + take(spline(starts, nu=power) / math.factorial(power), pieces)
    return total


@rule(AdditiveModel.margins)
def _additive_margins(model: AdditiveModel, matrix: Any) -> Any:
    """All terms at once. One with fewer factors than the longest takes ones for the rest."""
    if not model.terms:
        return np.zeros((1, model.curves.shape[1]), np.float32)
    cells, (count, width, size) = model.grid.cells(matrix).astype(np.int64), model.curves.shape
    curves = (
        np.vstack([model.curves, np.ones((1, width, size), np.float32)]).transpose(0, 2, 1).reshape(-1, width)
    )
    lengths = np.array(list(map(len, model.terms)))
    values: Any = 1.0
    for factor in range(lengths.max()):
        entries = np.where(factor < lengths, lengths.cumsum() - lengths + factor, count)
        positions = [it[min(factor, len(it) - 1)] for it in model.terms]
        values = values * take(curves, cells[positions] + entries[:, None] * size)
    return running_sum(values, 0)[-1]


@rule(Trees.outputs)
def _trees(trees: Trees, features: Tensor, start: Any) -> Any:
    margins = summed(trees.segments, features, start)
    return margins if trees.link or not trees.segments else through_objective(trees.segments[-1], margins)


@rule(SmallTrees.predict)
def _small_trees(trees: SmallTrees, features: Tensor) -> Any:
    saved = trees.saved.tobytes()
    return through_objective(saved, summed([saved], features, own_start(saved)))[:, 0]
