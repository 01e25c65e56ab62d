"""The stages of training an uplift model, in order."""

from dataclasses import replace
from functools import partial
from typing import Any

from tallwide import progress
from tallwide.data.batch import NOT_TEST, TEST
from tallwide.data.prepare import PreparedTable
from tallwide.errors import listing
from tallwide.execution.checkpoints import Checkpoints
from tallwide.fitting.single import FitSpec
from tallwide.model.jobs import evaluation, interval_notes
from tallwide.model.outputs import CELLS
from tallwide.model.scoring import evaluate_batch
from tallwide.settings.schema import Settings
from tallwide.training.calibration import calibrated
from tallwide.training.provenance import with_provenance
from tallwide.training.train import Trained, described, with_roles
from tallwide.uplift.arms import Arms
from tallwide.uplift.balance import check_balance
from tallwide.uplift.crossfit import cross_fit
from tallwide.uplift.effects import effect_scores, fit_effects
from tallwide.uplift.pairs import fit_cells
from tallwide.uplift.payoff import mean_uplifts, payoff


def train(prepared: PreparedTable, settings: Settings) -> Trained:
    """The model's own prediction is the outcome with no contact."""
    dataset, whole, plan = prepared.dataset, FitSpec.of(prepared, settings, NOT_TEST), settings.uplift
    arms = Arms.of(prepared, plan)
    trial, names = arms.trial(plan), arms.names
    parts, cells = {}, None
    if plan.pairs:
        parts[CELLS], cells = fit_cells(dataset, whole, arms, plan.pairs)
    propensity = check_balance(dataset, whole, arms)
    responses = list(
        cross_fit(
            dataset, {arm: (whole, arms.row_filter(arm)) for arm in range(len(names))}, "Modelling each arm"
        ).values()
    )
    scored = dataset.extended(
        partial(effect_scores, arms, responses, propensity), [*whole.columns, arms.assigned.name]
    )
    effects = fit_effects(scored, whole, arms, plan.method)

    uplift = {}
    for arm, effect in enumerate(effects, 1):
        parts[f"arm {arm}"] = effect.model or responses[arm].model
        uplift[names[arm]] = {f"arm {arm}": 1.0} | ({} if effect.model else {"": -1.0})
    model, left_out = with_roles(
        replace(responses[0].model, parts=parts, uplift=uplift, trial=trial), prepared, {}
    )
    controls = replace(prepared, dataset=dataset.where(arms.row_filter(0)))
    with progress.stage("Testing"):
        model = calibrated(model, responses[0].gains, [responses[0].held_out], controls, settings)
        tally = controls.dataset.summarise(partial(evaluate_batch, model), TEST, model.columns)
        worth, means = payoff(scored, model, arms), mean_uplifts(scored, arms)

    areas = worth.pop("qini_area")
    entries: dict[str, Any] = {
        **trial,
        "response": arms.response,
        "control_rows": arms.rows[0],
        "randomised": propensity.model is None,
        "arms": [
            {
                "arm": name,
                "rows": rows,
                "mean_uplift": mean._asdict(),
                "qini_area": areas.get(name),
                "method": it.method,
                "candidates": it.candidates,
            }
            for name, rows, mean, it in zip(names[1:], arms.rows[1:], means, effects, strict=True)
        ],
        **worth,
        "cells": cells,
    }
    notes = prepared.notes + interval_notes(model, tally)
    if propensity.model:
        notes.append(
            f"The arms do not look randomised: {listing(propensity.foretold_by)} foretells them. Effects are "
            "adjusted for the predictors, and are right only if nothing else swayed both the arm "
            "and the outcome."
        )
    result = described(model, prepared, left_out, 0) | evaluation(model, tally)
    result |= {
        "learner": {"kind": settings.model.kind, "members": len(model.members)},
        "uplift": entries,
        "notes": notes,
    }
    return Trained(with_provenance(model, prepared), result, Checkpoints("uplift"))
