"""Making a plan. Each choice is made only if the job leaves it open, and sees the choices before it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from tallwide.data.dataset import Dataset
from tallwide.data.prepare import PreparedTable
from tallwide.execution.checkpoints import Checkpoints
from tallwide.fitting.downsampling import downsampled
from tallwide.fitting.runner import FitRunner
from tallwide.learners.base import FitSpec
from tallwide.learners.trees.parameters import suits_a_trend
from tallwide.planning.crosses import choose_crosses, may_try_crosses
from tallwide.planning.loss import choose_for_loss, fits_a_quantile
from tallwide.planning.parameters import (
    SAMPLED_CLASSES,
    choose_bins,
    choose_parameters,
    choose_sampling,
    choose_tree_sizes,
    is_large,
)
from tallwide.planning.pilots import Pilots, pilot_spec
from tallwide.planning.plan import Plan
from tallwide.planning.rows import choose_majority
from tallwide.planning.screening import choose_predictors, is_worth_screening, suspect_predictors
from tallwide.planning.time_proxies import choose_time_features
from tallwide.planning.trend import choose_trend, may_try_a_trend
from tallwide.planning.validation import choose_folds, choose_refit, choose_validation
from tallwide.settings.schema import Settings

_BY_SIZE = (
    choose_for_loss,
    choose_folds,
    choose_validation,
    choose_refit,
    choose_tree_sizes,
    choose_sampling,
    choose_parameters,
    choose_bins,
)


@dataclass(frozen=True)
class Questions:
    """What a job leaves for pilot fits to answer. Jobs with equal questions get equal answers."""

    time: bool
    predictors: bool
    trend: bool
    crosses: bool
    start_with_trend: bool
    given: str
    """The other settings that the pilots follow."""

    @classmethod
    def of(cls, spec: FitSpec) -> "Questions":
        model, train, steps = spec.settings.model, spec.settings.train, spec.settings.preprocess.steps
        # A column can change an effect without predicting the outcome, and steps choose their own columns.
        screens = not (steps or spec.settings.uplift.treatment)
        return cls(
            time=spec.calendar is not None and train.predictors != "all",
            predictors=train.predictors == "auto" and screens and len(spec.predictors.names) > 1,
            trend=model.kind == "boosted"
            and model.trend is None
            and suits_a_trend(model)
            and not fits_a_quantile(spec)
            and may_try_a_trend(spec),
            crosses=may_try_crosses(spec),
            start_with_trend=bool(model.trend),
            given=repr(
                (
                    steps,
                    train.predictors,
                    train.date_parts,
                    train.majority,
                    train.rows,
                    model.crosses,
                    spec.settings.augment,
                )
            ),
        )


def make_plan(spec: FitSpec, dataset: Dataset, piloted: Plan | None = None) -> Plan:
    """Every choice but those that validation rows make during the fit. `piloted` is `plan_by_pilots`'s."""
    plan = piloted or plan_by_pilots(spec, dataset)
    dataset = downsampled(spec.updated(plan.values), dataset)[0]
    for choose in (*_BY_SIZE, choose_untried):
        plan |= choose(spec.updated(plan.values), dataset)
    return plan


def run_pilots(specs: Sequence[FitSpec], dataset: Dataset, checkpoints: Checkpoints) -> list[Plan]:
    """`plan_by_pilots` for each spec, once for all that ask the same of the same rows."""
    keys = [repr((it.rows, Questions.of(it))) for it in specs]
    plans = {key: Plan.model_validate_json(saved) for key in set(keys) if (saved := checkpoints.read(key))}
    new = {key: spec for key, spec in zip(keys, specs, strict=True) if key not in plans}
    jobs = [partial(plan_by_pilots, it) for it in new.values()]
    rows, columns = (it.rows.with_unlabelled() for it in specs), {name for it in specs for name in it.columns}
    # A lone spec's pilots can run side by side themselves.
    found = FitRunner(dataset, rows, sorted(columns)).map(jobs) if jobs[1:] else [it(dataset) for it in jobs]
    for key, plan in zip(new, found, strict=True):
        plans[key] = plan
        checkpoints.write(plan.model_dump_json().encode(), key)
    return [plans[key] for key in keys]


def plan_by_pilots(spec: FitSpec, dataset: Dataset) -> Plan:
    """The choices that cost fits."""
    ask, plan = Questions.of(spec), choose_majority(spec, dataset)
    pilots = Pilots(spec, downsampled(spec.updated(plan.values), dataset)[0])
    if ask.time:
        plan |= choose_time_features(spec, pilots)
    # With many classes and rows, a pilot would cost as much as a good part of the fit.
    is_dear = len(spec.target.classes) >= SAMPLED_CLASSES and is_large(spec, pilots.rows)
    pilot = pilot_spec(spec.updated(plan.values), pilots.sample)
    plain, smooth = (pilot.updated({"model.trend": it}) for it in (False, True))
    pilot, may_pilot = smooth if ask.start_with_trend else plain, not is_dear and pilots.have_enough_rows
    tries_trend, screens = (
        may_pilot and ask.trend,
        may_pilot and ask.predictors and is_worth_screening(pilot),
    )
    # These first fits do not depend on each other, so they run side by side.
    screening = [partial(suspect_predictors, plain, pilots.sample, pilots.size, pilots.rows)] * screens
    first = [plain, smooth] if tries_trend else [pilot] * screens
    suspects = pilots.run([(it, pilots.size) for it in first], *screening)
    if tries_trend:
        plan |= choose_trend(pilots.fits([plain, smooth]))
        pilot = smooth if plan.values["model.trend"] else pilot
    if ask.crosses:
        plan |= choose_crosses(spec.updated(plan.values), pilots.dataset)
    if screens:
        crossed = {name for it in spec.updated(plan.values).settings.model.crosses or [] for name in it}
        plan |= choose_predictors(pilot, [it for it in suspects[0] if it not in crossed], pilots)
    return plan


def table_readings(prepared: PreparedTable, settings: Settings) -> Plan:
    """The choices that had to be made before the rows could be split."""
    target, split, entities, plan = prepared.target, settings.split, prepared.facts.entities, Plan()
    if not settings.data.task:
        plan |= Plan.of("data.task", target.task, "read from the target's values")
    if len(target.classes) == 2 and settings.data.event is None and settings.uplift.response is None:
        plan |= Plan.of("data.event", target.class_names[1], "the higher, the yes, or else the rarer class")
    if split.group is None and split.entity is None and not split.time:
        reason = "rows that share these look like one entity" if entities else "no rows look like one entity"
        plan |= Plan.of("split.entity", entities.columns if entities else [], reason)
    return plan


def choose_untried(spec: FitSpec, dataset: Dataset) -> Plan:
    """What no pilot settled takes its plainest value, so that the plan leaves nothing open."""
    settings, plan = spec.settings, Plan()
    if settings.train.predictors == "auto":
        reason = "the steps get them all" if settings.preprocess.steps else "screening would not pay"
        reason = "any may change the effect" if settings.uplift.treatment else reason
        plan |= Plan.of("train.predictors", spec.predictors.names, reason)
    if settings.model.kind == "boosted" and settings.model.trend is None:
        reason = (
            "not worth a pilot on this table" if Questions.of(spec).trend else "it does not suit this job"
        )
        plan |= Plan.of("model.trend", False, reason)
    if settings.model.kind == "boosted" and settings.model.crosses is None:
        plan |= Plan.of("model.crosses", [], "they do not suit this job")
    return plan
