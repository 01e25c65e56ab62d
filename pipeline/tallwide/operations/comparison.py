"""Comparing a new model with the current one, on rows that neither learned."""

import math
from dataclasses import replace
from typing import Any

from tallwide.data.batch import TEST
from tallwide.data.prepare import PreparedTable, prepare
from tallwide.model.breakdowns import LEAST_UNITS
from tallwide.model.ensemble import Ensemble
from tallwide.operations.champion import Champion
from tallwide.operations.data_checks import Files, schema_faults
from tallwide.operations.profile import NotLearned, Profile
from tallwide.operations.reference import tested_loss
from tallwide.settings.losses import loss_label
from tallwide.settings.schema import Settings
from tallwide.training.train import Trained

_CAME_BACK = 0.02
_FIT_NOISE = 2


def compare_models(
    champion: Champion,
    profile: Profile | None,
    challenger: Trained,
    prepared: PreparedTable,
    settings: Settings,
    files: Files,
) -> dict[str, Any] | None:
    rows = _unseen_by_both(champion, profile, prepared, settings, files)
    paired = rows and _paired(champion.model, challenger.model, rows)
    before, now = champion.settings, settings.public()
    if paired and all(
        before[part] == now[part] for part in ("model", "train", "preprocess", "augment", "blend")
    ):
        # Two fits of one job differ by chance too, which no number of test rows would show.
        chance = _FIT_NOISE * paired["champion"] / math.sqrt(challenger.result["rows_used"])
        paired |= {"low": paired["low"] - chance, "high": paired["high"] + chance}
    unpaired = _unpaired(champion.result, challenger.result)
    if (
        paired
        and unpaired
        and files.rewritten
        and rows is prepared
        and not (settings.split.time or settings.split.group or settings.split.column)
    ):
        # Doing better than it ever tested shows that it knows these rows, though nothing could tell which.
        least = champion.result["intervals"][unpaired["metric"]]["low"] or 0
        if paired["metric"] == unpaired["metric"] and paired["champion"] < least and paired["low"] > 0:
            return unpaired
    return paired or unpaired


def _unseen_by_both(
    champion: Champion,
    profile: Profile | None,
    prepared: PreparedTable,
    settings: Settings,
    files: Files,
) -> PreparedTable | None:
    """Rows whose test side neither model was trained on."""
    model, kinds = champion.model, prepared.roles.kinds
    if any(kinds.get(name) != model.kinds[name] for name in model.predictors):
        return None
    if any(fault.column in model.zones for fault in schema_faults(model, prepared.source.schema)):
        return None
    if (
        not {model.target.weight, model.target.exposure} <= {None, *kinds}
        or model.target.kind != prepared.target.kind
    ):
        return None
    before, now, split = champion.settings, settings.public(), settings.split
    if split.time and profile and profile.clock == split.time:
        return prepared if prepared.splitter.test_from > profile.learned_until else None
    if split.column and before["split"]["column"] == split.column:
        return prepared
    same_rule = (before["seed"], before["split"]) == (now["seed"], now["split"])
    if same_rule and (split.group or split.time):
        return prepared
    # A row's side follows its content or its entity, which are the same unless other columns are read, old
    # files gained some, or other entities are found.
    same_choice = all(
        before["data"][name] == now["data"][name] for name in ("drop", "columns", "categorical", "weight")
    )
    same_content = same_choice and (
        set(champion.result["columns_read"]) == set(prepared.roles.keyed) or not files.rewritten
    )
    keys = [it and it.columns for it in (model.provenance.grouping, prepared.splitter.grouping)]
    same_content &= keys[0] == keys[1]
    if profile and (told := _without_learned(profile, prepared)):
        return told
    if same_rule and same_content:
        return prepared
    if not files.new or files.rewritten or split.time:
        return None
    return prepare(replace(prepared.source, spans=files.new), settings, prepared.dataset.workers)


def _without_learned(profile: Profile, prepared: PreparedTable) -> PreparedTable | None:
    """If rows that the champion learned are among the test rows, as when a column has ticked, the others."""
    known = set(prepared.roles.kinds)
    filters = [NotLearned(it) for it in profile.signatures if known.issuperset(it.key.columns)]
    counts = [prepared.dataset.summarise(it.counts, TEST, it.columns) for it in filters]
    shares = [0 if it is None else it[0] / max(it[1], 1) for it in counts]
    if max(shares, default=0) < _CAME_BACK:
        return None
    return replace(prepared, dataset=prepared.dataset.where(filters[shares.index(max(shares))]))


def _paired(champion: Ensemble, challenger: Ensemble, rows: PreparedTable) -> dict[str, Any] | None:
    # Both are judged as the job now asks, unless a matrix of costs cannot fit both sets of classes.
    targets = [challenger.target] * 2
    if champion.target.labels != challenger.target.labels:
        shared = {"weight": challenger.target.weight, "serial": challenger.target.serial}
        targets = [it.target.plain.model_copy(update=shared) for it in (champion, challenger)]
    # The champion's predictions are for its own exposure, or for none.
    targets[0] = targets[0].model_copy(update={"exposure": champion.target.exposure})
    old, new = (
        replace(it, target=target).score_rows(rows.dataset, TEST)
        for it, target in zip((champion, challenger), targets, strict=True)
    )
    if old is None or new is None or old.rows < 2:
        return None
    difference = new.loss_less(old)
    if new.buckets < LEAST_UNITS:
        # With one day or a few groups, nothing says how much is chance, so the losses themselves decide.
        difference = difference._replace(low=difference.value, high=difference.value)
    return {
        "metric": new.loss_name,
        "paired": True,
        "rows": new.rows,
        "champion": old.loss.value,
        "challenger": new.loss.value,
        "low": difference.low,
        "high": difference.high,
    }


def _unpaired(champion: dict[str, Any], challenger: dict[str, Any]) -> dict[str, Any] | None:
    """When no row is surely new to both, each model's own test rows have to do."""
    metric = next(iter(challenger["metrics"]), None)
    if not (before := tested_loss(champion, metric)) or not (now := tested_loss(challenger)):
        return None
    old, new = before["loss"], now["loss"]
    margin = math.hypot(*((it["high"] or 0) - (it["low"] or 0) for it in (before, now))) / 2
    losses = {"champion": old, "challenger": new, "low": new - old - margin, "high": new - old + margin}
    return {"metric": metric, "paired": False, "rows": challenger["rows"]["test"], **losses}


def verdict(comparison: dict[str, Any] | None, tolerance: float) -> tuple[bool, str]:
    if comparison is None:
        return False, "There are no test rows to compare the two models on."
    old, new = comparison["champion"], comparison["challenger"]
    worse = comparison["low"] > 0 and new > (1 + tolerance) * old
    standing = "worse" if worse else "better" if comparison["high"] < 0 else "no worse"
    if standing == "no worse" and new > (1 + tolerance) * old:
        standing = "not measurably worse"
    where = (
        f"on {comparison['rows']:,} rows that neither was trained on"
        if comparison["paired"]
        else "each on its own test rows, as no row is surely new to both"
    )
    metric = loss_label(comparison["metric"])
    return not worse, f"The new model is {standing}: its {metric} is {new:.4g} against {old:.4g}, {where}."
