"""Principal components of the standardised numeric columns, from their covariance over all training rows."""

import numpy as np
from pydantic import Field

from tallwide.data.batch import Columns
from tallwide.preprocess.arrays import Array
from tallwide.preprocess.moments import Standard, principal_axes
from tallwide.preprocess.step import Stage, Step, StepKind, StepOptions


class PcaOptions(StepOptions):
    components: int | None = Field(None, ge=1)
    """How many to keep."""
    variance: float = Field(0.95, gt=0, le=1)
    """Otherwise, enough to hold this share of the variance."""


class Pca(Step):
    standard: Standard
    axes: Array

    def values(self, columns: Columns) -> np.ndarray:
        return self.axes @ self.standard.filled(columns)


def learn(stage: Stage, options: PcaOptions) -> Pca | None:
    if not (names := stage.names(options, "number")):
        return None
    standard = Standard.of(stage, names)
    variances, axes = principal_axes(standard.covariance(stage))
    held = variances.cumsum() / (variances.sum() or 1)
    count = min(options.components or int(held.searchsorted(options.variance - 1e-9)) + 1, len(names))
    outputs = [f"\0step {len(stage.steps) + 1} PC{index + 1:03}" for index in range(count)]
    summary = f"{count} components hold {held[count - 1]:.1%} of the variance"
    return Pca(
        kind="pca",
        inputs=names,
        outputs=outputs,
        scaled=outputs,
        standard=standard,
        axes=axes[:count],
        summary=summary,
    )


STEP = StepKind(learn, Pca, PcaOptions)
