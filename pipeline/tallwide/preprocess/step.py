"""What a preprocessing step is, and the training rows that it learns from.

A step is a file in `steps/` that defines `STEP`, a `StepKind`.
"""

import fnmatch
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Any, TypeVar

import numpy as np
from pydantic import BeforeValidator, SerializeAsAny

from tallwide.data.batch import Batch, Columns, Selection
from tallwide.data.dataset import Dataset
from tallwide.data.schema import Kind
from tallwide.errors import InputError, suggestion
from tallwide.preprocess.arrays import Learned
from tallwide.settings import catalogue
from tallwide.settings.options import Options
from tallwide.settings.schema import Names

T = TypeVar("T")
_SAMPLE_CELLS = 5_000_000


class StepOptions(Options):
    columns: Names | None = None
    """Names or patterns. Unset, every column that suits the step."""


class Step(Learned):
    """Puts `outputs` in the place of `inputs`. The name of a column that it adds holds a NUL."""

    kind: str
    inputs: list[str]
    outputs: list[str]
    scaled: list[str] = []
    """Outputs whose scale is meant, so that no learner rescales them."""
    summary: str
    """What it learned, in words."""

    def values(self, columns: Columns) -> Iterable[np.ndarray]:
        """One array for each output."""
        return ()

    def unseen(self, columns: Columns) -> dict[str, np.ndarray]:
        """For each category column that it consumes, the rows whose level is new."""
        return {}

    def known_levels(self) -> dict[str, np.ndarray]:
        """For each category column, the hashes that it tells apart."""
        return {}

    def known_zones(self) -> dict[str, str | None]:
        """Of each time column that it consumes."""
        return {}

    def sources(self, output: str) -> list[str]:
        return next(([it] for it in (output, output.rpartition("\0")[0]) if it in self.inputs), self.inputs)


@dataclass(frozen=True)
class StepKind:
    learn: Callable[["Stage", Any], Step | None]
    fitted: type[Step]
    options: type[StepOptions]


def step_kind(name: str) -> StepKind:
    return catalogue.module(catalogue.STEPS, name).STEP


def _restored(saved: Any) -> Step:
    return saved if isinstance(saved, Step) else step_kind(saved["kind"]).fitted(**saved)


SavedStep = Annotated[SerializeAsAny[Step], BeforeValidator(_restored)]


def apply_steps(steps: Iterable[Step], columns: Columns) -> Columns:
    for step in steps:
        columns = columns | dict(zip(step.outputs, step.values(_plain(columns)), strict=True))
    return columns


def _plain(columns: Columns) -> Columns:
    return {name: it.real for name, it in columns.items()}


def sample_rows(columns: int) -> int:
    return max(2_000, min(100_000, _SAMPLE_CELLS // columns))


@dataclass(frozen=True)
class Stage:
    """The training rows, as the steps so far leave them."""

    dataset: Dataset
    rows: Selection
    stored: list[str]
    kinds: Mapping[str, Kind]
    zones: Mapping[str, str | None]
    steps: tuple[Step, ...] = ()
    scaled: frozenset[str] = frozenset()

    def names(self, options: StepOptions, *kinds: Kind) -> list[str]:
        suitable = sorted(name for name, kind in self.kinds.items() if kind in kinds)
        if options.columns is None:
            return suitable
        return [
            it for it in suitable if any(_matches(it.partition("\0")[0], each) for each in options.columns)
        ]

    def summarise(self, function: Callable[[Columns], T]) -> T:
        """One pass over all the rows."""
        return self.dataset.summarise(partial(_after, self.steps, function), self.rows, self.stored)

    def on_sample(self, function: Callable[[Columns], T], most: int = 100_000) -> T:
        size = min(most, sample_rows(max(len(self.kinds), len(self.stored))))
        return self.dataset.on_sample(partial(_after, self.steps, function), self.rows, self.stored, size)

    def after(self, spec: Mapping[str, Any]) -> "Stage":
        """Learns one more step. One that finds no column to work on is left out."""
        step = step_kind(spec["kind"]).learn(self, options_of(spec))
        if step is None:
            return self
        kinds = {name: kind for name, kind in self.kinds.items() if name not in step.inputs}
        kinds |= {name: self.kinds.get(name, "number") for name in step.outputs}
        scaled = self.scaled.difference(step.inputs).union(step.scaled)
        return replace(self, kinds=kinds, steps=(*self.steps, step), scaled=scaled)


def options_of(spec: Mapping[str, Any]) -> StepOptions:
    given = {name: value for name, value in spec.items() if name != "kind"}
    return step_kind(spec["kind"]).options.checked(given, f"the step {spec['kind']}")


def check_steps(specs: Iterable[Mapping[str, Any]], predictors: Sequence[str]) -> None:
    for spec in specs:
        for pattern in options_of(spec).columns or []:
            if not any(_matches(name, pattern) for name in predictors):
                hint = suggestion(pattern, predictors)
                raise InputError(
                    f"The step {spec['kind']} names {pattern!r}, which is not a predictor. {hint}"
                )


def _matches(name: str, pattern: str) -> bool:
    return name == pattern or fnmatch.fnmatchcase(name, pattern)


def _after(steps: Sequence[Step], function: Callable[[Columns], T], batch: Batch) -> T:
    return function(_plain(apply_steps(steps, batch.columns)))
