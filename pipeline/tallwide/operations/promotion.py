"""One night's work: check the new rows, train a challenger, and compare it with the champion."""

import json
import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from xxhash import xxh3_128_hexdigest

from tallwide import progress
from tallwide.data.batch import LABELLED, NOT_TEST
from tallwide.data.io.source import Source
from tallwide.data.prepare import PreparedTable, prepare, sum_keys
from tallwide.data.split import TimeCut
from tallwide.data.task import stated_task
from tallwide.errors import InputError
from tallwide.execution.workers import Workers
from tallwide.hashing import KEY_SPACE
from tallwide.operations.champion import Champion
from tallwide.operations.comparison import compare_models, verdict
from tallwide.operations.data_checks import CheckReport, Files, check_new_rows, schema_faults
from tallwide.operations.faults import Fault
from tallwide.operations.profile import Night, Profile, profile_of
from tallwide.operations.reference import with_reference
from tallwide.operations.volume import few_rows, shrinkage
from tallwide.operations.window import latest_rows
from tallwide.planning.plan import Plan
from tallwide.settings.conditions import Condition
from tallwide.settings.losses import DEVIANCES
from tallwide.settings.schema import Settings, SplitSettings
from tallwide.training.checks import check_cluster
from tallwide.training.level_names import with_level_names
from tallwide.training.provenance import with_provenance
from tallwide.training.train import Trained, learn_test_rows, train

_COLLAPSED_BELOW = 0.5


@dataclass(frozen=True)
class Decision:
    promote: bool
    reason: str = ""
    challenger: Trained | None = None
    profile: Profile | None = None
    comparison: dict[str, Any] | None = None
    checked: CheckReport = field(default_factory=CheckReport)
    """Its faults are those that no operator has accepted."""
    content: str = ""
    """A fingerprint of the rows and the settings, whatever files the rows are in."""
    is_unchanged: bool = False


def run_gate(
    champion: Champion | None,
    accepted: list[list[str]],
    last: str,
    job: Settings,
    source: Source,
    workers: Workers,
) -> Decision:
    """`accepted` holds the check and the column of each fault that may pass. `last` is the last `content`."""
    source, window = latest_rows(source, job, workers)
    check_cluster(source, job, workers)
    if champion is None:
        prepared = prepare(source, job, workers)
        first = Decision(True, "There was no current model of this target.", _train(prepared, job, window))
        return replace(_finished(first, prepared, job, []), content=_content(prepared, job))

    settings, files = champion.pinned(job), Files.of(source, champion.files)
    profile = Profile.model_validate_json(champion.profile) if champion.profile else None
    checked = CheckReport()
    if job.retrain.checks and (faults := list(schema_faults(champion.model, source.schema))):
        checked = CheckReport([(it, files.new_paths) for it in faults])
    elif job.retrain.checks:
        with progress.stage("Checking the new rows"):
            if not profile and files.old and files.new:
                champion, profile = _profiled(champion, replace(source, spans=files.old), settings, workers)
            checked = _inspect(champion, profile, job, source, files, workers)
    if (checked := checked.without(accepted)).faults:
        return Decision(False, checked=checked)

    cut = TimeCut()
    if profile and profile.clock == job.split.time:
        cut = TimeCut(profile.learned_until if files.new else math.inf, profile.tested_from)
    prepared = prepare(source, settings, workers, cut)
    if (content := _content(prepared, job)) == last:
        return Decision(
            False, "The files have changed, but not the rows in them.", content=content, is_unchanged=True
        )
    challenger, comparison = _train(prepared, settings, window), None
    if challenger.model.target.task != champion.model.target.task:
        promote, reason = True, "The job has changed the task."
    else:
        fault = _collapse(champion.result, challenger.result) if job.retrain.checks and not profile else None
        if fault and (late := CheckReport([(fault, files.new_paths)]).without(accepted)).faults:
            return Decision(False, checked=late)
        with progress.stage("Comparing with the current model"):
            comparison = compare_models(champion, profile, challenger, prepared, settings, files)
        promote, reason = verdict(comparison, job.retrain.tolerance)
    nights = [*(profile.nights if profile else []), *filter(None, [checked.night])]
    return _finished(
        Decision(promote, reason, challenger, None, comparison, checked, content), prepared, job, nights
    )


def _content(prepared: PreparedTable, job: Settings) -> str:
    total = prepared.dataset.summarise(sum_keys, LABELLED.with_unlabelled(), []) % KEY_SPACE
    said = [prepared.ingested.rows, total, job.public(exclude_defaults=True)]
    return xxh3_128_hexdigest(json.dumps(said, sort_keys=True).encode())


def _train(prepared: PreparedTable, settings: Settings, window: Condition | None) -> Trained:
    """The plan records which rows this run used, so that the same files give the same model again."""
    plan, splitter = Plan(), prepared.splitter
    if window:
        plan |= Plan.of("data.filter", [*settings.data.filter, window], "with retrain.window")
    if splitter.times is not None:
        plan |= Plan.of("split.test", float(np.mean(splitter.times >= splitter.test_from)), "the latest rows")
        # A time split fits twice, and a promotion once more.
        settings = settings.updated(
            {"train.max_seconds": (seconds := settings.train.max_seconds) and seconds * 2 / 3}
        )
    trained = with_reference(train(prepared, settings), prepared, settings)
    return replace(trained, plan=plan | trained.plan)


def _inspect(
    champion: Champion, profile: Profile | None, job: Settings, source: Source, files: Files, workers: Workers
) -> CheckReport:
    checked, counts = CheckReport(), list(shrinkage(champion.files, source.files))
    if profile:
        checked = check_new_rows(champion.model, profile, source, files, champion.rows, workers)
        if checked.night and checked.night.rows and not job.data.filter:
            counts += few_rows(profile, champion.files, source.name, checked.night.rows)
    if all(fault.check != "rows" for fault, _ in checked.faults):
        checked = replace(checked, faults=[*checked.faults, *((it, files.new_paths) for it in counts[:1])])
    # What the job itself has chosen is no fault.
    chosen = (
        [["classes", str(job.data.target)]] if job.data.classes or stated_task(job) == "regression" else []
    )
    if champion.settings["data"]["filter"] != job.public()["data"]["filter"]:
        chosen.append(["rows", ""])
    return checked.without(chosen)


def _profiled(
    champion: Champion, old: Source, settings: Settings, workers: Workers
) -> tuple[Champion, Profile | None]:
    """For a version of store format 1, from those of its files that are still there."""
    saved = champion.settings
    split = SplitSettings(**saved["split"] | {"group": saved["split"]["group"] or False})
    settings = settings.updated({"seed": saved["seed"], "split": split})
    try:
        prepared = prepare(old, settings, workers)
    except InputError:
        return champion, None
    if any(
        prepared.roles.kinds.get(name) != champion.model.kinds[name] for name in champion.model.predictors
    ):
        return champion, None
    model = with_provenance(champion.model, prepared)
    return replace(champion, model=model), profile_of(model, prepared, settings, NOT_TEST)


def _collapse(old: dict[str, Any], new: dict[str, Any]) -> Fault | None:
    """With nothing to check the rows against, what can still be learned from them must show a fault."""
    metric = next(
        (it for it in DEVIANCES if it in old["metrics"]),
        "rmse" if old["task"] == "regression" else "log_loss",
    )
    if not all(it["metrics"].get(metric) and it["baseline"][metric] for it in (old, new)):
        return None
    before, now = (1 - it["metrics"][metric] / it["baseline"][metric] for it in (old, new))
    best = 1 - (new["intervals"][metric]["low"] or new["metrics"][metric]) / new["baseline"][metric]
    if before < 0.01 or best > _COLLAPSED_BELOW * before:
        return None
    text = f"{new['target']!r} has come loose from the predictors: a model removes {max(now, 0):.0%}"
    return Fault("target", new["target"], f"{text} of a constant's loss, down from {before:.0%}")


def _finished(
    decision: Decision, prepared: PreparedTable, settings: Settings, nights: list[Night]
) -> Decision:
    """A model that will be served learns the latest rows too, which a time split kept for its test."""
    trained, learned = decision.challenger, NOT_TEST
    assert trained
    tested = trained.model
    if decision.promote and (settings.split.time or settings.train.learn_test_rows):
        trained, learned = learn_test_rows(trained, prepared), LABELLED
    with progress.stage("Summarising the rows"):
        profile = profile_of(tested, prepared, settings, learned, nights)
    return replace(decision, challenger=with_level_names(trained, prepared), profile=profile)
