"""One night's work: check the new files, train a challenger, and compare it with the champion."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from tallwide import progress
from tallwide.data.batch import TEST
from tallwide.data.prepare import Prepared, prepare
from tallwide.data.source import Source, Span
from tallwide.metrics.scores import Scores
from tallwide.model.ensemble import Ensemble
from tallwide.operations.arrivals import Inspection, inspect_arrivals
from tallwide.operations.window import latest_rows
from tallwide.settings.schema import Settings
from tallwide.team import Team
from tallwide.training.checks import check_cluster
from tallwide.training.fitting import score
from tallwide.training.train import Trained, train


@dataclass(frozen=True)
class Champion:
    model: Ensemble
    manifest: dict[str, Any]
    result: dict[str, Any]


@dataclass(frozen=True)
class Decision:
    promote: bool
    reason: str
    challenger: Trained | None = None
    comparison: dict[str, Any] | None = None
    inspection: Inspection = field(default_factory=Inspection)


def challenge(champion: Champion | None, settings: Settings, source: Source, team: Team) -> Decision:
    source = latest_rows(source, settings, team)
    check_cluster(source, settings, team)
    if champion is None or champion.model.target.name != settings.data.target:
        why = "There was no current model." if champion is None else "The target has changed."
        return Decision(True, why, train(prepare(source, settings, team), settings))

    known = {(file["path"], file["size"], file["version"]) for file in champion.manifest["files"]}
    old_paths = {
        file["path"] for file in source.files if (file["path"], file["size"], file["version"]) in known
    }
    old, new = (
        [span for span in source.spans if (str(span.container) in old_paths) == side]
        for side in (True, False)
    )
    inspection = Inspection()
    if settings.retrain.checks:
        with progress.stage("Checking the new files"):
            inspection = inspect_arrivals(champion.model, source, old, new, team)
    if inspection.faults:
        reason = (
            f"The new data looks broken: {'; '.join(inspection.faults[:3])}. Mend it, "
            "or set retrain.checks = false to train on it."
        )
        return Decision(False, reason, inspection=inspection)

    prepared = prepare(source, settings, team)
    challenger = train(prepared, settings)
    if challenger.model.target.task != champion.model.target.task:
        return Decision(True, "The task has changed.", challenger, inspection=inspection)
    with progress.stage("Comparing with the current model"):
        rewritten = len(old_paths) < len(known)
        unseen = _unseen_by_both(champion, prepared, settings, new, rewritten)
        paired = _paired(champion.model, challenger.model, unseen) if unseen else None
    comparison = paired or _unpaired(champion.result, challenger.result)
    return Decision(*_verdict(comparison, settings.retrain.tolerance), challenger, comparison, inspection)


def _unseen_by_both(
    champion: Champion, prepared: Prepared, settings: Settings, new: list[Span], rewritten: bool
) -> Prepared | None:
    """Rows whose test side neither model was trained on."""
    if any(
        prepared.roles.kinds.get(name) != champion.model.kinds[name] for name in champion.model.predictors
    ):
        return None
    if champion.model.target.weight not in (None, *prepared.roles.kinds):
        return None
    before, now = champion.manifest["settings"], settings.public()
    same_rule = (before["seed"], before["split"]) == (now["seed"], now["split"])
    # A row's side follows its content, which is the same unless other columns are read, or old files gained
    # some.
    columns_before, columns_now = set(champion.result["columns_read"]), set(prepared.roles.kinds)
    same_choice = all(
        before["data"][name] == now["data"][name] for name in ("drop", "columns", "categorical", "weight")
    )
    same_content = same_choice and (columns_before == columns_now or not rewritten)
    if settings.split.column:
        same_rule = before["split"]["column"] == settings.split.column
    if same_rule and (
        same_content or any((settings.split.column, settings.split.group, settings.split.time))
    ):
        return prepared
    if not new or rewritten or settings.split.time:
        return None
    return prepare(
        replace(prepared.source, spans=new),
        settings.model_copy(update={"data": settings.data.model_copy(update={"task": prepared.target.task})}),
        prepared.pool.team,
    )


def _paired(champion: Ensemble, challenger: Ensemble, rows: Prepared) -> dict[str, Any] | None:
    # Both are judged as the job now asks, unless a matrix of costs cannot fit both sets of classes.
    if champion.target.labels == challenger.target.labels:
        champion = replace(champion, target=challenger.target)
    else:
        champion = replace(
            champion, target=champion.target.plain.model_copy(update={"weight": challenger.target.weight})
        )
        challenger = replace(challenger, target=challenger.target.plain)
    old, new = map(partial(_test_scores, rows), (champion, challenger))
    if old is None or new is None or old.rows < 2:
        return None
    difference = new.loss_less(old)
    losses = {"champion": old.loss.value, "challenger": new.loss.value}
    return {
        "metric": new.loss_name,
        "paired": True,
        "rows": new.rows,
        **losses,
        "low": difference.low,
        "high": difference.high,
    }


def _test_scores(rows: Prepared, model: Ensemble) -> Scores | None:
    return score(model, rows.pool, TEST, ranked=False)


def _unpaired(champion: dict[str, Any], challenger: dict[str, Any]) -> dict[str, Any] | None:
    """When the split has changed and no row is surely new to both, each model's own test rows have to do."""
    metric = next(iter(challenger["metrics"]), None)
    if metric not in champion["metrics"]:
        return None
    old, new = (result["metrics"][metric] for result in (champion, challenger))
    widths = (
        (it["high"] or 0) - (it["low"] or 0)
        for it in (champion["intervals"][metric], challenger["intervals"][metric])
    )
    margin = sum(width**2 for width in widths) ** 0.5 / 2
    losses = {"champion": old, "challenger": new, "low": new - old - margin, "high": new - old + margin}
    return {"metric": metric, "paired": False, "rows": challenger["rows"]["test"], **losses}


def _verdict(comparison: dict[str, Any] | None, tolerance: float) -> tuple[bool, str]:
    if comparison is None:
        return False, "There are no test rows to compare the two models on."
    old, new = comparison["champion"], comparison["challenger"]
    worse = comparison["low"] > 0 and new > (1 + tolerance) * old
    standing = "worse" if worse else "better" if comparison["high"] < 0 else "no worse"
    where = (
        f"on {comparison['rows']:,} rows that neither was trained on"
        if comparison["paired"]
        else "each on its own test rows, as the split has changed"
    )
    return not worse, f"The new model is {standing}: its loss is {new:.4g} against {old:.4g}, {where}."
