"""Each row of standardised numeric columns moves to the unit sphere, which reins in outliers."""

import numpy as np

from tallwide.data.batch import Columns
from tallwide.preprocess.moments import Standard
from tallwide.preprocess.step import Stage, Step, StepKind, StepOptions


class SpatialSign(Step):
    standard: Standard

    def values(self, columns: Columns) -> np.ndarray:
        scores = self.standard.filled(columns).clip(-1e100, 1e100)
        return scores / np.linalg.norm(scores, axis=0).clip(1e-300)


def learn(stage: Stage, options: StepOptions) -> SpatialSign | None:
    if not (names := stage.names(options, "number")):
        return None
    standard, summary = Standard.of(stage, names), "the centre of the sphere"
    return SpatialSign(
        kind="spatial_sign", inputs=names, outputs=names, scaled=names, standard=standard, summary=summary
    )


STEP = StepKind(learn, SpatialSign, StepOptions)
