"""Boosted trees. Memory follows the block: each step grows a run of trees on another random block of rows."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict, replace
from functools import partial
from itertools import count, pairwise
from typing import Any

import numpy as np

from tallwide.learners.base import FitContext, FitResult, Learner
from tallwide.learners.links import Link
from tallwide.learners.smooth.additive import AdditiveModel
from tallwide.learners.smooth.backfitting import fit_additive
from tallwide.learners.stopping import EarlyStopping
from tallwide.learners.trees import schedule as schedules
from tallwide.learners.trees.blocks import BlockLoader
from tallwide.learners.trees.boosting import (
    BoostingRules,
    BoostingState,
    BoostingStep,
    replay,
    search,
    warm_up,
)
from tallwide.learners.trees.collective import run_collective
from tallwide.learners.trees.objective import objective_of
from tallwide.learners.trees.parameters import suits_leaf_refit
from tallwide.learners.trees.predictor import BaseMargin, Trees
from tallwide.learners.trees.segments import Grower, Segment
from tallwide.sizes import gathered_rows

_ROUNDS_WITHOUT_VALIDATION = 100
_ROUNDS_PER_BLOCK, _ROUNDS_PER_CHECKPOINT = 25, 50
_AFTER_A_TREND = 4
_TREND_ROWS, _TREND_CELLS = 200_000, 8_000_000
_HISTOGRAM_BYTES = 70e6

Action = Callable[[BoostingStep], None]


def fit(context: FitContext) -> FitResult:
    model, objective = context.model, objective_of(context)
    trend, gains = _trend(context, objective.link) if model.trend else (None, 0)
    base = BaseMargin(objective.base_margin, trend)
    grower = Grower(objective.parameters, objective.link if objective.own_gradients else None, context.seed)
    loader = BlockLoader(context, objective.link, base)
    segments, state, warmup = (_search if context.spec.validation else _replay)(context, grower, loader, base)

    rounds = state.stopping.best_step or schedules.total_rounds(state.schedule)
    schedule, kept = schedules.between(state.schedule, 0, rounds), list(_first(segments, rounds))
    trees = Trees([it.trees for it in kept], base, objective.final_link)
    details = {"blocks": context.block_count, "trend": bool(trend)} | (
        {"timed_out": True} if state.timed_out else {}
    )
    return FitResult(
        trees,
        context.rows_in(len(kept)),
        _described(schedule, grower.parameters) | details,
        gains + np.sum([it.gains for it in kept], axis=0),
        _as_settings(context, schedule, min(warmup, rounds)),
    )


def default_parameters(rows: int, columns: int, classes: int) -> dict[str, Any]:
    """They change smoothly with the rows, so that learning curves have no steps of our making."""

    def by_size(at_hundreds: float, at_ten_thousands: float, at_millions: float) -> float:
        logs = np.log([at_hundreds, at_ten_thousands, at_millions])
        return float(f"{np.exp(np.interp(np.log(rows), np.log([300, 30_000, 1_000_000]), logs)):.2g}")

    if not classes:
        leaves = {"min_child_weight": by_size(2, 5, 10), "reg_lambda": by_size(2, 8, 30)}
    elif classes == 2:
        leaves = {"min_child_weight": by_size(0.05, 1, 1), "reg_lambda": by_size(0.3, 8, 20)}
    else:
        leaves = {"min_child_weight": by_size(0.003, 0.3, 5), "reg_lambda": by_size(0.03, 1, 10)}
        # A rare class has tiny hessians, so an uncapped Newton step overshoots and never recovers.
        leaves["max_delta_step"] = 2.0
    return leaves | {
        "learning_rate": by_size(0.05, 0.1, 0.2),
        # Each class's tree has a narrower task, and stays small unless depth pays.
        "max_depth": 7 if classes > 2 else 6,
        "colsample_bytree": 0.6 if columns > 8 else 1.0,
        "colsample_bynode": 0.8 if columns > 3 else 1.0,
        "subsample": by_size(0.75, 0.9, 1) if rows < 200_000 else 1.0,
    }


def _replay(
    context: FitContext, grower: Grower, loader: BlockLoader, base: BaseMargin
) -> tuple[list[Segment], BoostingState, int]:
    """The segments, the final state and the rounds of the warm-up."""
    model = context.model
    schedule = schedules.expanded(model.schedule or [{"rounds": _ROUNDS_WITHOUT_VALIDATION}], model.rounds)
    total = schedules.total_rounds(schedule)
    warmup, blocks = min(model.warmup_rounds or 0, total), context.block_count
    edges = [*range(warmup, total, _step_rounds(context)), total]
    if (model.rounds or not context.spec.settings.split.validation) and blocks > 1:
        # Shorter steps, if that is what it takes to reach every block.
        steps = min(max(len(edges) - 1, blocks - bool(warmup)), total - warmup)
        edges = np.linspace(warmup, total, steps + 1).round().astype(int).tolist()
    refits = model.refit_leaves is not False and suits_leaf_refit(model, len(context.spec.target.classes))
    rules = BoostingRules(grower, {}, 1, refits, total)
    segments: list[Segment] = []
    state = BoostingState(EarlyStopping(total), "medium")
    for start, stop in pairwise(sorted({0, *edges})):
        state = _step(
            context, loader, rules, partial(replay, schedules.between(schedule, start, stop)), state, segments
        )
        if state.timed_out:
            break
    return segments, state, warmup


def _search(
    context: FitContext, grower: Grower, loader: BlockLoader, base: BaseMargin
) -> tuple[list[Segment], BoostingState, int]:
    """As `_replay`, but validation rows say which trees to grow and when to stop."""
    model, sizes = context.model, _tree_sizes(context)
    rate = (sizes["medium"] | grower.parameters)["learning_rate"]
    interval = max(1, min(10, round(0.6 / rate)))
    rules = BoostingRules(grower, sizes, interval, bool(model.refit_leaves), model.max_rounds)
    # The more a round costs, and the less a trend has left for it, the more it must gain.
    tolerance = float(np.interp(np.log(context.recipe.outcome.rows), np.log([3e4, 3e5]), [1e-4, 2e-4]))
    tolerance *= _AFTER_A_TREND * math.sqrt(len(base.constant)) if base.trend else 1
    state = BoostingState(
        EarlyStopping(round(3 / rate), tolerance), "small" if "small" in sizes else "medium"
    )
    last_needed = context.block_count - 1 if context.spec.settings.train.rows == "all" else 0
    segments: list[Segment] = []
    for index in count():
        if index == last_needed:
            # The trees that are kept must reach this block.
            state = replace(state, stopping=replace(state.stopping, best_loss=math.inf))
        action: Action = partial(search, _step_rounds(context), index >= last_needed)
        state = _step(
            context, loader, rules, action if index or "small" not in sizes else warm_up, state, segments
        )
        stalled = state.stopping.stalled and index >= last_needed
        if stalled or state.timed_out or schedules.total_rounds(state.schedule) >= model.max_rounds:
            break
    return segments, state, segments[0].rounds if "small" in sizes else 0


def _step(
    context: FitContext,
    loader: BlockLoader,
    rules: BoostingRules,
    action: Action,
    state: BoostingState,
    segments: list[Segment],
) -> BoostingState:
    """Runs `action` on the next block, or finds it in a checkpoint, and adds its segment."""
    if saved := context.checkpoints and context.checkpoints.read(len(segments)):
        segment, fields = Segment.from_checkpoint(saved)
        state = BoostingState(**fields | {"stopping": EarlyStopping(**fields["stopping"])})
    else:
        held = loader.hold(len(segments), segments)
        run = partial(_run_step, rules, action, state, context.deadline - time.monotonic())
        segment, state = run_collective(loader.growers, run, *held, loader.growers.threads)
        if context.checkpoints:
            context.checkpoints.write(segment.to_checkpoint(asdict(state)), len(segments))
    segments.append(segment)
    context.advance(segment.rounds)
    return state


def _run_step(
    rules: BoostingRules, action: Action, state: BoostingState, seconds: float, *held: Any
) -> tuple[Segment, BoostingState]:
    action(step := BoostingStep(rules, state, seconds, *held))
    return step.finish()


def _step_rounds(context: FitContext) -> int:
    if context.block_count > 1:
        return _ROUNDS_PER_BLOCK
    small = context.recipe.outcome.rows <= gathered_rows(len(context.encoder.columns))
    return 2**31 if small else _ROUNDS_PER_CHECKPOINT


def _tree_sizes(context: FitContext) -> dict[str, Any]:
    if not isinstance(sizes := context.model.tree_sizes, dict):
        return {"medium": {}}
    large: dict[str, Any] = dict(sizes["large"])
    if "max_depth" in large:
        # A node's histogram takes 16 bytes a bin, on every worker and on the network.
        room = int(np.log2(_HISTOGRAM_BYTES / (16 * (sum(map(len, context.recipe.cuts)) + 1))))
        large["max_depth"] = min(large["max_depth"], max(room, sizes["medium"]["max_depth"]))
    return {"small": sizes["small"], "medium": sizes["medium"], "large": large}


def _trend(context: FitContext, link: Link) -> tuple[AdditiveModel | None, Any]:
    encoder, dataset = context.encoder, context.dataset
    size = min(_TREND_ROWS, _TREND_CELLS // len(context.recipe.feature_columns)) // (1 + encoder.noise.copies)
    rows = dataset.sample(context.spec.rows, max(size, 2_000))
    return dataset.on_rows(partial(fit_additive, encoder, link, rows), [rows], encoder.columns)


def _first(segments: list[Segment], rounds: int) -> Iterator[Segment]:
    for segment in segments:
        if rounds > 0:
            yield segment.first(rounds)
        rounds -= segment.rounds


def _described(schedule: schedules.Schedule, parameters: dict[str, Any]) -> dict[str, Any]:
    last = schedule[-1] | parameters
    named = {name: last[name] for name in ("max_depth", "learning_rate", "objective")}
    return {"rounds": schedules.total_rounds(schedule), **named}


def _as_settings(context: FitContext, schedule: schedules.Schedule, warmup: int) -> dict[str, Any]:
    rounds = schedules.total_rounds(schedule)
    if schedule == [{"rounds": rounds}] and not warmup and (context.model.rounds or context.block_count == 1):
        return {"rounds": rounds}
    fixed = {"rounds": rounds} if context.model.rounds else {}
    return fixed | {"schedule": schedules.abridged(schedule), "warmup_rounds": warmup}


LEARNER = Learner(fit, 80, lambda it: not (it.rounds or it.schedule), defaults=default_parameters)
