"""Boosted trees. Memory follows the block: each run of trees grows on another random block of rows."""

import math
import time
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tallwide.data.dataset import ClusterDataset
from tallwide.errors import InputError
from tallwide.learners.base import FitContext, FitResult, Learner
from tallwide.learners.links import Link
from tallwide.learners.smooth.additive import AdditiveModel
from tallwide.learners.smooth.backfitting import fit_additive
from tallwide.learners.stopping import Stopping
from tallwide.learners.trees.blocks import BlockLoader
from tallwide.learners.trees.boosting import open_boosting
from tallwide.learners.trees.collective import run_collective
from tallwide.learners.trees.parameters import (
    by_feature,
    check_for_classes,
    default_parameters,
    in_scaled_units,
    tree_shapes,
    try_parameters,
    user_parameters,
)
from tallwide.learners.trees.predictor import BaseMargin, Trees
from tallwide.learners.trees.segments import Grown, Growth, grow, shortened, total_gains

MAX_ROUNDS = 5_000
_ROUNDS_WITHOUT_VALIDATION = 100
_ROUNDS_PER_VISIT = 25
_ROUNDS_PER_STEP = 50
_AFTER_A_TREND = 4
_TREND_ROWS, _TREND_CELLS = 200_000, 8_000_000
_DEFAULT_OBJECTIVES = {
    "identity": "reg:squarederror",
    "logistic": "binary:logistic",
    "softmax": "multi:softprob",
}


def fit(context: FitContext) -> FitResult:
    dataset, recipe, rows = context.dataset, context.encoder.recipe, context.encoder.recipe.outcome.rows
    parameters, link, constant, our_gradients = _objective(context)
    trend, gains = _trend(context, link) if context.settings.trend else (None, 0)
    start = BaseMargin(constant, trend)
    fixed = context.settings.rounds or (None if context.validation else _ROUNDS_WITHOUT_VALIDATION)
    blocks, count = context.blocks(fixed or MAX_ROUNDS)
    shapes = {} if fixed else tree_shapes(parameters, context.settings, rows, sum(map(len, recipe.cuts)) + 1)
    at_once = not (shapes or isinstance(dataset, ClusterDataset))
    steps = _steps(len(blocks), fixed or context.most_rounds or MAX_ROUNDS, at_once)
    stopping = None
    if not fixed:
        every_block_seen = sum(steps[: len(blocks) - 1]) + 1 if context.use_every_row else 0
        stopping = _stopping(parameters["learning_rate"], rows, start, every_block_seen, bool(shapes))

    first = Growth(parameters, link if our_gradients else None, context.seed, 0, 0, stopping, shapes=shapes)
    grown = _grow_steps(context, BlockLoader(context, link, start, blocks), first, steps)

    stopping = grown[-1].stopping
    kept = (stopping and stopping.best_round) or sum(each.rounds for each in grown)
    segments = _first_rounds(grown, kept)
    trees = Trees(segments, start, link if our_gradients or link.kind != "identity" else None)
    used = context.rows_in(len(segments), count)
    details = {name: parameters[name] for name in ("max_depth", "learning_rate", "objective")}
    details = {"rounds": kept, **details, "blocks": count, "trend": bool(trend)}
    if not (stopping and stopping.done) and (len(grown) < len(steps) or grown[-1].rounds < steps[-1]):
        details["timed_out"] = True
    settled: dict[str, Any] = {"rounds": kept}
    if stopping and shapes:
        settled = _in_one_shape(stopping, kept, shapes)
        details |= {"small_rounds": min(stopping.small_rounds, kept)}
        details |= {
            "refitted_rounds": stopping.refitted_rounds,
            "max_depth": shapes[str(stopping.shape)]["max_depth"],
        }
    return FitResult(trees, used, details, gains + total_gains(grown, len(recipe.feature_columns)), settled)


def _grow_steps(context: FitContext, rotation: BlockLoader, growth: Growth, steps: list[int]) -> list[Grown]:
    """Each step is checkpointed."""
    grown: list[Grown] = []
    for step, rounds in enumerate(steps):
        if not (latest := Grown.saved(context.checkpoints, step)):
            held = rotation.hold(step, grown, validate=growth.stopping is not None)
            growth = replace(growth, rounds=rounds, seconds=context.deadline - time.monotonic())
            run = (
                partial(open_boosting, growth, context.sharp)
                if growth.shapes and not step
                else partial(grow, growth)
            )
            latest = run_collective(rotation.growers, run, *held, rotation.growers.threads)
            del held
            latest.save(context.checkpoints, step)
        grown.append(latest)
        context.advance(latest.rounds)
        stopping = latest.stopping
        if stopping and stopping.earliest > 1 and not step:
            # The first step chose its own length.
            stopping = replace(stopping, earliest=stopping.earliest - rounds + latest.rounds, done=False)
        if (stopping and stopping.done) or time.monotonic() > context.deadline:
            break
        growth = replace(growth, first_round=growth.first_round + latest.rounds, stopping=stopping)
    return grown


def _in_one_shape(stopping: Stopping, rounds: int, shapes: dict[str, dict[str, Any]]) -> dict[str, Any]:
    """Settings for a like model without validation rows.

    A larger tree does about the work of two small ones, and one with refitted leaves that of three.
    """
    small = min(stopping.small_rounds, rounds)
    if stopping.shape == "deep" and rounds > small:
        return {"rounds": rounds - small // 2, "params": shapes["deep"]}
    return {"rounds": 2 * (rounds + stopping.refitted_rounds) - small, "params": shapes["small"]}


def _stopping(rate: float, rows: int, start: BaseMargin, earliest: int, shaped: bool) -> Stopping:
    """The more a round costs, and the less a trend has left for it, the more it must gain."""
    tolerance = float(np.interp(np.log(rows), np.log([3e4, 3e5]), [1e-4, 2e-4]))
    tolerance *= _AFTER_A_TREND * math.sqrt(len(start.constant)) if start.trend else 1
    stride = max(1, min(10, round(0.6 / rate)))
    return Stopping(stride, round(3 / rate), tolerance, earliest, "small" if shaped else None)


def _trend(context: FitContext, link: Link) -> tuple[AdditiveModel | None, Any]:
    encoder = context.encoder
    size = min(_TREND_ROWS, _TREND_CELLS // len(encoder.recipe.feature_columns)) // (1 + encoder.noise.copies)
    rows = context.dataset.sample(context.rows, max(size, 2_000))
    return context.dataset.on_rows(partial(fit_additive, encoder, link, rows), [rows], encoder.columns)


def _objective(context: FitContext) -> tuple[dict[str, Any], Link, np.ndarray, bool]:
    """The parameters, the link, the starting margin, and whether the gradients are ours."""
    recipe, classes = context.encoder.recipe, len(context.encoder.target.classes)
    outcome, link = recipe.outcome, Link.of(recipe.outcome)
    given = user_parameters(context.settings)
    objective = _DEFAULT_OBJECTIVES[link.kind]
    if classes and not str(given.pop("objective", objective)).startswith(("multi:", objective)):
        raise InputError(f"model.objective does not suit a target with {classes} classes.")
    check_for_classes(given, classes)
    # The margins we pass take the place of the base score, which XGBoost would otherwise estimate.
    parameters = (
        default_parameters(outcome.rows, len(recipe.columns), classes)
        | {"objective": objective, "base_score": 0.5}
        | given
    )
    parameters |= {"num_class": classes} if classes > 2 else {}
    our_gradients = parameters["objective"] == objective and "scale_pos_weight" not in given
    if not our_gradients:
        link = Link(kind=link.kind)
    parameters = in_scaled_units(parameters, link.scale)
    start = link.start(outcome)
    if "base_score" in given and our_gradients and not classes:
        start, parameters["base_score"] = link.labels(np.array([float(given["base_score"])])), 0.5
    elif "base_score" in given or not (our_gradients or classes):
        parameters["base_score"] = given.get("base_score", float(outcome.constant[0]))
        plain = {name: value for name, value in parameters.items() if not name.endswith("_constraints")}
        start = try_parameters(plain, [outcome.low, outcome.high])
        if len(start) > max(classes, 1):
            raise InputError("model.params asks for several predictions a row; train one model for each.")
    return by_feature(parameters, recipe.feature_columns), link, start.astype(np.float32), our_gradients


def _steps(blocks: int, total: int, at_once: bool) -> list[int]:
    """The rounds of each step. Steps take the blocks in turn, and reach every one."""
    if blocks == 1:
        count = 1 if at_once else math.ceil(total / _ROUNDS_PER_STEP)
    else:
        count = max(blocks, math.ceil(total / _ROUNDS_PER_VISIT))
    return np.diff(np.linspace(0, total, count + 1).round().astype(int)).tolist()


def _first_rounds(grown: list[Grown], rounds: int) -> list[bytes]:
    segments = []
    for each in grown:
        if rounds > 0:
            segments.append(each.segment if rounds >= each.rounds else shortened(each.segment, rounds))
        rounds -= each.rounds
    return segments


LEARNER = Learner(fit, complexity=80, validates=lambda settings: not settings.rounds)
