"""`train`: plan, fit, calibrate, test."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import itemgetter
from typing import Any

from tallwide import progress
from tallwide.data.batch import LABELLED, TEST, Selection
from tallwide.data.prepare import PreparedTable, sum_keys
from tallwide.data.row_filters import HasClass
from tallwide.data.segments import SAMPLE_ROWS, Segments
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
from tallwide.training.explaining import measure_effects, with_typical_rows
from tallwide.training.importance import cost_in_trees, measure_importance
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
    by_gain: Sequence[str] = ()
    """The predictors, from the most used."""
    reference: bytes | None = None
    """What `monitor` needs, as it is saved."""
    levels: bytes | None = None
    """The same of what `export` needs."""


def train(prepared: PreparedTable, settings: Settings) -> Trained:
    dataset = prepared.dataset
    specs = [FitSpec.of(prepared, it) for it in settings.parts]
    checkpoints = Checkpoints("train", prepared.fingerprint, settings.public(), specs[0].offered)
    for spec in specs:
        check_fit(spec, dataset)
    suspects = find_suspects(specs[0], dataset)

    with progress.stage("Planning"):
        piloted = run_pilots(specs, dataset, checkpoints)
        plans = [make_plan(spec, dataset, it) for spec, it in zip(specs, piloted, strict=True)]
    with progress.stage("Training", settings.model.rounds) as advance:
        planned = [spec.updated(it.values) for spec, it in zip(specs, plans, strict=True)]
        fits = [fit(it, dataset, advance, checkpoints, calibrate=True) for it in planned]
    plan = table_readings(prepared, settings) | _after_fits(settings, plans, fits)

    fitted = _blended(fits)
    model = with_roles(with_typical_rows(fitted.model, dataset), prepared, plan.left_out)
    with progress.stage("Fitting the domain and intervals"):
        model = calibrated(model, fitted.gains, [it.held_out for it in fits], prepared, settings)
    with progress.stage("Testing"):
        segments = _segments(prepared, settings.study.segment)
        columns = list(dict.fromkeys([*model.columns, *filter(None, [settings.study.segment])]))
        tested = dataset.summarise(partial(evaluate_batch, model, segments=segments), TEST, columns)
        unlearned = TEST if tested else _unlearned(planned[0].settings, fits[0])
        importance = measure_importance(replace(fitted, model=model), unlearned, prepared, settings)
        ranked = [it["name"] for it in importance if it["kind"] == "column"] or fitted.by_gain[
            : settings.importance.columns
        ]
        effects = measure_effects(model, ranked, cost_in_trees(fitted), prepared)
    found = {"importance": importance, "effects": effects, "suspects": dataset.workers.result(suspects)}
    found["resumed_steps"] = checkpoints.recalled
    result = train_result(replace(fits[0], model=model), tested, prepared, settings, plan, found, segments)
    return Trained(with_provenance(model, prepared), result, settings, plan, checkpoints, fitted.by_gain)


def learn_test_rows(trained: Trained, prepared: PreparedTable) -> Trained:
    """Fits the plan again on every row. The tested model's errors set the new one's intervals."""
    plan, dataset = trained.plan, prepared.dataset.where(HasClass(prepared.target))
    if not trained.settings.train.learn_test_rows:
        plan |= Plan.of("train.learn_test_rows", True, "the model is to be served")
    settings = trained.settings.updated(plan.values)
    checkpoints = trained.checkpoints.within(dataset.summarise(sum_keys, LABELLED, []))
    with progress.stage("Training on every row") as advance:
        specs = [replace(FitSpec.of(prepared, it), rows=LABELLED) for it in settings.parts]
        whole = {"split.validation": 0, "train.max_seconds": None}
        fitted = _blended([fit(it.updated(whole), dataset, advance, checkpoints) for it in specs])
        model = replace(trained.model, members=with_typical_rows(fitted.model, dataset).members)
        if dataset.count(TEST):
            model = calibrated(model, fitted.gains, [[(trained.model, TEST)]], prepared, settings, LABELLED)
    result = trained.result | {"rows_learned": prepared.ingested.rows, "plan": plan.entries()}
    return replace(trained, model=with_provenance(model, prepared, LABELLED), result=result, plan=plan)


def _segments(prepared: PreparedTable, column: str | None) -> Segments | None:
    if not (column and prepared.dataset.count(TEST)):
        return None
    sample = prepared.dataset.on_sample(itemgetter(column), TEST, [column], SAMPLE_ROWS)
    kind, zone = prepared.roles.kinds[column], getattr(prepared.source.schema.types[column], "tz", None)
    return Segments.of(column, kind, sample, prepared.common_level_names(column), zone)


def _blended(fits: list[Fit]) -> Fit:
    """Each model has an equal say, however many members it has."""
    fitted, first = Fit.averaging(fits), len(fits[0].model.members)
    members = [replace(it, weight=first / len(each.chosen)) for each in fits for it in each.model.members]
    return replace(fitted, model=replace(fitted.model, members=members))


def _after_fits(settings: Settings, plans: list[Plan], fits: list[Fit]) -> Plan:
    """One plan, with what validation rows chose for every model of the blend."""
    jobs = settings.parts
    plan, *others = (it.after_fit(job, each.chosen) for job, it, each in zip(jobs, plans, fits, strict=True))
    parts = (
        job.updated(it.values | {"train.max_seconds": None}) for job, it in zip(jobs[1:], others, strict=True)
    )
    return (
        plan | Plan.of("blend", list(map(BlendSettings.of, parts)), "each planned alike") if others else plan
    )


def _unlearned(planned: Settings, first: Fit) -> Selection | None:
    """Validation rows that no member learned."""
    alone = planned.train.folds == 1 and not (planned.blend or planned.train.refit)
    return first.held_out[0][1] if alone and planned.split.validation and first.held_out else None
