"""The stages of training an uplift model, in order."""

from dataclasses import replace
from functools import partial
from typing import Any

from tallwide import progress
from tallwide.data.batch import NOT_TEST, TEST
from tallwide.data.dataset import ClusterDataset
from tallwide.data.prepare import PreparedTable
from tallwide.errors import listing
from tallwide.execution.checkpoints import Checkpoints
from tallwide.learners.base import FitSpec
from tallwide.model.ensemble import Ensemble
from tallwide.model.outputs import CELLS
from tallwide.model.scoring import evaluate_batch
from tallwide.planning.plan import Plan
from tallwide.planning.planner import choose_untried, plan_by_pilots, table_readings
from tallwide.settings.schema import Settings
from tallwide.training.calibration import calibrated
from tallwide.training.provenance import with_provenance, with_roles
from tallwide.training.result import described
from tallwide.training.train import Trained
from tallwide.uplift.arms import Arms
from tallwide.uplift.balance import Propensity, check_balance
from tallwide.uplift.crossfit import cross_fit, cross_fitting_plan
from tallwide.uplift.effects import Effect, effect_scores, fit_effect
from tallwide.uplift.pairs import fit_cells
from tallwide.uplift.payoff import mean_uplifts, payoff


def train_uplift(prepared: PreparedTable, settings: Settings) -> Trained:
    """The model's own prediction is the outcome with no contact."""
    dataset, options, arms = prepared.dataset, settings.uplift, Arms.of(prepared, settings.uplift)
    trial, spec = arms.trial(options), FitSpec.of(prepared, settings)
    with progress.stage("Planning"):
        plan = table_readings(prepared, settings) | _shared_plan(spec, dataset)
    spec = spec.updated(plan.values)
    parts, cells = {}, None
    with progress.stage("Modelling the arms"):
        if options.pairs:
            parts[CELLS], cells = fit_cells(dataset, spec, arms, options.pairs)
        propensity = check_balance(dataset, replace(spec, calendar=None), arms)
        responses = [cross_fit(spec, dataset.where(arms.row_filter(it))) for it in range(len(arms.names))]
    with progress.stage("Modelling the effects"):
        columns = [*spec.offered.names, *spec.target.columns, arms.assigned.name]
        scored = dataset.extended(partial(effect_scores, arms, responses, propensity), columns)
        effects = [fit_effect(scored, spec, arm, options.method) for arm in range(1, len(arms.names))]
    uplift = {}
    for arm, effect in enumerate(effects, 1):
        parts[f"arm {arm}"] = effect.model or responses[arm].model
        uplift[arms.names[arm]] = {f"arm {arm}": 1.0} | ({} if effect.model else {"": -1.0})
    model = with_roles(
        replace(responses[0].model, parts=parts, uplift=uplift, trial=trial), prepared, plan.left_out
    )
    controls = replace(prepared, dataset=dataset.where(arms.row_filter(0)))
    with progress.stage("Testing"):
        model = calibrated(model, responses[0].gains, [responses[0].held_out], controls, settings)
        tested = controls.dataset.summarise(partial(evaluate_batch, model), TEST, model.columns)
        result = described(model, tested, prepared, settings, plan)
        result["uplift"] = _entries(model, scored, arms, propensity, effects) | {"cells": cells}
    if propensity.model:
        result["notes"].append(
            f"The arms do not look randomised: {listing(propensity.foretold_by)} foretells them. Effects are "
            "adjusted for the predictors, and are right only if nothing else swayed both the arm "
            "and the outcome."
        )
    return Trained(with_provenance(model, prepared), result, settings, plan, Checkpoints("uplift"))


def _shared_plan(spec: FitSpec, dataset: ClusterDataset) -> Plan:
    """The pilots run once, on all arms. Each model's parameters then follow its own rows."""
    plan = cross_fitting_plan(spec, dataset.count(NOT_TEST))
    plan |= plan_by_pilots(spec.updated(plan.values), dataset)
    return plan | choose_untried(spec.updated(plan.values), dataset)


def _entries(
    model: Ensemble, scored: ClusterDataset, arms: Arms, propensity: Propensity, effects: list[Effect]
) -> dict[str, Any]:
    worth, means = payoff(scored, model, arms), mean_uplifts(scored, arms)
    areas = worth.pop("qini_area")
    return {
        **model.trial,
        "response": arms.response,
        "control_rows": arms.rows[0],
        "randomised": propensity.model is None,
        "arms": [
            {"arm": name, "rows": rows, "mean_uplift": mean._asdict(), "qini_area": areas.get(name)}
            | {"method": it.method, "candidates": it.candidates}
            for name, rows, mean, it in zip(arms.names[1:], arms.rows[1:], means, effects, strict=True)
        ],
        **worth,
    }
