"""The stages of `train`, in order."""

import json
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from tallwide import progress
from tallwide.data.batch import NOT_TEST, TEST
from tallwide.data.prepare import Prepared
from tallwide.errors import InputError, listing
from tallwide.journal import Journal
from tallwide.metrics.scores import report_metrics
from tallwide.model.ensemble import Ensemble
from tallwide.settings.schema import Settings
from tallwide.training import sizing
from tallwide.training.fitting import Fit, Order, score
from tallwide.training.importance import measure_importance
from tallwide.training.leaks import find_suspects
from tallwide.training.members import fit_members
from tallwide.training.screening import screen


@dataclass(frozen=True)
class Trained:
    model: Ensemble
    result: dict[str, Any]
    journal: Journal
    """Its checkpoints, to discard once the model is safely written."""


def train(prepared: Prepared, settings: Settings) -> Trained:
    pool, team = prepared.pool, prepared.pool.team
    order, rows = Order.of(prepared, settings, NOT_TEST), pool.count(NOT_TEST)
    sizing.check_memory(settings, team.members, rows, len(order.predictors.names), len(prepared.class_rows))
    journal = Journal("train", prepared.fingerprint, settings.public(), order.predictors)
    sample_rows = min(rows, sizing.gathered_rows(len(order.columns)))
    sample: Any = pool.gather(NOT_TEST, order.columns, sample_rows)
    suspects = team.submit(partial(find_suspects, order.target, order.predictors.names), sample)

    screened = json.loads(journal.read("screened") or "null") if settings.train.predictors == "auto" else []
    if screened is None:
        with progress.stage("Screening predictors"):
            screened = screen(order, team, sample, sample_rows, rows)
        journal.write(json.dumps(screened).encode(), "screened")
    order = order.on([name for name in order.predictors.names if name not in screened])
    suspects = team.result(suspects)

    sample = sample if sample_rows == rows else None
    members = fit_members(order, prepared, settings, sample, journal)
    fits = members.fits
    stored_kinds = {name: prepared.source.schema.kind(name) for name in order.predictors.names}
    model = replace(fits[0].model, members=[it.model.members[0] for it in fits], stored_kinds=stored_kinds)
    left_out = prepared.roles.reasons | dict.fromkeys(screened, "no better than chance")
    left_out |= {
        name: why for name, why in model.members[0].recipe.left_out.items() if name not in model.predictors
    }
    if not model.predictors:
        reasons = "; ".join(f"{name!r} is {why}" for name, why in list(left_out.items())[:6])
        raise InputError(f"No column is left to predict {model.target.name!r} from: {reasons}.")

    with progress.stage("Testing"):
        scores = score(model, pool, TEST)
        importance = measure_importance(
            model, fits, TEST if scores else members.unlearned, prepared, settings
        )

    result = {
        "target": model.target.name,
        "task": model.target.task,
        "classes": model.target.classes.to_pylist(),
        "rows": {
            "train": rows - members.validation_rows,
            "validation": members.validation_rows,
            "test": prepared.intake.rows - rows,
            "skipped": prepared.intake.skipped,
        },
        "rows_used": rows if len(fits) > 1 else fits[0].rows_used,
        **report_metrics(scores),
        "learner": {"kind": settings.model.kind, "members": len(fits), **_typical_details(fits)},
        "columns_read": list(prepared.roles.kinds),
        "predictors": model.predictors,
        "importance": importance,
        "preprocessing": model.members[0].recipe.table(),
        "left_out": left_out,
        "suspects": [name for name in suspects if name in model.predictors],
        "scratch_bytes": prepared.intake.scratch_bytes,
        "resumed_steps": journal.recalled,
    }
    return Trained(model, result | {"notes": _notes(result, prepared, settings)}, journal)


def _typical_details(fits: list[Fit]) -> dict[str, Any]:
    rounds = [each.details["rounds"] for each in fits if "rounds" in each.details]
    details = {name: value for each in reversed(fits) for name, value in each.details.items()}
    return details | ({"rounds": round(np.median(rounds))} if rounds else {})


def _notes(result: dict[str, Any], prepared: Prepared, settings: Settings) -> list[str]:
    notes = prepared.source.schema.missing_notes(prepared.roles.kinds)
    counts = result["rows"]
    if result["suspects"]:
        notes.append(
            f"Possible leak: {listing(result['suspects'])} alone predicts the target almost perfectly. "
            "If it is not known when predictions are made, leave it out with --drop."
        )
    used = f"Used {result['rows_used']:,} of {counts['train']:,} training rows"
    if result["learner"].get("timed_out"):
        notes.append(f"train.max_seconds stopped the fit early. {used}.")
    elif result["rows_used"] < counts["train"] and settings.model.kind == "tree":
        notes.append(f"{used}: a single tree grows on one block (train.block_rows).")
    elif result["rows_used"] < counts["train"]:
        notes.append(f"{used}: more did not lower the validation loss. train.rows = 'all' uses every one.")
    if not counts["test"] and (settings.split.test or settings.split.column):
        notes.append("No row fell on the test side, so there are no metrics.")
    if result["resumed_steps"]:
        notes.append(f"Resumed from a checkpoint: {result['resumed_steps']} steps were not repeated.")
    return notes
