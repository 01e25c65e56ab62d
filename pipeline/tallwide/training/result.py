"""The result of `train`: its entries and its notes."""

from typing import Any

from tallwide.data.batch import NOT_TEST
from tallwide.data.prepare import PreparedTable
from tallwide.data.segments import Segments
from tallwide.errors import listing
from tallwide.fitting.single import Fit
from tallwide.model.ensemble import Ensemble
from tallwide.model.jobs import evaluation, interval_notes
from tallwide.model.scoring import EvaluationSums
from tallwide.planning.plan import Plan
from tallwide.planning.time_proxies import MISLEADING
from tallwide.preprocess.calendar import DATE_PARTS
from tallwide.preprocess.crosses import SPANS
from tallwide.settings.schema import Settings
from tallwide.training.coefficients import coefficient_table
from tallwide.training.provenance import reasons_left_out


def described(
    model: Ensemble,
    tested: EvaluationSums,
    prepared: PreparedTable,
    settings: Settings,
    plan: Plan,
    validation: int = 0,
    segments: Segments | None = None,
) -> dict[str, Any]:
    """What the result of any kind of training says."""
    rows, recipe, ingested = prepared.dataset.count(NOT_TEST), model.members[0].recipe, prepared.ingested
    date_parts = (settings.updated(plan.values).train.date_parts or {}).items()
    unused = ((name, it) for name, kept in date_parts for it in DATE_PARTS if it not in kept)
    parts = [name if it == "time" else f"{name} ({it})" for name, it in unused]
    return {
        "target": model.target.name,
        "task": model.target.task,
        "classes": model.target.shown_classes,
        "event": model.target.event,
        "task_reason": prepared.facts.task_reason,
        "grouped_by": grouping.columns if (grouping := prepared.splitter.grouping) else [],
        "rows": {
            "train": rows - validation,
            "validation": validation,
            "test": ingested.rows - rows,
            "skipped": ingested.skipped,
        },
        "columns_read": list(prepared.roles.keyed),
        "readings": prepared.source.schema.conversions,
        "predictors": model.predictors,
        "steps": recipe.step_table(),
        "preprocessing": recipe.table(),
        "left_out": reasons_left_out(model, prepared, plan.left_out),
        "time_left_out": parts + [name for name, reason in plan.left_out.items() if reason == MISLEADING],
        "scratch_bytes": ingested.scratch_bytes,
        "plan": plan.entries(),
        "learner": {
            "kind": " + ".join(it.model.kind for it in settings.parts),
            "members": len(model.members),
        },
        **evaluation(model, tested, segments),
        "notes": prepared.notes + interval_notes(model, tested),
    }


def train_result(
    fitted: Fit,
    tested: EvaluationSums,
    prepared: PreparedTable,
    settings: Settings,
    plan: Plan,
    found: dict[str, Any],
    segments: Segments | None,
) -> dict[str, Any]:
    model, planned = fitted.model, settings.updated(plan.values)
    validation = (
        prepared.dataset.count(fitted.held_out[0][1]) if planned.split.validation and fitted.held_out else 0
    )
    result = described(model, tested, prepared, settings, plan, validation, segments) | found
    result["learner"] |= {} if settings.blend else fitted.details
    result["suspects"] = [name for name in found["suspects"] if name in model.predictors]
    result |= {
        "coefficients": coefficient_table(model, prepared.common_level_names),
        "rows_used": fitted.rows_used,
        "majority_kept": (odds := model.members[0].odds) and 1 / max(odds),
    }
    return result | {"notes": [*result["notes"], *_notes(result, planned)]}


def _notes(result: dict[str, Any], planned: Settings) -> list[str]:
    notes = []
    if result["suspects"]:
        notes.append(
            f"Possible leak: {listing(result['suspects'])} alone predicts the target almost perfectly. "
            "If it is not known when predictions are made, leave it out with --drop."
        )
    spans = {name for it in planned.model.crosses or [] for name, grain in it.items() if grain in SPANS}
    if spans and not planned.split.time:
        notes.append(
            "The model uses the outcomes of other rows from the same hours or days of "
            f"{listing(sorted(spans))}. Future rows have no such neighbours, so expect a higher loss on "
            "them. --time-column measures it."
        )
    if why := _why_rows_went_unused(result, planned):
        notes.append(f"Used {result['rows_used']:,} of {result['rows']['train']:,} training rows: {why}.")
    if not result["rows"]["test"] and (planned.split.test or planned.split.column):
        notes.append("No row fell on the test side, so there are no metrics.")
    if result["resumed_steps"]:
        notes.append(f"Resumed from a checkpoint: {result['resumed_steps']} steps were not repeated.")
    return notes


def _why_rows_went_unused(result: dict[str, Any], planned: Settings) -> str | None:
    kind, most = planned.model.kind, planned.train.max_rows
    if result["learner"].get("timed_out"):
        return "train.max_seconds stopped the fit early"
    if kept := result["majority_kept"]:
        return f"{kept:.1%} of the commonest class was kept, and probabilities are corrected for it"
    if result["rows_used"] >= result["rows"]["train"]:
        return None
    if most and result["rows_used"] >= most:
        return "train.max_rows says so"
    if kind not in ("boosted", "forest"):
        return f"as many as the {kind} learner takes"
    if kind == "forest" or planned.model.rounds:
        return "each tree learns from one block. Raise model.rounds or train.block_rows to use more"
    return "early stopping came before the other blocks. train.rows = 'all' uses every one"
