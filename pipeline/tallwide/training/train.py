"""The stages of `train`, in order."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from tallwide import progress
from tallwide.data.batch import NOT_TEST, TEST, Selection
from tallwide.data.prepare import LARGEST_VALIDATION_SHARE, Prepared
from tallwide.data.roles import predictor_groups
from tallwide.errors import InputError, listing
from tallwide.metrics.scores import report_metrics
from tallwide.model.ensemble import Ensemble
from tallwide.settings.schema import Settings
from tallwide.summaries import merge_all
from tallwide.training import leaks, sizing
from tallwide.training.enough import fit_on_enough_rows
from tallwide.training.fitting import Fit, Order, fit, score, side_by_side
from tallwide.training.importance import affordable_rows, permutation_importance
from tallwide.training.screening import screen

_FOLDS = 5
_LEAST_ROWS_TO_VALIDATE = 10
_VALIDATION_ROWS = 100_000
_VALIDATION_EVENTS = 2_000


@dataclass(frozen=True)
class Trained:
    model: Ensemble
    result: dict[str, Any]


def train(prepared: Prepared, settings: Settings) -> Trained:
    pool, team = prepared.pool, prepared.pool.team
    order = Order.of(prepared, settings, NOT_TEST)
    rows = pool.count(NOT_TEST)
    sizing.check_memory(settings, team.members, rows, len(order.predictors.names), len(prepared.class_rows))
    sample_rows = min(rows, sizing.gathered_rows(len(order.columns)))
    sample = pool.gather(NOT_TEST, order.columns, sample_rows)
    suspects = team.submit(partial(_suspects, order), sample)

    screened: list[str] = []
    if settings.train.predictors == "auto":
        with progress.stage("Screening predictors"):
            screened = screen(order, team, sample, sample_rows, rows)
        order = order.on([name for name in order.predictors.names if name not in screened])
    suspects = team.result(suspects)
    if sample_rows < rows:
        sample = None

    orders = _plan_fits(order, prepared, settings, in_memory=sample is not None)
    fits = _fit_on_fewer(orders, prepared, settings) or _fit_all(orders, prepared, sample)
    validation_rows = pool.count(orders[0].validation) if orders[0].validation else 0
    if settings.split.time and validation_rows:
        # The latest rows chose the number of rounds. They say most about the future, so they are learned too.
        rounds = fits[0].details.get("rounds")
        fits = _fit_all(
            [order.tuned(rounds=rounds and round(rounds * rows / (rows - validation_rows)))], prepared, sample
        )
    del sample

    stored_kinds = {name: prepared.source.schema.kind(name) for name in order.predictors.names}
    model = replace(
        fits[0].model, members=[each.model.members[0] for each in fits], stored_kinds=stored_kinds
    )
    left_out = prepared.roles.reasons | dict.fromkeys(screened, "no better than chance")
    left_out |= {
        name: why for name, why in model.members[0].recipe.left_out.items() if name not in model.predictors
    }
    if not model.predictors:
        reasons = "; ".join(f"{name!r} is {why}" for name, why in list(left_out.items())[:6])
        raise InputError(f"No column is left to predict {model.target.name!r} from: {reasons}.")
    with progress.stage("Testing"):
        scores = score(model, pool, TEST)
        held_out = (
            TEST if scores else orders[0].validation if len(fits) == 1 and not settings.split.time else None
        )
        importance = _importance(model, fits, held_out, prepared, settings)

    counts = {
        "train": rows - validation_rows,
        "validation": validation_rows,
        "test": prepared.intake.rows - rows,
        "skipped": prepared.intake.skipped,
    }
    result = {
        "target": model.target.name,
        "task": model.target.task,
        "classes": model.target.classes.to_pylist(),
        "rows": counts,
        "rows_used": rows if len(fits) > 1 else fits[0].rows_used,
        **report_metrics(scores),
        "learner": {"kind": settings.model.kind, "members": len(fits), **_typical_details(fits)},
        "predictors": model.predictors,
        "importance": importance,
        "preprocessing": model.members[0].recipe.table(),
        "left_out": left_out,
        "suspects": [name for name in suspects if name in model.predictors],
        "scratch_bytes": prepared.intake.scratch_bytes,
    }
    return Trained(model, result | {"notes": _notes(result, prepared, settings)})


def _suspects(order: Order, sample: Any) -> list[str]:
    return leaks.find_suspects(order.target, order.predictors.names, sample.take(slice(leaks.SAMPLE_ROWS)))


def _plan_fits(order: Order, prepared: Prepared, settings: Settings, in_memory: bool) -> list[Order]:
    """One order for each member of the model."""
    rows, classes = prepared.pool.count(NOT_TEST), len(prepared.class_rows)
    if settings.model.rounds or rows < _LEAST_ROWS_TO_VALIDATE:
        return [replace(order, seed=order.seed + index) for index in range(settings.train.folds or 1)]
    cheap = in_memory and rows * (len(order.columns) + 10) * (classes if classes > 2 else 1) <= 2_000_000
    folds = 1 if settings.split.time else settings.train.folds or (_FOLDS if cheap else 1)
    share = settings.split.validation or (1 / folds if folds > 1 else _validation_share(prepared))
    orders = [
        replace(order, seed=order.seed + index).validated_on(index / folds, index / folds + share)
        for index in range(folds)
    ]
    usable = [each for each in orders if 0 < prepared.pool.count(each.rows) < rows]
    return usable or [order]


def _validation_share(prepared: Prepared) -> float:
    rows = prepared.pool.count(NOT_TEST)
    events = rows - max(prepared.class_rows, default=0)
    wanted = max(_VALIDATION_ROWS / rows, min(_VALIDATION_EVENTS / events, 5 * _VALIDATION_ROWS / rows))
    return min(wanted, LARGEST_VALIDATION_SHARE if rows < 20_000 else 0.1)


def _fit_on_fewer(orders: Sequence[Order], prepared: Prepared, settings: Settings) -> list[Fit]:
    if settings.train.rows == "all" or settings.split.time or len(orders) > 1 or not orders[0].validation:
        return []
    rarest = min(prepared.class_rows, default=1) / (sum(prepared.class_rows) or 1)
    fitted = fit_on_enough_rows(orders[0], prepared.pool, rarest)
    return [fitted] if fitted else []


def _importance(
    model: Ensemble, fits: list[Fit], rows: Selection | None, prepared: Prepared, settings: Settings
) -> list[dict[str, Any]]:
    if rows is None or not settings.importance.columns:
        return []
    gains = merge_all(each.gains for each in fits)
    most_used = sorted(model.predictors, key=lambda name: -gains[name])[: settings.importance.columns]
    sets: dict[tuple[str, str], list[str]] = {("column", name): [name] for name in most_used}
    sets |= {("group", name): members for name, members in predictor_groups(prepared.roles, settings).items()}
    trees = sum(each.details.get("rounds", each.details.get("trees", 1)) for each in fits) * max(
        1, len(prepared.class_rows) - 1
    )
    size = settings.importance.rows or affordable_rows(len(sets), trees)
    rises = permutation_importance(model, prepared.pool, rows, size, sets)
    entries = [{"kind": kind, "name": name, **rise._asdict()} for (kind, name), rise in rises.items()]
    return sorted(entries, key=lambda entry: -entry["value"])


def _fit_all(orders: Sequence[Order], prepared: Prepared, gathered: Any) -> list[Fit]:
    if gathered is None:
        total = orders[0].learner.rounds
        with progress.stage("Training", total and total * len(orders)) as advance:
            return [fit(order, prepared.pool, advance) for order in orders]
    fits = {}
    with progress.stage("Training", len(orders)) as advance:
        for position, fitted in side_by_side(
            prepared.pool.team, gathered, [partial(fit, order) for order in orders]
        ):
            fits[position] = fitted
            advance(1)
    return [fits[position] for position in sorted(fits)]


def _typical_details(fits: list[Fit]) -> dict[str, Any]:
    rounds = [each.details["rounds"] for each in fits if "rounds" in each.details]
    return fits[0].details | ({"rounds": round(np.median(rounds))} if rounds else {})


def _notes(result: dict[str, Any], prepared: Prepared, settings: Settings) -> list[str]:
    notes = prepared.source.schema.missing_notes(prepared.roles.kinds)
    counts = result["rows"]
    if result["suspects"]:
        notes.append(
            f"Possible leak: {listing(result['suspects'])} alone predicts the target almost perfectly. "
            "If it is not known when predictions are made, leave it out with --drop."
        )
    if result["rows_used"] < counts["train"]:
        notes.append(
            f"Used {result['rows_used']:,} of {counts['train']:,} training rows: more did not lower the "
            "validation loss. train.rows = 'all' uses every one."
        )
    if not counts["test"] and (settings.split.test or settings.split.column):
        notes.append("No row fell on the test side, so there are no metrics.")
    return notes
