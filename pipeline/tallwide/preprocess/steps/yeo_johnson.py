"""A power transformation that makes each numeric column more symmetric."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from tallwide.data.batch import Columns
from tallwide.preprocess.arrays import Array
from tallwide.preprocess.step import Stage, Step, StepKind, StepOptions

_SAMPLE_ROWS = 10_000
_LEAST_VALUES = 5
_STRONGEST = 2.5


class YeoJohnson(Step):
    powers: Array

    def values(self, columns: Columns) -> Iterator[np.ndarray]:
        for name, power in zip(self.inputs, self.powers, strict=True):
            yield _transformed(columns[name].astype(np.float64), power)


def learn(stage: Stage, options: StepOptions) -> YeoJohnson | None:
    if not (powers := stage.on_sample(partial(_powers, stage.names(options, "number")), _SAMPLE_ROWS)):
        return None
    names, summary = list(powers), f"powers from {min(powers.values()):.2f} to {max(powers.values()):.2f}"
    return YeoJohnson(
        kind="yeo_johnson", inputs=names, outputs=names, powers=np.array([*powers.values()]), summary=summary
    )


def _powers(names: list[str], sample: Columns) -> dict[str, float]:
    from scipy.stats import yeojohnson_normmax

    powers = {}
    for name in names:
        values = sample[name][np.isfinite(sample[name])].astype(np.float64)
        if (distinct := len(np.unique(values))) >= _LEAST_VALUES and np.abs(values).max() < 1e30:
            power = float(np.clip(yeojohnson_normmax(values), -_STRONGEST, _STRONGEST))
            # A strong power of large numbers can round them all to one.
            if len(np.unique(_transformed(values, power).astype(np.float32))) > distinct / 2:
                powers[name] = power
    return powers


def _transformed(values: np.ndarray, power: float) -> np.ndarray:
    from scipy.special import boxcox1p

    return np.copysign(boxcox1p(np.abs(values), np.where(values < 0, 2 - power, power)), values)


STEP = StepKind(learn, YeoJohnson, StepOptions)
