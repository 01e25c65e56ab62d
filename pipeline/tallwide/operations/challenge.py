"""One night's work: check the new rows, train a challenger, and compare it with the champion."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

from tallwide import progress
from tallwide.data.batch import LABELLED, NOT_TEST
from tallwide.data.prepare import Prepared, prepare
from tallwide.data.source import Source, Span
from tallwide.data.split import TimeCut
from tallwide.data.task import stated_task
from tallwide.errors import InputError
from tallwide.operations.arrivals import Inspection, inspect_arrivals, schema_faults
from tallwide.operations.champion import Champion
from tallwide.operations.comparison import compare_models, verdict
from tallwide.operations.faults import Fault
from tallwide.operations.profile import Night, Profile, profile_of
from tallwide.operations.volume import few_rows, shrinkage
from tallwide.operations.window import latest_rows
from tallwide.settings.schema import Settings
from tallwide.team import Team
from tallwide.training.checks import check_cluster
from tallwide.training.recording import with_provenance
from tallwide.training.train import Trained, train

_COLLAPSED_BELOW = 0.5


@dataclass(frozen=True)
class Decision:
    promote: bool
    reason: str = ""
    challenger: Trained | None = None
    profile: Profile | None = None
    comparison: dict[str, Any] | None = None
    inspection: Inspection = field(default_factory=Inspection)
    """Its faults are those that no operator has accepted."""


def challenge(
    champion: Champion | None, accepted: list[list[str]], settings: Settings, source: Source, team: Team
) -> Decision:
    """`accepted` holds the check and the column of each fault that may pass."""
    source = latest_rows(source, settings, team)
    check_cluster(source, settings, team)
    if champion is None:
        prepared = prepare(source, settings, team)
        return _finished(
            Decision(True, "There was no current model of this target.", train(prepared, settings)),
            prepared,
            settings,
            [],
        )

    job, settings = settings, champion.pinned(settings)
    unchanged = {file["path"] for file in source.files if file in champion.files}
    old, new = (
        [it for it in source.spans if (str(it.container) in unchanged) == side] for side in (True, False)
    )
    rewritten = len(unchanged) < len(champion.files)
    profile, inspection = champion.profile and Profile.model_validate_json(champion.profile), Inspection()
    if faults := list(schema_faults(champion.model, source.schema)) if settings.retrain.checks else []:
        inspection = Inspection([(it, _paths(new)) for it in faults])
    elif settings.retrain.checks:
        with progress.stage("Checking the new rows"):
            if not profile and old and new:
                champion, profile = _profiled(champion, replace(source, spans=old), settings, team)
            inspection = _inspect(champion, profile or None, job, source, new, rewritten, team)
    inspection = replace(
        inspection, faults=[it for it in inspection.faults if [it[0].check, it[0].column] not in accepted]
    )
    if inspection.faults:
        return Decision(False, inspection=inspection)

    cut = None
    if profile and profile.clock == settings.split.time:
        cut = TimeCut(profile.learned_until if new else math.inf, profile.tested_from)
    prepared = prepare(source, settings, team, cut)
    challenger = train(prepared, settings)
    nights = [*(profile.nights if profile else []), *filter(None, [inspection.night])]
    if challenger.model.target.task != champion.model.target.task:
        return _finished(
            Decision(True, "The job has changed the task.", challenger, inspection=inspection),
            prepared,
            settings,
            nights,
        )
    fault = _collapse(champion.result, challenger.result) if job.retrain.checks and not profile else None
    if fault and [fault.check, fault.column] not in accepted:
        return Decision(False, inspection=Inspection([(fault, _paths(new))]))
    with progress.stage("Comparing with the current model"):
        comparison = compare_models(champion, profile or None, challenger, prepared, settings, new, rewritten)
    promote, reason = verdict(comparison, settings.retrain.tolerance)
    return _finished(
        Decision(promote, reason, challenger, None, comparison, inspection), prepared, settings, nights
    )


def _inspect(
    champion: Champion,
    profile: Profile | None,
    job: Settings,
    source: Source,
    new: list[Span],
    rewritten: bool,
    team: Team,
) -> Inspection:
    before, inspection = champion.manifest["settings"], Inspection()
    if profile:
        rows = champion.result.get("rows_learned") or sum(
            champion.result["rows"][it] for it in ("train", "validation", "test")
        )
        inspection = inspect_arrivals(champion.model, profile, source, new, rewritten, rows, team)
    if job.data.classes or stated_task(job) == "regression":
        inspection = replace(inspection, faults=[it for it in inspection.faults if it[0].check != "classes"])
    # A job that now asks for other rows gets another number of them.
    if before["data"]["filter"] != job.public()["data"]["filter"]:
        return replace(inspection, faults=[it for it in inspection.faults if it[0].check != "rows"])
    counts = list(shrinkage(champion.files, source.files))
    if profile and inspection.night and inspection.night.rows and not job.data.filter:
        counts += few_rows(profile, champion.files, source.name, inspection.night.rows)
    if any(fault.check == "rows" for fault, _ in inspection.faults):
        return inspection
    return replace(inspection, faults=[*inspection.faults, *((it, _paths(new)) for it in counts[:1])])


def _profiled(
    champion: Champion, old: Source, settings: Settings, team: Team
) -> tuple[Champion, Profile | None]:
    """For a version of store format 1, from those of its files that are still there."""
    try:
        prepared = prepare(old, settings, team)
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
    metric = "rmse" if old["task"] == "regression" else "log_loss"
    if not all(it["metrics"].get(metric) and it["baseline"][metric] for it in (old, new)):
        return None
    before, now = (1 - it["metrics"][metric] / it["baseline"][metric] for it in (old, new))
    best = 1 - (new["intervals"][metric]["low"] or new["metrics"][metric]) / new["baseline"][metric]
    if before < 0.01 or best > _COLLAPSED_BELOW * before:
        return None
    text = f"{new['target']!r} has come loose from the predictors: a model removes {max(now, 0):.0%}"
    return Fault("target", new["target"], f"{text} of a constant's loss, down from {before:.0%}")


def _finished(decision: Decision, prepared: Prepared, settings: Settings, nights: list[Night]) -> Decision:
    """A model that will be served learns the latest rows too, which a time split kept for its test."""
    trained, learned = decision.challenger, NOT_TEST
    assert trained and trained.on_every_row
    tested = trained.model
    if decision.promote and settings.split.time:
        learned, result = LABELLED, trained.result | {"rows_learned": prepared.intake.rows}
        trained = replace(trained, model=trained.on_every_row(), result=result)
    with progress.stage("Summarising the rows"):
        profile = profile_of(tested, prepared, settings, learned, nights)
    return replace(decision, challenger=trained, profile=profile)


def _paths(spans: list[Span]) -> list[str]:
    return list(dict.fromkeys(str(span.container) for span in spans))
