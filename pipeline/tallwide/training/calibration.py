"""Fitting a model's domain and intervals, each on a bounded sample."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from tallwide.data.batch import NOT_TEST, Batch, Selection
from tallwide.data.prepare import PreparedTable
from tallwide.hashing import uniform
from tallwide.model.ensemble import Ensemble, buckets_of
from tallwide.preprocess.levels import Levels
from tallwide.preprocess.outcome import Outcome
from tallwide.settings.schema import Settings
from tallwide.trust import domain, intervals
from tallwide.trust.view import View

HeldOut = Sequence[Sequence[tuple[Ensemble, Selection]]]
"""For each model in an average: fits of it, each with rows that it did not learn."""


def calibrated(
    model: Ensemble,
    gains: Mapping[str, float],
    held_out: HeldOut,
    prepared: PreparedTable,
    settings: Settings,
    learned: Selection = NOT_TEST,
) -> Ensemble:
    """Predictors are ranked by their use in training, since test rows must teach the model nothing."""
    dataset, workers = prepared.dataset, prepared.dataset.workers
    timeless = [it for it in model.predictors if it not in prepared.facts.calendar.columns]
    names = sorted(timeless, key=lambda name: (-float(f"{gains.get(name, 0):.5g}"), name))[
        : domain.MOST_PREDICTORS
    ]
    recipe = model.members[0].recipe
    novelty = {name: 0.0 for name in timeless if model.kinds[name] == "text"}
    novelty |= {
        it.column: it.novelty for it in recipe.encoders if isinstance(it, Levels) and it.column in timeless
    }

    sample = dataset.gather(
        learned, list(dict.fromkeys([*names, *novelty, model.target.name])), domain.SAMPLE_ROWS
    )
    view = workers.submit(partial(_view, names), sample)
    futures = [
        workers.submit(
            partial(_domain, novelty, model.target.serial, settings.seed),
            view,
            sample,
            on=dataset.addresses[0],
        )
    ]
    if model.target.task == "regression" and all(held_out):
        parts = [rows for _, rows in held_out[0]]
        share = intervals.MOST_ROWS / sum(map(dataset.count, parts))
        columns = list(
            dict.fromkeys(it for fits in held_out for fitted, _ in fits for it in [*names, *fitted.columns])
        )
        rows = dataset.gather_all([part.part(0, share) for part in parts], columns)
        limits = workers.submit(partial(_limits, model.target.name, recipe.outcome), sample)
        futures.append(
            workers.submit(_intervals, workers.share(held_out), view, rows, limits, on=dataset.addresses[-1])
        )
    fitted, *rest = workers.results(futures)
    return replace(model, domain=fitted, intervals=rest[0] if rest else None)


def _view(names: list[str], sample: Batch) -> View:
    return View.of(names, sample.columns)


def _domain(
    novelty: Mapping[str, float], serial: bool, seed: int, view: View, sample: Batch
) -> domain.Domain:
    # Random folds for a time split, or the tests would never see the latest rows.
    coordinates = uniform(sample.keys, "domain") if serial else sample.coordinates
    return domain.Domain.of(view, sample.columns, coordinates, novelty, seed)


def _limits(name: str, outcome: Outcome, sample: Batch) -> tuple[float, float]:
    return intervals.natural_limits(sample[name], outcome.low, outcome.high)


def _intervals(
    held_out: HeldOut, view: View, batch: Batch, limits: tuple[float, float]
) -> intervals.Intervals:
    each = np.full((len(held_out), len(batch)), np.nan)
    for predictions, fits in zip(each, held_out, strict=True):
        for model, rows in fits:
            if len(chosen := rows.positions(batch.keys, batch.coordinates)):
                predictions[chosen] = model.predict(batch.take(chosen).columns, len(chosen))[:, 0]
    predicted = ~np.isnan(each).any(axis=0)
    batch, target = batch.take(predicted), held_out[0][0][0].target
    scores, halves = view.scores(batch.columns, len(batch)), buckets_of(batch, target) % 2 == 0
    return intervals.Intervals.of(
        scores, each[:, predicted].mean(axis=0), target.outcomes(batch.columns), halves, limits
    )
