"""Drops the fewest numeric columns it can, so that no two that remain are highly correlated."""

import numpy as np
from pydantic import Field

from tallwide.errors import listing
from tallwide.preprocess.moments import Standard
from tallwide.preprocess.step import Stage, Step, StepKind, StepOptions


class CorrelationOptions(StepOptions):
    cutoff: float = Field(0.9, gt=0, lt=1)
    """The highest absolute correlation that may remain."""


def learn(stage: Stage, options: CorrelationOptions) -> Step | None:
    """Of the most correlated pair, the one more like the other columns goes, as in Kuhn and Johnson."""
    if not (names := stage.names(options, "number")):
        return None
    sizes = np.abs(Standard.of(stage, names, rescale=True).covariance(stage))
    np.fill_diagonal(sizes, 0)
    pairs = np.argwhere(np.triu(sizes) > options.cutoff)
    dropped = []
    for pair in pairs[np.argsort(-sizes[tuple(pairs.T)], kind="stable")]:
        if sizes[tuple(pair)]:
            index = pair[sizes[pair].sum(axis=1).argmax()]
            sizes[index] = sizes[:, index] = 0
            dropped.append(names[index])
    return Step(
        kind="correlation", inputs=dropped, outputs=[], summary=f"dropped {listing(dropped) or 'none'}"
    )


STEP = StepKind(learn, Step, CorrelationOptions)
