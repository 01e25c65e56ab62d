"""Pilots: quick fits on a sample of the training rows, each scored on a quarter of the sample."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

from tallwide.data.batch import Selection
from tallwide.data.dataset import Dataset
from tallwide.fitting.runner import FitRunner
from tallwide.fitting.single import Fit, fit_single
from tallwide.learners.base import FitSpec
from tallwide.metrics.scores import Scores
from tallwide.planning.parameters import choose_parameters
from tallwide.settings.schema import AugmentSettings, ModelSettings, TrainSettings
from tallwide.sizes import gathered_rows

PILOT = ModelSettings(
    max_depth=5, learning_rate=0.35, max_rounds=100, params={"max_bin": 64, "subsample": 1.0}
)
_SCORED_SHARE = 0.25
_MOST_ROWS, _MOST_LABELS = 30_000, 75_000
_LEAST_ROWS = 500
_WIDE = 300


@dataclass(frozen=True)
class PilotFit:
    fit: Fit
    scores: Scores
    rows: int

    @property
    def loss(self) -> float:
        return self.scores.loss.value


class Pilots:
    """No pilot runs twice, and the sample is drawn only if one runs."""

    def __init__(self, spec: FitSpec, dataset: Dataset) -> None:
        self.dataset, self.all_rows, self.rows = dataset, spec.rows, dataset.count(spec.rows)
        self._columns, self._done = spec.columns, dict[str, PilotFit]()
        self.sample = spec.rows.part(0, gathered_rows(len(self._columns)) / self.rows)
        self.size = min(_MOST_ROWS, max(_MOST_LABELS // max(len(spec.target.classes), 1), 5_000))
        """The usual number of rows for one pilot."""

    @cached_property
    def runner(self) -> FitRunner:
        return FitRunner(self.dataset, [self.sample.with_unlabelled()], self._columns)

    @property
    def have_enough_rows(self) -> bool:
        return self.rows >= _LEAST_ROWS and all(map(self.dataset.count, self.sample.fold(0, _SCORED_SHARE)))

    def fits(self, specs: Sequence[FitSpec], sizes: Sequence[int] = ()) -> list[PilotFit]:
        pairs = list(zip(specs, sizes or [self.size] * len(specs), strict=True))
        self.run(pairs)
        return [self._done[_key(*it)] for it in pairs]

    def run(self, pairs: Sequence[tuple[FitSpec, int]], *beside: Callable[..., Any]) -> list[Any]:
        """Runs the pilots that are new. Returns the results of the jobs `beside` them."""
        new: dict[str, Any] = {
            _key(*it): partial(_run_pilot, *it) for it in pairs if _key(*it) not in self._done
        }
        results: list[Any] = self.runner.map([*beside, *new.values()]) if beside or new else []
        self._done |= dict(zip(new, results[len(beside) :], strict=True))
        return results[: len(beside)]


def pilot_spec(spec: FitSpec, sample: Selection) -> FitSpec:
    model = PILOT
    if len(spec.columns) > _WIDE:
        # With few rows for each column, the time goes on the bins.
        model = model.model_copy(update={"max_depth": 4, "params": model.params | {"max_bin": 24}})
    plain = {"model": model, "train": TrainSettings(), "augment": AugmentSettings(), "split.validation": 0}
    return FitSpec(
        spec.target.plain, spec.predictors, spec.settings.updated(plain), *sample.fold(0, _SCORED_SHARE)
    )


def fit_pilot(spec: FitSpec, size: int, dataset: Dataset) -> tuple[Fit, Selection]:
    """And the rows that it learned."""
    assert spec.validation
    stopping = dataset.sample(spec.validation, max(int(size * _SCORED_SHARE), 2_000))
    spec = replace(spec, rows=dataset.sample(spec.rows, size), validation=stopping)
    return fit_single(spec.updated(choose_parameters(spec, dataset).values), dataset), spec.rows


def _run_pilot(spec: FitSpec, size: int, dataset: Dataset) -> PilotFit:
    assert spec.validation
    fitted, rows = fit_pilot(spec, size, dataset)
    return PilotFit(fitted, fitted.model.score_rows(dataset, spec.validation), dataset.count(rows))


def _key(spec: FitSpec, size: int) -> str:
    return repr((spec.predictors, spec.settings.model.trend, spec.rows, spec.validation, size))
