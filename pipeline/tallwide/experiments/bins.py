"""`study bins`: what cutting a continuous outcome into classes costs (Kuhn and Johnson, section 20.4)."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from tallwide.data.batch import NOT_TEST, Batch
from tallwide.data.prepare import PreparedTable
from tallwide.data.target import Target
from tallwide.errors import InputError
from tallwide.experiments.modes import find_valley
from tallwide.experiments.resampling import study_folds
from tallwide.experiments.runner import TrialRunner
from tallwide.metrics.estimate import BUCKETS, bounded, jackknife
from tallwide.metrics.scores import kappa
from tallwide.model.ensemble import buckets_of
from tallwide.settings.schema import Settings
from tallwide.summaries import merge_all

APPROACHES = ("regression", "two classes", "three classes", "middle left out")
_SAMPLE_ROWS = 200_000
_HISTOGRAM_BINS = 400
_CLASS = "\0class"


@dataclass(frozen=True)
class _Binning:
    """A transform that adds each row's class; as a filter, it leaves the middle out."""

    target: Target
    cut: float
    middle: tuple[float, float]
    three: bool = False

    @property
    def columns(self) -> list[str]:
        return [self.target.name]

    @property
    def classes(self) -> Target:
        return Target.of(_CLASS, "number", self.target.weight, pa.array(range(3 if self.three else 2)))

    def thirds(self, values: np.ndarray) -> np.ndarray:
        return (values >= self.middle[0]).astype(int) + (values > self.middle[1])

    def applied(self, batch: Batch) -> Batch:
        values = self.target.outcomes(batch.columns)
        return batch.with_columns(
            {_CLASS: (self.thirds(values) if self.three else values > self.cut).astype(np.float32)}
        )

    def keeps(self, batch: Batch) -> np.ndarray:
        return self.thirds(self.target.outcomes(batch.columns)) != 1

    def read(self, edges: np.ndarray, predictions: np.ndarray, batch: Batch) -> dict[str, Any]:
        """Every approach calls every row low or high, so that all are judged on the same question."""
        values, weights = self.target.outcomes(batch.columns), self.target.weights(batch.columns)
        regression = predictions.shape[1] == 1
        high = predictions[:, 0] > self.cut if regression else predictions[:, -1] > predictions[:, 0]
        called = predictions.argmax(axis=1) if self.three else 2 * high
        cells = ((self.thirds(values) != 1) * 2 + (values > self.cut)) * 2 + high
        bins = called * _HISTOGRAM_BINS + edges[1:-1].searchsorted(values)
        found = {
            "confusion": np.bincount(
                cells * BUCKETS + buckets_of(batch, self.target), weights, 8 * BUCKETS
            ).reshape(2, 4, -1),
            "spread": np.bincount(bins, weights, 3 * _HISTOGRAM_BINS).reshape(3, -1),
        }
        if regression or self.three:
            third = self.thirds(predictions[:, 0]) if regression else called
            found["thirds"] = np.bincount(3 * self.thirds(values) + third, weights, 9).reshape(3, 3)
        return found


def study_bins(prepared: PreparedTable, settings: Settings, started: float) -> dict[str, Any]:
    target, dataset, study = prepared.target, prepared.dataset, settings.study
    if target.exposure:
        raise InputError("Classes have no exposure. For this study, make that column a predictor.")
    runner = TrialRunner(prepared, settings, "bins", started, target.columns)
    values = dataset.on_sample(partial(_outcomes, target), NOT_TEST, target.columns, _SAMPLE_ROWS)
    cut = float(values.mean()) if study.cut is None else study.cut
    middle = study.middle or (cut - float(values.std()), cut + float(values.std()))
    if not values.min() <= cut < values.max() or not middle[0] <= cut <= middle[1]:
        raise InputError(
            f"study.cut = {cut:g} must lie within study.middle, and within the range of {target.name!r}, "
            f"which is {values.min():g} to {values.max():g}."
        )
    notes = []
    if not study.middle and np.bincount(_Binning(target, cut, middle).thirds(values), minlength=3)[
        ::2
    ].min() < 0.02 * len(values):
        middle = (float(np.median(values[values <= cut])), float(np.median(values[values > cut])))
        notes.append(
            "Hardly a row lies one standard deviation out on one side, "
            "so the middle runs between the two classes' medians."
        )
    two = _Binning(target, cut, middle)
    edges = np.linspace(np.quantile(values, 0.0005), np.quantile(values, 0.9995), _HISTOGRAM_BINS + 1)
    three, extremes = replace(two, three=True), dataset.where(two)

    trials, drawn = [], study_folds(prepared, settings)
    for index, resample in enumerate(drawn):
        for name, binning in zip(APPROACHES, (None, two, three, two), strict=True):
            only = two if name == APPROACHES[-1] else None
            if (size := (extremes if only else dataset).count(resample.rows)) > 1:
                spec = replace(runner.spec, target=binning.classes) if binning else runner.spec
                trial = resample.trial(
                    (name, index), spec, size, statistics=partial((binning or two).read, edges)
                )
                trials.append(replace(trial, transform=binning, assessed_with=(binning,), only=only))
    runner.run(trials, "Fitting the outcome whole and binned")

    # Only the folds that every approach finished, so that all are on the same rows.
    names = [name for name in APPROACHES if (name, 0) in runner.results]
    folds = [it for it in range(len(drawn)) if all((name, it) in runner.results for name in names)]
    statistics = {name: merge_all(runner.results[name, it].statistics for it in folds) for name in names}
    result, valley = runner.finish(), find_valley(values)
    counts, bars = np.histogram(values, 40, (edges[0], edges[-1]))
    return result | {
        "metric": "kappa",
        "model": settings.model.kind,
        "rows": sum(runner.results[names[0], it].scores[0].rows for it in folds),
        "cut": cut,
        "middle": middle,
        "bimodal": valley is not None,
        "valley": valley,
        "histogram": {"edges": bars, "rows": counts},
        "approaches": [
            _entry(name, found, statistics.get("regression"), edges) for name, found in statistics.items()
        ],
        "notes": result["notes"] + notes,
    }


def _entry(
    name: str, found: dict[str, np.ndarray], regression: dict[str, np.ndarray] | None, edges: np.ndarray
) -> dict[str, Any]:
    def measured(statistic: Any, cells: np.ndarray) -> Any:
        return bounded(
            *jackknife(lambda sums: statistic(sums[1:]), np.vstack([cells.sum(axis=0), cells])), -1, 1
        )

    cells = found["confusion"].sum(axis=0)
    estimates = {
        "kappa": measured(_kappa, cells),
        "sensitivity": measured(lambda it: it[3] / (it[2] + it[3]), cells),
        "specificity": measured(lambda it: it[0] / (it[0] + it[1]), cells),
        "kappa_on_extremes": measured(_kappa, found["confusion"][1]),
    }
    if regression:
        both = np.vstack([cells, regression["confusion"].sum(axis=0)])
        estimates["kappa_less_regression"] = measured(lambda it: _kappa(it[:4]) - _kappa(it[4:]), both)
    spread = [
        {"predicted": label, "share": counts.sum() / found["spread"].sum()}
        | dict(
            zip(
                ("p05", "p25", "median", "p75", "p95"),
                np.interp([0.05, 0.25, 0.5, 0.75, 0.95], np.r_[0, counts.cumsum() / counts.sum()], edges),
                strict=True,
            )
        )
        for label, counts in zip(("low", "indeterminate", "high"), found["spread"], strict=True)
        if counts.any()
    ]
    return {
        "approach": name,
        **{metric: it.value for metric, it in estimates.items()},
        "three_class_kappa": float(_kappa(found["thirds"].reshape(9, 1))[0]) if "thirds" in found else None,
        "intervals": {metric: {"low": it.low, "high": it.high} for metric, it in estimates.items()},
        "spread": spread,
    }


def _kappa(cells: np.ndarray) -> np.ndarray:
    """`cells` has a row for each entry of a confusion matrix."""
    side = round(len(cells) ** 0.5)
    shares = (cells / cells.sum(axis=0)).reshape(side, side, -1)
    return kappa(np.trace(shares), shares.sum(axis=1), shares.sum(axis=0))


def _outcomes(target: Target, sample: Batch) -> np.ndarray:
    return target.outcomes(sample.columns)
