"""`train`: plan, fit, calibrate, test."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from tallwide import progress
from tallwide.data.batch import LABELLED, TEST, Selection
from tallwide.data.prepare import PreparedTable, sum_keys
from tallwide.data.row_filters import HasClass
from tallwide.execution.checkpoints import Checkpoints
from tallwide.fitting.members import fit
from tallwide.fitting.single import Fit
from tallwide.learners.base import FitSpec
from tallwide.model.ensemble import Ensemble
from tallwide.model.scoring import evaluate_batch
from tallwide.planning.plan import Plan
from tallwide.planning.planner import make_plan, run_pilots, table_readings
from tallwide.settings.schema import BlendSettings, Settings
from tallwide.training.calibration import calibrated
from tallwide.training.checks import check_fit
from tallwide.training.importance import measure_importance
from tallwide.training.leaks import find_suspects
from tallwide.training.provenance import with_provenance, with_roles
from tallwide.training.result import train_result


@dataclass(frozen=True)
class Trained:
    model: Ensemble
    result: dict[str, Any]
    settings: Settings
    plan: Plan
    """With `settings`, it fits this model again."""
    checkpoints: Checkpoints
    """To discard once the model is safely written."""


def train(prepared: PreparedTable, settings: Settings) -> Trained:
    dataset = prepared.dataset
    specs = [FitSpec.of(prepared, it) for it in settings.parts]
    checkpoints = Checkpoints("train", prepared.fingerprint, settings.public(), specs[0].offered)
    suspects = find_suspects(specs[0], dataset)
    plans, fits = [], []
    for spec in specs:
        check_fit(spec, dataset)
        with progress.stage("Planning"):
            plan = make_plan(spec, dataset, *run_pilots([spec], dataset, checkpoints))
        with progress.stage("Training", spec.settings.model.rounds) as advance:
            fits.append(fit(spec.updated(plan.values), dataset, advance, checkpoints, calibrate=True))
        plans.append(plan.after_fit(spec.settings, fits[-1].chosen))
    plan = table_readings(prepared, settings) | plans[0] | _blend(specs[1:], plans[1:])

    fitted = _blended(fits)
    model = with_roles(fitted.model, prepared, plan.left_out)
    with progress.stage("Fitting the domain and intervals"):
        model = calibrated(model, fitted.gains, [it.held_out for it in fits], prepared, settings)
    with progress.stage("Testing"):
        tested = dataset.summarise(partial(evaluate_batch, model), TEST, model.columns)
        unlearned = TEST if tested else _unlearned(fitted, settings.updated(plan.values), fits)
        importance = measure_importance(replace(fitted, model=model), unlearned, prepared, settings)
    found = {
        "importance": importance,
        "suspects": dataset.workers.result(suspects),
        "resumed_steps": checkpoints.recalled,
    }
    result = train_result(replace(fits[0], model=model), tested, prepared, settings, plan, found)
    return Trained(with_provenance(model, prepared), result, settings, plan, checkpoints)


def learn_test_rows(trained: Trained, prepared: PreparedTable) -> Trained:
    """Fits the plan again on every row. The tested model's errors set the new one's intervals."""
    plan = trained.plan | Plan.of("train.learn_test_rows", True, "the model is to be served")
    settings, dataset = (
        trained.settings.updated(plan.values),
        prepared.dataset.where(HasClass(prepared.target)),
    )
    checkpoints = trained.checkpoints.within(dataset.summarise(sum_keys, LABELLED, []))
    with progress.stage("Training on every row") as advance:
        specs = [replace(FitSpec.of(prepared, it), rows=LABELLED) for it in settings.parts]
        whole = {"split.validation": 0, "train.max_seconds": None}
        fitted = _blended([fit(it.updated(whole), dataset, advance, checkpoints) for it in specs])
        model = replace(trained.model, members=fitted.model.members)
        if dataset.count(TEST):
            model = calibrated(model, fitted.gains, [[(trained.model, TEST)]], prepared, settings, LABELLED)
    result = trained.result | {"rows_learned": prepared.ingested.rows, "plan": plan.entries()}
    return replace(trained, model=with_provenance(model, prepared, LABELLED), result=result, plan=plan)


def _blended(fits: list[Fit]) -> Fit:
    """Each model has an equal say, however many members it has."""
    fitted = Fit.averaging(fits)
    members = [
        replace(member, weight=len(fits[0].model.members) / len(it.model.members))
        for it in fits
        for member in it.model.members
    ]
    return replace(fitted, model=replace(fitted.model, members=members))


def _blend(specs: list[FitSpec], plans: list[Plan]) -> Plan:
    parts = [
        spec.settings.updated(plan.values | {"train.max_seconds": None})
        for spec, plan in zip(specs, plans, strict=True)
    ]
    return (
        Plan.of("blend", [BlendSettings.of(it) for it in parts], "each planned as the first")
        if parts
        else Plan()
    )


def _unlearned(fitted: Fit, planned: Settings, fits: list[Fit]) -> Selection | None:
    """Validation rows that no member learned."""
    alone = len(fitted.model.members) == 1 and planned.split.validation and not planned.train.refit
    return fits[0].held_out[0][1] if alone and fits[0].held_out else None
