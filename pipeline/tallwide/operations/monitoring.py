"""`monitor`: which columns of new rows have moved enough to matter to a model, and what came of it."""

import math
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from tallwide.data.batch import Batch, Columns
from tallwide.data.io.source import Source
from tallwide.data.row_sample import RowSample
from tallwide.data.values import has_value, is_null, to_values, value_text
from tallwide.errors import InputError
from tallwide.model.ensemble import Ensemble
from tallwide.model.jobs import evaluate_source, summarise_source
from tallwide.model.labelled import sample_rows
from tallwide.model.outputs import Outputs
from tallwide.model.scoring import expected_kinds, model_values
from tallwide.operations.distributions import Distribution
from tallwide.operations.faults import LEAST_ROWS, NewRows, UnlabelledRows
from tallwide.operations.reference import Reference, tested_loss
from tallwide.settings.schema import Settings

if TYPE_CHECKING:
    from tallwide.execution.workers import Workers

_SAMPLE_ROWS, _REDRAWN_ROWS, _CHECKED_ROWS = 20_000, 500, 5_000
_RISK = 0.02
"""That any column seems to have moved by chance."""
_SHIFT_FOR_DISTANCE = 2.5
"""A normal variable that shifts by a small share of its deviation has moved by 0.4 times that."""
_SHOWN_LEVELS = 3


def monitor_source(
    model: Ensemble, reference: Reference, settings: Settings, source: Source, workers: "Workers | None"
) -> dict[str, Any]:
    target, schema = model.target, source.schema
    clock = reference.clock if reference.clock in schema.types else None
    has_target = target.name in schema.types and schema.kind(target.name) != "empty" and not model.uplift
    expected = expected_kinds(model, with_target=has_target)
    read, size = list(dict.fromkeys([*expected, *filter(None, [clock])])), min(_SAMPLE_ROWS, model.batch_rows)
    sample = summarise_source(model, source, workers, partial(sample_rows, size), read, "Sampling")
    if sample is None:
        raise InputError(f"{source.name} has no rows to monitor.")
    columns = model_values(model, sample.table, expected)
    if clock and clock not in columns and schema.kind(clock) in ("time", "number"):
        columns[clock] = to_values(sample.table[clock], "time")
    labelled = has_value(columns[target.name]) if has_target else np.zeros(0, bool)

    reference = reference.model_copy(update={"reliance": _reliance(model, reference, columns)})
    findings = _findings(model, reference, columns, labelled)
    entries = _columns(model, reference, columns, sample, findings, settings.monitor.tolerance)
    drift = [it for it in entries if it["matters"]]
    loss = None
    if labelled.any():
        now = tested_loss(evaluate_source(model, settings, [], source, workers))
        loss = now and _loss(now, reference.tested, settings.monitor.tolerance)
    outputs = Outputs.of(model, columns, len(sample.keys))
    notes = [findings[target.name] + "."] if target.name in findings else []
    notes += ["There are too few rows to show any but a gross change."] * (sample.rows < 10 * LEAST_ROWS)
    return {
        "target": target.name,
        "rows": sample.rows,
        "sampled": len(sample.keys),
        "alert": bool(drift or (loss and loss["worse"])),
        "drift": drift,
        "columns": entries,
        "predictions": _predictions(outputs, reference),
        "outside_domain": {
            "before": reference.tested and reference.tested["outside"],
            "after": float((outputs.verdicts.reason >= 0).mean()),
            "reasons": outputs.counts()[1],
        },
        "loss": loss,
        "notes": notes + schema.missing_notes(model.predictors),
    }


def _reliance(model: Ensemble, reference: Reference, columns: Columns) -> dict[str, float]:
    """With values drawn as in training, since shuffling a column that is now blank would show nothing."""
    few = {name: np.resize(it, _REDRAWN_ROWS) for name, it in columns.items()}
    draw, before, found = np.random.default_rng(0), model.rates(few, _REDRAWN_ROWS), {}
    for name in reference.bins:
        past = reference.whole[name]
        values = past.quantiles if len(past.quantiles) else past.levels
        chances = None if len(past.quantiles) else past.shares / past.shares.sum()
        drawn = draw.choice(values, _REDRAWN_ROWS, p=chances) if len(values) else np.zeros_like(few[name])
        drawn[draw.random(_REDRAWN_ROWS) < past.nulls] = 0 if drawn.dtype == np.uint64 else np.nan
        moved = model.rates(few | {name: drawn}, _REDRAWN_ROWS) - before
        found[name] = float((moved**2).sum(axis=1).mean() / (2 * reference.variance or 1))
    return found


def _findings(
    model: Ensemble, reference: Reference, columns: Columns, labelled: np.ndarray
) -> dict[str, str]:
    """What the checks that guard retraining say, by column."""
    batch = Batch.numbered(columns, len(next(iter(columns.values()))))
    if labelled.sum() > len(batch) / 2:
        new = NewRows(
            model,
            reference,
            batch.take(np.flatnonzero(labelled)[:_CHECKED_ROWS]).in_key_order(),
            "this batch",
        )
    else:
        unlabelled = batch.take(slice(_CHECKED_ROWS), [it for it in columns if it != model.target.name])
        new = UnlabelledRows(model, reference, unlabelled, "this batch")
    return {it.column: it.text for it in reversed(new.faults(new.now, 1))}


def _columns(
    model: Ensemble,
    reference: Reference,
    columns: Columns,
    sample: RowSample,
    findings: dict[str, str],
    tolerance: float,
) -> list[dict[str, Any]]:
    times = columns.get(reference.clock or "", np.empty(0)).real.astype(np.float64)
    times, entries = times[np.isfinite(times)], []
    # A short span has its own season and weather. Rows with no time may be of any span.
    span = np.ptp(np.quantile(times, [0.01, 0.99])) / reference.span if len(times) and reference.span else 0
    for name, bins in reference.bins.items():
        values, size = columns[name], math.sqrt(reference.reliance[name])
        distance = bins.distance(values, _RISK / len(reference.bins))
        impact = size * min(_SHIFT_FOR_DISTANCE * max(distance - bins.usual_distance(span), 0), 1)
        impact = size if name in findings else impact
        entry = {"column": name, "matters": impact > tolerance, "impact": impact, "distance": distance}
        before, after = reference.whole[name], Distribution.of(values)
        if model.kinds[name] == "text":
            texts = _level_texts(before, values, sample.level_names(name))
        else:
            texts = [_range_text(it, model, name) for it in (before, after)]
        if max(before.nulls, after.nulls) >= 0.005:
            texts = [
                f"{text}; {it.nulls:.0%} null".lstrip("; ")
                for text, it in zip(texts, (before, after), strict=True)
            ]
        medians = [it.median if len(it.quantiles) else None for it in (before, after)]
        entry |= {
            "before": texts[0],
            "after": texts[1],
            "median_before": medians[0],
            "median_after": medians[1],
        }
        entries.append(
            entry | {"nulls_before": before.nulls, "nulls_after": after.nulls, "finding": findings.get(name)}
        )
    return sorted(entries, key=lambda it: (-it["impact"], -it["distance"]))


def _range_text(summary: Distribution, model: Ensemble, name: str) -> str:
    if not len(summary.quantiles):
        return ""
    low, median, high = (
        value_text(it, model.kinds[name], model.zones.get(name)) for it in summary.quantiles[[1, 10, -2]]
    )
    return f"{median} ({low} to {high})"


def _level_texts(before: Distribution, values: np.ndarray, names: dict[int, str]) -> list[str]:
    """The levels whose shares changed most. The model has no names for those that are gone."""
    levels, counts = np.unique(values[~is_null(values)], return_counts=True)
    shares = [
        dict(zip(before.levels.tolist(), before.shares, strict=True)),
        dict(zip(levels.tolist(), counts / len(values), strict=True)),
    ]
    changed = sorted(shares[0] | shares[1], key=lambda it: -abs(shares[0].get(it, 0) - shares[1].get(it, 0)))
    return [
        ", ".join(f"{names.get(it, '(gone)')} {side.get(it, 0):.0%}" for it in changed[:_SHOWN_LEVELS])
        for side in shares
    ]


def _predictions(outputs: Outputs, reference: Reference) -> dict[str, Any]:
    """Of the event, or with more classes of the one that moved most."""
    before, after = np.array(reference.predicted), outputs.rates.mean(axis=0)
    at, classes = (
        len(after) - 1 if len(after) < 3 else int(np.abs(after - before).argmax()),
        outputs.model.target.class_names,
    )
    shift = math.copysign(float(np.linalg.norm(after - before)), after[at] - before[at]) / math.sqrt(
        reference.variance or 1
    )
    return {
        "class": classes[at] if classes else None,
        "before": before[at],
        "after": after[at],
        "shift": shift,
    }


def _loss(now: dict[str, Any], tested: dict[str, Any] | None, tolerance: float) -> dict[str, Any]:
    worse = False
    if tested and None not in (tested["high"], now["low"]):
        rise, margin = (
            now["loss"] - tested["loss"],
            math.hypot(now["loss"] - now["low"], tested["high"] - tested["loss"]),
        )
        worse = rise - margin > tolerance * tested["loss"]
    shown = {name: now[name] for name in ("metric", "low", "high")}
    return shown | {"before": tested and tested["loss"], "after": now["loss"], "worse": worse}
