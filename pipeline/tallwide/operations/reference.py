"""What every model remembers of its rows, for `monitor` to compare new ones with."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tallwide.data.batch import NOT_TEST, TEST, Batch
from tallwide.data.prepare import PreparedTable
from tallwide.metrics.scores import row_losses
from tallwide.model.ensemble import Ensemble
from tallwide.operations.drift import Bins
from tallwide.operations.profile import History, clock_of, summaries, tracking_of
from tallwide.settings.losses import AREAS
from tallwide.settings.schema import Settings
from tallwide.sizes import gathered_rows
from tallwide.training.train import Trained

_MOST_COLUMNS, _SAMPLE_ROWS, _SCORED_ROWS = 100, 20_000, 2_000


class Reference(History):
    """Its `reliance` is left to be measured on the new rows."""

    bins: dict[str, Bins]
    span: float
    """Of the clock."""
    predicted: list[float]
    variance: float
    """The mean prediction for one unit of exposure, and the variance about it."""
    tested: dict[str, Any] | None
    """The test rows' `loss`, its `high` bound, and the share `outside` the domain."""


def with_reference(trained: Trained, prepared: PreparedTable, settings: Settings) -> Trained:
    """Its model has not learned the test rows."""
    model, by_gain, result = trained.model, trained.by_gain, trained.result
    dataset, clock = prepared.dataset, clock_of(prepared, settings)
    # New rows are always later ones, so a column that tells the time has always moved.
    names = [it for it in by_gain or model.predictors if it not in prepared.facts.calendar.columns][
        :_MOST_COLUMNS
    ]
    columns = list(dict.fromkeys([*names, model.target.name, *filter(None, [clock])]))
    size = min(_SAMPLE_ROWS, gathered_rows(len(columns)))
    fields = dataset.on_sample(partial(_described, names, model.target.name, clock), NOT_TEST, columns, size)
    held_out = TEST if dataset.count(TEST) else NOT_TEST
    fields |= dataset.on_sample(
        partial(_scored, model), held_out, model.columns, min(_SCORED_ROWS, model.batch_rows)
    )
    reference = Reference(nights=[], clock=clock, reliance={}, tested=tested_loss(result), **fields)
    return replace(trained, reference=reference.model_dump_json().encode())


def tested_loss(result: dict[str, Any], metric: str | None = None) -> dict[str, Any] | None:
    """From the entries of `train` or `evaluate`. Unless named, the metric is the job's own."""
    if (metric := metric or next(iter(result["metrics"]), "")) not in result["metrics"]:
        return None
    sides = [result["domain"][it] or {"rows": 0} for it in ("inside", "outside")]
    loss, low, high = result["metrics"][metric], *(result["intervals"][metric][it] for it in ("low", "high"))
    if metric in AREAS:
        loss, low, high = (it if it is None else 1 - it for it in (loss, high, low))
    outside = sides[1]["rows"] / sum(it["rows"] for it in sides)
    return {"metric": metric, "loss": loss, "low": low, "high": high, "outside": outside}


def _described(names: list[str], target: str, clock: str | None, sample: Batch) -> dict[str, Any]:
    whole, periods, times = summaries([target, *names], clock, sample)
    order = np.argsort(sample[clock], kind="stable") if clock and len(times) else None
    first, last = np.quantile(times, [0.002, 0.998]) if len(times) else (0, 0)
    return {
        "whole": whole,
        "periods": periods,
        "bins": {it: Bins.of(sample[it], whole[it], order) for it in names},
        "span": last - first,
        "learned_until": last,
    }


def _scored(model: Ensemble, batch: Batch) -> dict[str, Any]:
    rates, outcomes = model.rates(batch.columns, len(batch)), model.target.outcomes(batch.columns)
    predictions = model.target.exposed(rates, batch.columns)
    return {
        "predicted": rates.mean(axis=0).tolist(),
        "variance": rates.var(axis=0).sum(),
        "tracking": tracking_of(predictions, outcomes),
        "loss": row_losses(predictions, outcomes).mean(),
    }
