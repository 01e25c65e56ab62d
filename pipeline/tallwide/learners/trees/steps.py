"""Boosting in steps, from the client. Each grows a segment on the next block, so memory follows the block."""

import math
import time
from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from tallwide.learners.base import FitContext
from tallwide.learners.stopping import EarlyStopping
from tallwide.learners.trees import boosting
from tallwide.learners.trees.blocks import BlockLoader
from tallwide.learners.trees.boosting import BoostingRules, BoostingState, BoostingStep
from tallwide.learners.trees.collective import run_collective
from tallwide.learners.trees.objective import Objective
from tallwide.learners.trees.parameters import suits_leaf_refit
from tallwide.learners.trees.predictor import BaseMargin
from tallwide.learners.trees.schedule import Schedule, between, expanded, total_rounds
from tallwide.learners.trees.segments import Grower, Segment
from tallwide.sizes import gathered_rows

_ROUNDS_WITHOUT_VALIDATION = 100
_ROUNDS_PER_BLOCK, _ROUNDS_PER_CHECKPOINT = 25, 50
_AFTER_A_TREND = 4
_HISTOGRAM_BYTES = 70e6


class BoostingSteps:
    """`replay` and `search` each return the rounds of the warm-up, which is the first step."""

    def __init__(self, context: FitContext, objective: Objective, base: BaseMargin) -> None:
        self._context, self._base, self._sizes = context, base, _tree_sizes(context)
        self._grower = Grower(
            objective.parameters, objective.link if objective.own_gradients else None, context.seed
        )
        self._loader, self._segments = BlockLoader(context, objective.link, base), list[Segment]()
        small = context.recipe.outcome.rows <= gathered_rows(len(context.encoder.columns))
        self._length = (
            _ROUNDS_PER_BLOCK if context.block_count > 1 else 2**31 if small else _ROUNDS_PER_CHECKPOINT
        )
        self.state = BoostingState(EarlyStopping(0), "medium")

    def replay(self) -> int:
        context, model, settings = self._context, self._context.model, self._context.spec.settings
        usual = {"rounds": _ROUNDS_WITHOUT_VALIDATION, **self._sizes["medium"]}
        total = total_rounds(schedule := expanded(model.schedule or [usual], model.rounds))
        warmup = min(model.warmup_rounds or 0, total)
        edges, blocks = [*range(warmup, total, self._length), total], context.block_count - bool(warmup)
        every_block = settings.train.rows == "all" or not settings.split.validation
        if context.block_count > 1 and (model.rounds or (every_block and len(edges) <= blocks)):
            # Even steps, and shorter ones if that is what it takes to reach every block.
            steps = min(max(len(edges) - 1, blocks), total - warmup)
            edges = np.linspace(warmup, total, steps + 1).round().astype(int).tolist()
        refits = model.refit_leaves is not False and suits_leaf_refit(model, len(context.spec.target.classes))
        rules = BoostingRules(self._grower, {}, 1, refits, total)
        for start, stop in pairwise(sorted({0, *edges})):
            if not self.state.timed_out:
                self._step(rules, partial(boosting.replay, between(schedule, start, stop)))
        return warmup

    def search(self) -> int:
        """Validation rows say which trees to grow, and when to stop."""
        context, model, sizes = self._context, self._context.model, self._sizes
        rate = (sizes["medium"] | self._grower.parameters)["learning_rate"]
        interval = max(1, min(10, round(0.6 / rate)))
        rules = BoostingRules(self._grower, sizes, interval, bool(model.refit_leaves), model.max_rounds)
        # The more a round costs, and the less a trend has left for it, the more it must gain.
        tolerance = float(np.interp(np.log(context.recipe.outcome.rows), np.log([3e4, 3e5]), [1e-4, 2e-4]))
        tolerance *= _AFTER_A_TREND * math.sqrt(len(self._base.constant)) if self._base.trend else 1
        self.state = BoostingState(EarlyStopping(round(3 / rate), tolerance), next(iter(sizes)))
        if "small" in sizes:
            self._step(rules, boosting.warm_up)
        warmup = total_rounds(self.state.schedule)
        needed = context.block_count if context.spec.settings.train.rows == "all" else 1
        while not self.state.timed_out and total_rounds(self.state.schedule) < model.max_rounds:
            if (left := needed - len(self._segments)) <= 0 and self.state.stopping.stalled:
                break
            if left == 1:
                # The trees that are kept must reach this block.
                self.state = replace(self.state, stopping=replace(self.state.stopping, best_loss=math.inf))
            self._step(rules, partial(boosting.search, self._length, left <= 1))
        return warmup

    def best(self) -> tuple[Schedule, list[Segment]]:
        """Up to the round with the lowest validation loss, or else all."""
        rounds = self.state.stopping.best_step or total_rounds(self.state.schedule)
        starts = np.cumsum([0, *(it.rounds for it in self._segments)]).tolist()
        kept = [it.first(rounds - at) for it, at in zip(self._segments, starts, strict=False) if at < rounds]
        return between(self.state.schedule, 0, rounds), kept

    def _step(self, rules: BoostingRules, action: Callable[[BoostingStep], None]) -> None:
        """Runs `action` on the next block, unless a checkpoint holds its result."""
        context, growers, index = self._context, self._loader.growers, len(self._segments)
        if saved := context.checkpoints and context.checkpoints.read(index):
            segment, fields = Segment.from_checkpoint(saved)
            self.state = BoostingState(**fields | {"stopping": EarlyStopping(**fields["stopping"])})
        else:
            held = self._loader.hold(index, self._segments)
            run = partial(_run, action, rules, self.state, context.deadline - time.monotonic())
            segment, self.state = run_collective(growers, run, *held, growers.threads)
            if context.checkpoints:
                context.checkpoints.write(segment.to_checkpoint(asdict(self.state)), index)
        self._segments.append(segment)
        context.advance(segment.rounds)


def _run(action: Callable[[BoostingStep], None], *arguments: Any) -> tuple[Segment, BoostingState]:
    action(step := BoostingStep(*arguments))
    return step.finish()


def _tree_sizes(context: FitContext) -> dict[str, Any]:
    """The one to start with comes first."""
    if not isinstance(sizes := context.model.tree_sizes, dict):
        return {"medium": {}}
    large: dict[str, Any] = dict(sizes["large"])
    if "max_depth" in large:
        # A node's histogram takes 16 bytes a bin, on every worker and on the network.
        room = int(np.log2(_HISTOGRAM_BYTES / (16 * (sum(map(len, context.recipe.cuts)) + 1))))
        large["max_depth"] = min(large["max_depth"], max(room, sizes["medium"]["max_depth"]))
    return {"small": sizes["small"], "medium": sizes["medium"], "large": large}
