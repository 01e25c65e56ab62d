"""Checking the files that arrived since the champion was trained, against those it was trained on."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from tallwide.data.batch import NOT_TEST, Batch, concatenate
from tallwide.data.pool import LocalPool
from tallwide.data.schema import KIND_NAMES
from tallwide.data.source import Partition, Source, Span
from tallwide.data.values import is_null
from tallwide.metrics.scores import row_losses
from tallwide.model.ensemble import Ensemble
from tallwide.model.scoring import expected_kinds, labelled_batches
from tallwide.preprocess.learn import Predictors
from tallwide.sizes import gathered_rows
from tallwide.team import Team
from tallwide.training.fitting import Order, fit
from tallwide.training.pilot import pilot_order

_SAMPLE_ROWS = 20_000
_OLD_ROW_GROUPS = 32
_MOST_LOTS = 24
_LEAST_ROWS = 30
_SURE = 3.0
"""Standard errors."""
_LOOSE_BELOW = 0.5
_NULL_JUMP = 0.3
_IMPORTANT = 0.02
"""Of the loss that the model explains."""
_DRIFTED = 0.25


@dataclass(frozen=True)
class Inspection:
    faults: list[str] = field(default_factory=list)
    columns: list[dict[str, Any]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def inspect_arrivals(
    champion: Ensemble, source: Source, old: list[Span], new: list[Span], team: Team
) -> Inspection:
    for name, kind in expected_kinds(champion, with_target=True).items():
        if name not in source.schema.types or source.schema.kind(name) != kind:
            return Inspection(
                [f"column {name!r}, which held {KIND_NAMES[kind]}, is gone or holds something else"]
            )
    if not new:
        return Inspection()
    columns = list(expected_kinds(champion, with_target=True))
    size = min(_SAMPLE_ROWS, gathered_rows(len(columns)) // 4)
    shared = team.share(champion)

    def sample(spans: Sequence[Span]) -> Any:
        part = replace(source, spans=list(spans))
        share = size / part.rows
        pieces = [
            team.submit(partial(_sample, it, index, share), shared)
            for index, it in enumerate(part.partitions(columns))
        ]
        return team.submit(_joined, *pieces)

    # Each lot is judged alone, so that good nights cannot hide a bad one.
    lots = _lots(new)
    samples = [sample(spans) for spans in lots.values()]
    reference = (
        sample(old[:: math.ceil(len(old) / _OLD_ROW_GROUPS)]) if old else team.submit(_joined, *samples)
    )
    judged = [
        team.submit(partial(_faults, label), shared, reference, it)
        for label, it in zip(lots, samples, strict=True)
    ]
    *faults, compared = team.results(
        [*judged, team.submit(_compare_columns, reference, team.submit(_joined, *samples))]
    )
    drifted = [
        f"{it['column']!r} has drifted in the new rows (stability index {it['drift']:.2f})."
        for it in compared
        if it["drift"] > _DRIFTED
    ]
    return Inspection([fault for found in faults for fault in found], compared, drifted[:5])


def _lots(spans: list[Span]) -> dict[str, list[Span]]:
    by_file: dict[str, list[Span]] = {}
    for span in spans:
        by_file.setdefault(str(span.container), []).append(span)
    names = list(by_file)
    step = math.ceil(len(names) / _MOST_LOTS)
    runs = [names[start : start + step] for start in range(0, len(names), step)]
    lots = {
        run[0] if len(run) == 1 else f"{run[0]} to {run[-1]}": [it for name in run for it in by_file[name]]
        for run in runs
    }
    return lots if len(lots) == 1 else lots | {"the new files": spans}


def _sample(partition: Partition, number: int, share: float, model: Ensemble) -> Batch | None:
    return _joined(
        *(
            batch.take(batch.places < share)
            for batch, _ in labelled_batches(model, partition, number, False, None)
        )
    )


def _joined(*batches: Batch | None) -> Batch | None:
    present = [batch for batch in batches if batch is not None and len(batch)]
    if not present:
        return None
    joined = concatenate(present)
    # Fresh keys and places, since the pieces were numbered apart and chosen by their places.
    return Batch.numbered(joined.columns, len(joined)).in_key_order().take(slice(2 * _SAMPLE_ROWS))


def _faults(label: str, model: Ensemble, old: Batch | None, new: Batch | None) -> list[str]:
    if old is None or new is None or min(len(old), len(new)) < _LEAST_ROWS:
        return []
    old_losses = _losses(model, old)
    constant = np.broadcast_to(model.constant, (len(old), len(model.constant)))
    explained = (row_losses(constant, model.target.outcomes(old.columns)) - old_losses).mean()
    faults = []
    for name in model.predictors:
        before, after = (float(is_null(batch[name]).mean()) for batch in (old, new))
        if after - before > _NULL_JUMP:
            blank = np.full_like(old[name], 0 if model.kinds[name] == "text" else np.nan)
            if (
                _losses(model, old.with_columns({name: blank})).mean() - old_losses.mean()
                > _IMPORTANT * explained
            ):
                faults.append(
                    f"the important column {name!r} is null in {after:.0%} of the rows of {label}, "
                    f"up from {before:.0%}"
                )
    if faults or not _has_come_loose(model, old, new, old_losses):
        return faults
    return [
        f"the target {model.target.name!r} has come loose from the predictors in {label}, as after a bad join"
    ]


def _has_come_loose(model: Ensemble, old: Batch, new: Batch, old_losses: np.ndarray) -> bool:
    """The champion does worse, no longer tracks the target, and a fresh model cannot track it either."""
    new_losses = _losses(model, new)
    error = math.sqrt(old_losses.var() / len(old) + new_losses.var() / len(new))
    if new_losses.mean() - old_losses.mean() < _SURE * error:
        return False
    if _tracking(model, new) + _SURE / math.sqrt(len(new)) > math.sqrt(_LOOSE_BELOW) * _tracking(model, old):
        return False
    # Fresh models on equally many rows, so that a small night is not held to the champion's standard.
    rows = slice(min(len(old), len(new)))
    (fresh_old, _), (fresh_new, judged) = (_fresh_tracking(model, batch.take(rows)) for batch in (old, new))
    return fresh_new < max(math.sqrt(_LOOSE_BELOW) * fresh_old, _SURE / math.sqrt(judged))


def _losses(model: Ensemble, batch: Batch) -> np.ndarray:
    return row_losses(model.predict(batch.columns, len(batch)), model.target.outcomes(batch.columns))


def _tracking(model: Ensemble, batch: Batch) -> float:
    """The size of the correlation between predictions and outcomes. A shift or a reversal leaves it whole."""
    predictions, outcomes = (
        model.predict(batch.columns, len(batch)),
        model.target.outcomes(batch.columns)[:, None],
    )
    actual = outcomes if predictions.shape[1] == 1 else outcomes == np.arange(predictions.shape[1])
    first, second = predictions - predictions.mean(axis=0), actual - actual.mean(axis=0)
    return float(abs((first * second).sum()) / (np.sqrt((first**2).sum() * (second**2).sum()) or 1))


def _fresh_tracking(champion: Ensemble, batch: Batch) -> tuple[float, int]:
    if champion.target.task == "classification":
        batch = batch.take(champion.target.outcomes(batch.columns) >= 0)
    predictors = Predictors(
        {name: champion.kinds[name] for name in champion.predictors}, champion.members[0].recipe.zones
    )
    order = pilot_order(Order(champion.target, predictors, NOT_TEST))
    assert order.validation
    held_out = batch.take(order.validation.positions(batch.keys, batch.places))
    if not 0 < len(held_out) < len(batch):
        return 0.0, 1
    return _tracking(fit(order, LocalPool(batch)).model, held_out), len(held_out)


def _compare_columns(old: Batch | None, new: Batch | None) -> list[dict[str, Any]]:
    if old is None or new is None:
        return []
    entries = [
        {
            "column": name,
            "nulls_before": is_null(old[name]).mean(),
            "nulls_now": is_null(new[name]).mean(),
            "drift": _stability_index(old[name], new[name]),
        }
        for name in old.columns
    ]
    return sorted(entries, key=lambda entry: -entry["drift"])


def _stability_index(old: np.ndarray, new: np.ndarray) -> float:
    """The population stability index, over the old rows' deciles or ten commonest levels."""
    both = np.concatenate([old, new])
    if both.dtype == np.uint64:
        levels, counts = np.unique(old, return_counts=True)
        bins = np.where(np.isin(both, levels[np.argsort(-counts)[:10]]), both, 1)
    else:
        edges = np.sort(old)[len(old) // 10 :: max(len(old) // 10, 1)]
        bins = np.where(np.isnan(both), -1, edges.searchsorted(both))
    distinct, codes = np.unique(bins, return_inverse=True)
    before, after = (
        (np.bincount(part, minlength=len(distinct)) + 0.5) / len(part) for part in np.split(codes, [len(old)])
    )
    return float(((after - before) * np.log(after / before)).sum())
