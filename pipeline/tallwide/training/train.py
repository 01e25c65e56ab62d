"""The stages of `train`, in order."""

import json
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from tallwide import progress
from tallwide.data.batch import LABELLED, NOT_TEST, TEST
from tallwide.data.prepare import PreparedTable, sum_keys
from tallwide.data.row_filters import HasClass
from tallwide.errors import InputError, listing
from tallwide.execution.checkpoints import Checkpoints
from tallwide.fitting.downsampling import thinned
from tallwide.fitting.members import Members, fit_members, refit_on_every_row
from tallwide.fitting.single import Fit, FitSpec
from tallwide.model.ensemble import Ensemble
from tallwide.model.jobs import evaluation, interval_notes
from tallwide.model.scoring import evaluate_batch
from tallwide.planning.planner import Advice, scout
from tallwide.planning.time_proxies import misleading_features
from tallwide.preprocess.learn import Feature
from tallwide.settings.schema import Settings
from tallwide.sizes import gathered_rows
from tallwide.summaries import merge_all
from tallwide.training import memory
from tallwide.training.calibration import calibrated
from tallwide.training.importance import measure_importance
from tallwide.training.leaks import find_suspects
from tallwide.training.provenance import with_provenance

_MISLEADING = "a stand-in for time that did not help on later rows"


@dataclass(frozen=True)
class Trained:
    model: Ensemble
    result: dict[str, Any]
    checkpoints: Checkpoints
    """Its checkpoints, to discard once the model is safely written."""
    on_every_row: Callable[[], Ensemble] | None = None
    """Fits the model again with the choices that it made, learning the test rows too."""


@dataclass(frozen=True)
class Learning:
    members: Members
    screened: list[str]
    suspects: list[str]
    enough: int | None
    """The rows beyond which the learning curve promised nothing."""
    hidden: list[Feature]


def train(prepared: PreparedTable, settings: Settings, blended: Sequence[Settings] = ()) -> Trained:
    """`blended` holds other jobs, whose models are averaged with this one's."""
    dataset, everything = prepared.dataset, FitSpec.of(prepared, settings, NOT_TEST)
    checkpoints = Checkpoints("train", prepared.fingerprint, settings.public(), everything.predictors)
    taught, odds = thinned(prepared, settings)
    learnings = [
        _learn(taught, each, checkpoints.within(index)) for index, each in enumerate([settings, *blended])
    ]
    first = learnings[0]
    fits = [it for each in learnings for it in each.members.fits]
    # Each job has an equal say, however many members it has.
    members = [
        replace(it.model.members[0], odds=odds, weight=len(first.members.fits) / len(each.members.fits))
        for each in learnings
        for it in each.members.fits
    ]
    model = replace(Ensemble.averaging([it.model for it in fits]), members=members)
    reasons = dict.fromkeys(first.screened, "no better than chance")
    model, left_out = with_roles(model, prepared, reasons | {name: _MISLEADING for name, _ in first.hidden})

    gains = merge_all(
        {name: gain / (sum(it.gains.values()) or 1) for name, gain in it.gains.items()} for it in fits
    )
    with progress.stage("Fitting the domain and intervals"):
        held_out = [[(it.model, rows) for it, rows in each.members.held_out] for each in learnings]
        model = calibrated(model, gains, held_out, prepared, settings)
    with progress.stage("Testing"):
        tally = dataset.summarise(partial(evaluate_batch, model), TEST, model.columns)
        unlearned = TEST if tally else None if blended else first.members.unlearned
        importance = measure_importance(model, fits, gains, unlearned, prepared, settings)

    validation = first.members.validation_rows
    if odds and first.members.unlearned:
        validation = dataset.count(first.members.unlearned)
    learned = first.members.fits
    result = described(model, prepared, left_out, validation) | {
        "rows_used": min(taught.dataset.count(NOT_TEST), sum(it.rows_used for it in learned)),
        "majority_kept": odds and 1 / max(odds),
        **evaluation(model, tally),
        "learner": {
            "kind": " + ".join(each.model.kind for each in [settings, *blended]),
            "members": len(fits),
            **({} if blended else _typical_details(fits)),
        },
        "importance": importance,
        "suspects": [name for name in first.suspects if name in model.predictors],
        "resumed_steps": checkpoints.recalled,
    }
    result["time_left_out"] = [f"{name} ({part})" if part else name for name, part in first.hidden]
    notes = _notes(result, prepared, settings, first.enough) + interval_notes(model, tally)

    def on_every_row() -> Ensemble:
        with progress.stage("Training on every row"):
            rows = taught.dataset.where(HasClass(prepared.target))
            whole = checkpoints.within(rows.summarise(sum_keys, LABELLED, []))
            again = [it for each in learnings for it in refit_on_every_row(each.members, rows, whole)]
            refitted = [
                replace(new, odds=odds, weight=old.weight) for old, new in zip(members, again, strict=True)
            ]
            final = replace(model, members=refitted)
            final = calibrated(
                final, gains, [[(model, TEST)]] if tally else held_out, prepared, settings, LABELLED
            )
            return with_provenance(final, prepared, LABELLED)

    return Trained(with_provenance(model, prepared), result | {"notes": notes}, checkpoints, on_every_row)


def with_roles(
    model: Ensemble, prepared: PreparedTable, dropped: dict[str, str]
) -> tuple[Ensemble, dict[str, str]]:
    """The model that knows what its columns held, and why each of the others is left out."""
    model = replace(model, stored_kinds={name: prepared.source.schema.kind(name) for name in model.kinds})
    reasons = dropped | model.members[0].recipe.left_out
    left_out = prepared.roles.reasons | {
        name: why for name, why in reasons.items() if name not in model.predictors
    }
    if not model.predictors:
        told = "; ".join(f"{name!r} is {why}" for name, why in list(left_out.items())[:6])
        raise InputError(f"No column is left to predict {model.target.name!r} from: {told}.")
    return model, left_out


def described(
    model: Ensemble, prepared: PreparedTable, left_out: dict[str, str], validation: int
) -> dict[str, Any]:
    """What the result of any kind of training says of its rows and columns."""
    rows, recipe = prepared.dataset.count(NOT_TEST), model.members[0].recipe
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
            "test": prepared.ingested.rows - rows,
            "skipped": prepared.ingested.skipped,
        },
        "columns_read": list(prepared.roles.kinds),
        "predictors": model.predictors,
        "steps": recipe.step_table(),
        "preprocessing": recipe.table(),
        "left_out": left_out,
        "scratch_bytes": prepared.ingested.scratch_bytes,
    }


def _learn(prepared: PreparedTable, settings: Settings, checkpoints: Checkpoints) -> Learning:
    dataset, workers = prepared.dataset, prepared.dataset.workers
    order, rows = FitSpec.of(prepared, settings, NOT_TEST), dataset.count(NOT_TEST)
    memory.check_memory(settings, workers.infos, rows, len(order.predictors.names), len(prepared.class_rows))
    room = gathered_rows(len(order.columns))
    sample: Any = dataset.gather(NOT_TEST, order.columns, min(rows, room))
    suspects = workers.submit(partial(find_suspects, order.target, order.predictors.names), sample)

    hidden: list[Feature] = []
    if settings.split.time and settings.train.predictors == "auto":
        with progress.stage("Trying later rows without time"):
            hidden = misleading_features(order, prepared, sample)
        order = replace(order, predictors=order.predictors.without(hidden))
    if saved := checkpoints.read("advice"):
        advice = Advice(**json.loads(saved))
    else:
        with progress.stage("Trying a sample"):
            advice = scout(order, prepared, settings, sample, min(rows, room))
        checkpoints.write(json.dumps(asdict(advice)).encode(), "advice")
    order = order.on([name for name in order.predictors.names if name not in advice.dropped])
    order = replace(order.tuned(trend=True) if advice.trend else order, sharp=advice.sharp)
    suspects = workers.result(suspects)

    needed = NOT_TEST.with_unlabelled() if settings.preprocess.unlabelled else NOT_TEST
    if dataset.count(needed) > room:
        sample = None
    elif settings.preprocess.unlabelled:
        sample = dataset.gather(needed, order.columns)
    return Learning(
        fit_members(order, prepared, settings, sample, advice.rows, checkpoints),
        advice.dropped,
        suspects,
        advice.rows,
        hidden,
    )


def _typical_details(fits: list[Fit]) -> dict[str, Any]:
    rounds = [each.details["rounds"] for each in fits if "rounds" in each.details]
    details = {name: value for each in reversed(fits) for name, value in each.details.items()}
    return details | ({"rounds": round(np.median(rounds))} if rounds else {})


def _notes(
    result: dict[str, Any], prepared: PreparedTable, settings: Settings, enough: int | None
) -> list[str]:
    notes = list(prepared.notes)
    counts = result["rows"]
    if result["suspects"]:
        notes.append(
            f"Possible leak: {listing(result['suspects'])} alone predicts the target almost perfectly. "
            "If it is not known when predictions are made, leave it out with --drop."
        )
    used = f"Used {result['rows_used']:,} of {counts['train']:,} training rows"
    if result["learner"].get("timed_out"):
        notes.append(f"train.max_seconds stopped the fit early. {used}.")
    elif result["majority_kept"]:
        notes.append(
            f"{used}: {result['majority_kept']:.1%} of the commonest class was kept, "
            "and probabilities are corrected for it."
        )
    elif result["rows_used"] < counts["train"] and settings.model.kind not in ("boosted", "forest"):
        notes.append(f"{used}, as many as the {settings.model.kind} learner takes.")
    elif result["rows_used"] < counts["train"]:
        why = "early stopping came before the other blocks. train.rows = 'all' uses every one."
        if enough and result["rows_used"] >= enough:
            why = "the learning curve says that more would not help. train.rows = 'all' uses every one."
        elif settings.model.rounds or settings.model.kind == "forest":
            why = "each tree learns from one block. Raise model.rounds or train.block_rows to use more."
        notes.append(f"{used}: {why}")
    if not counts["test"] and (settings.split.test or settings.split.column):
        notes.append("No row fell on the test side, so there are no metrics.")
    if result["resumed_steps"]:
        notes.append(f"Resumed from a checkpoint: {result['resumed_steps']} steps were not repeated.")
    return notes
