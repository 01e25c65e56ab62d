"""An indicator column for each level of a category."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from pydantic import Field

from tallwide.data.batch import Columns
from tallwide.preprocess.arrays import Array
from tallwide.preprocess.step import Stage, Step, StepKind, StepOptions


class OneHotOptions(StepOptions):
    most: int = Field(50, ge=1, le=1_000)
    """Only this many of the commonest levels get one."""


class OneHot(Step):
    levels: list[Array]
    """For each column, the commonest first."""
    most: int

    def values(self, columns: Columns) -> Iterator[np.ndarray]:
        for name, levels in zip(self.inputs, self.levels, strict=True):
            yield from (levels[: self.most, None] == columns[name]).astype(np.float32)

    def known_levels(self) -> dict[str, np.ndarray]:
        return dict(zip(self.inputs, self.levels, strict=True))

    def unseen(self, columns: Columns) -> dict[str, np.ndarray]:
        complete = (pair for pair in zip(self.inputs, self.levels, strict=True) if len(pair[1]) <= self.most)
        return {name: ~np.isin(columns[name], levels) & (columns[name] != 0) for name, levels in complete}


def learn(stage: Stage, options: OneHotOptions) -> OneHot | None:
    if not (names := stage.names(options, "text")):
        return None
    levels = stage.on_sample(partial(_commonest, names, options.most + 1))
    outputs = [
        f"{name}\0level {index + 1}"
        for name, each in zip(names, levels, strict=True)
        for index in range(min(len(each), options.most))
    ]
    summary = f"{len(outputs)} indicators"
    return OneHot(
        kind="one_hot",
        inputs=names,
        outputs=outputs,
        scaled=outputs,
        levels=levels,
        most=options.most,
        summary=summary,
    )


def _commonest(names: list[str], count: int, sample: Columns) -> list[np.ndarray]:
    tallies = (np.unique(sample[name], return_counts=True) for name in names)
    return [levels[np.argsort(-counts, kind="stable")[:count]] for levels, counts in tallies]


STEP = StepKind(learn, OneHot, OneHotOptions)
