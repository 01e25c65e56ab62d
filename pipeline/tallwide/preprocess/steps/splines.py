"""Adds a B-spline basis for each numeric column. It is flat beyond the training range."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from pydantic import Field

from tallwide.data.batch import Columns
from tallwide.preprocess.arrays import Array
from tallwide.preprocess.step import Stage, Step, StepKind, StepOptions
from tallwide.tracing import traceable

_LEAST_VALUES = 6


class SplinesOptions(StepOptions):
    knots: int = Field(6, ge=2, le=50)
    """How many, at evenly spaced quantiles."""
    degree: int = Field(2, ge=1, le=3)
    """1 gives broken lines."""


class Splines(Step):
    knots: list[Array]
    degree: int

    def values(self, columns: Columns) -> Iterator[np.ndarray]:
        for name, knots in zip(self.inputs, self.knots, strict=True):
            yield columns[name]
            values = columns[name].astype(np.float64).clip(knots[0], knots[-1])
            yield from np.nan_to_num(basis(values, knots, self.degree)).T


@traceable
def basis(values: np.ndarray, knots: np.ndarray, degree: int) -> np.ndarray:
    from scipy.interpolate import BSpline

    return BSpline(knots, np.eye(len(knots) - degree - 1), degree)(values)


def learn(stage: Stage, options: SplinesOptions) -> Splines | None:
    if not (knots := stage.on_sample(partial(_knots, stage.names(options, "number"), options))):
        return None
    bases = {
        name: [f"{name}\0spline {it + 1}" for it in range(len(each) - options.degree - 1)]
        for name, each in knots.items()
    }
    added = [it for each in bases.values() for it in each]
    return Splines(
        kind="splines",
        inputs=list(knots),
        outputs=[it for name, each in bases.items() for it in (name, *each)],
        scaled=added,
        knots=list(knots.values()),
        degree=options.degree,
        summary=f"{len(added)} basis functions of degree {options.degree}",
    )


def _knots(names: list[str], options: SplinesOptions, sample: Columns) -> dict[str, np.ndarray]:
    found = {}
    for name in names:
        values = sample[name][np.isfinite(sample[name])].astype(np.float64)
        if len(np.unique(values)) >= _LEAST_VALUES:
            quantiles = np.unique(np.quantile(values, np.linspace(0, 1, options.knots)))
            found[name] = np.pad(quantiles, options.degree, mode="edge")
    return found


STEP = StepKind(learn, Splines, SplinesOptions)
