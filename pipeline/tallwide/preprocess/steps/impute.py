"""Nulls in numeric columns become the median, and infinities the extreme values."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from tallwide.data.batch import Columns
from tallwide.preprocess.arrays import Array
from tallwide.preprocess.moments import stacked
from tallwide.preprocess.step import Stage, Step, StepKind, StepOptions


class Impute(Step):
    fills: Array
    """For each column: what negative infinity, a null and infinity become."""

    def values(self, columns: Columns) -> Iterator[np.ndarray]:
        for name, (low, median, high) in zip(self.inputs, self.fills, strict=True):
            yield np.nan_to_num(columns[name].astype(np.float64), nan=median, neginf=low, posinf=high)


def learn(stage: Stage, options: StepOptions) -> Impute | None:
    if not (names := stage.names(options, "number")):
        return None
    scaled = [name for name in names if name in stage.scaled]
    fills = stage.on_sample(partial(_fills, names))
    return Impute(
        kind="impute", inputs=names, outputs=names, scaled=scaled, fills=fills, summary="the median of each"
    )


def _fills(names: list[str], sample: Columns) -> np.ndarray:
    finite = (values[np.isfinite(values)] for values in stacked(sample, names))
    return np.array([np.quantile(values if len(values) else [0.0], [0, 0.5, 1]) for values in finite])


STEP = StepKind(learn, Impute, StepOptions)
