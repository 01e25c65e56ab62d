"""Numeric columns get mean 0 and standard deviation 1."""

import numpy as np

from tallwide.data.batch import Columns
from tallwide.preprocess.moments import Standard
from tallwide.preprocess.step import Stage, Step, StepKind, StepOptions


class CenterScale(Step):
    standard: Standard

    def values(self, columns: Columns) -> np.ndarray:
        return self.standard.scores(columns)


def learn(stage: Stage, options: StepOptions) -> CenterScale | None:
    if not (names := stage.names(options, "number")):
        return None
    standard, summary = Standard.of(stage, names, rescale=True), "the mean and standard deviation of each"
    return CenterScale(
        kind="center_scale", inputs=names, outputs=names, scaled=names, standard=standard, summary=summary
    )


STEP = StepKind(learn, CenterScale, StepOptions)
