"""Drops columns that nearly always hold one value."""

from functools import partial

import numpy as np
from pydantic import Field

from tallwide.data.batch import Columns
from tallwide.errors import listing
from tallwide.preprocess.step import Stage, Step, StepKind, StepOptions


class NearZeroVarianceOptions(StepOptions):
    ratio: float = Field(19, gt=1)
    """The commonest value must outnumber the next by more than this."""
    distinct: float = Field(0.1, gt=0, le=1)
    """And there must be at most this many distinct values for each row."""


def learn(stage: Stage, options: NearZeroVarianceOptions) -> Step:
    dropped = stage.on_sample(partial(_lopsided, stage.names(options, "number", "text"), options))
    return Step(
        kind="near_zero_variance", inputs=dropped, outputs=[], summary=f"dropped {listing(dropped) or 'none'}"
    )


def _lopsided(names: list[str], options: NearZeroVarianceOptions, sample: Columns) -> list[str]:
    found = []
    for name in names:
        counts = np.sort(np.unique(sample[name], return_counts=True)[1])
        if len(counts) < 2 or (
            counts[-1] > options.ratio * counts[-2] and len(counts) <= options.distinct * counts.sum()
        ):
            found.append(name)
    return found


STEP = StepKind(learn, Step, NearZeroVarianceOptions)
