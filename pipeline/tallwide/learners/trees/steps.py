"""Boosting in steps, from the client. Each grows a segment on the next block, so memory follows the block."""

import math
import time
from dataclasses import asdict, replace
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from tallwide.learners.base import FitContext
from tallwide.learners.stopping import EarlyStopping
from tallwide.learners.trees import sampling
from tallwide.learners.trees.blocks import BlockLoader
from tallwide.learners.trees.boosting import BoostingState, BoostingStep
from tallwide.learners.trees.collective import run_collective
from tallwide.learners.trees.matrix import BlockForm
from tallwide.learners.trees.objective import Objective
from tallwide.learners.trees.predictor import BaseMargin
from tallwide.learners.trees.schedule import Schedule, between, expanded, parameters_of, total_rounds
from tallwide.learners.trees.search import Budget, TreeSearch, Trial, round_work
from tallwide.learners.trees.segments import Grower, Segment
from tallwide.sizes import ROUNDS_PER_BLOCK, gathered_rows

_ROUNDS_WITHOUT_VALIDATION = 100
_ROUNDS_PER_CHECKPOINT = 50
_AFTER_A_TREND = 4
_SEARCH_INTERVAL, _MOST_STAGE_WORK = 4, 2.5


class BoostingSteps:
    """`replay` follows a schedule, and `search` lets validation rows write one that gives the same trees."""

    def __init__(self, context: FitContext, objective: Objective, base: BaseMargin) -> None:
        self._context, self._base, self._objective = context, base, objective
        link = objective.link if objective.own_gradients else None
        self._grower, self._sampled = (
            Grower(objective.parameters, link, context.seed),
            bool(context.model.gradient_sampling),
        )
        merges = bool(link) and objective.parameters.get("subsample", 1) == 1
        self._loader = BlockLoader(context, objective.link, base, BlockForm(merges, self._sampled))
        small = context.recipe.outcome.rows <= gathered_rows(len(context.encoder.columns))
        length = ROUNDS_PER_BLOCK if context.block_count > 1 else 2**31 if small else _ROUNDS_PER_CHECKPOINT
        self._length = sampling.MOST_ROUNDS if self._sampled else length
        self._sizes: Any = context.model.tree_sizes if isinstance(context.model.tree_sizes, dict) else {}
        self._blocks_needed = context.block_count if context.spec.settings.train.rows == "all" else 1
        self._segments: list[Segment] = []
        self._schedule: Schedule = []
        self.state = BoostingState(EarlyStopping(0))

    def replay(self) -> None:
        context, model, settings = self._context, self._context.model, self._context.spec.settings
        usual = {"rounds": _ROUNDS_WITHOUT_VALIDATION, **self._sizes.get("medium", {})}
        schedule = expanded(model.schedule or [usual], model.rounds)
        stages = [0, *accumulate(it["rounds"] for it in schedule)]
        edges = [it for start, stop in pairwise(stages) for it in range(start, stop, self._length)]
        every_block = settings.train.rows == "all" or not settings.split.validation
        if context.block_count > 1 and (model.rounds or (every_block and len(edges) < context.block_count)):
            # Even steps, and shorter ones if that is what it takes to reach every block.
            steps = min(max(len(edges), context.block_count), stages[-1])
            edges = np.linspace(0, stages[-1], steps + 1).round().astype(int).tolist()
        for start, stop in pairwise(sorted({*edges, *stages})):
            if not self.state.timed_out:
                self._step(stop - start, parameters_of(between(schedule, start, stop)[0]))

    def search(self) -> None:
        if self._sizes:
            rows, crosses = self._context.recipe.outcome.rows, len(self._context.recipe.crosses)
            budget = Budget.of(rows, crosses, self._context.model.effort)
            # What large trees learn wrongly stays, so small ones go first. But they misjudge crosses' worth.
            size = "medium" if crosses and not self._base.trend else "small"
            TreeSearch(self._sizes, self._try_stage, self._objective.constant_loss, budget).run(size)
        else:
            self._stop_early()
        while len(self._segments) < self._blocks_needed and self._has_room():
            self._step(self._length, parameters_of(self._schedule[-1]), self._length)

    def best(self) -> tuple[Schedule, list[Segment]]:
        """Up to the round with the lowest validation loss, or else all."""
        rounds = self.state.stopping.best_step or total_rounds(self._schedule)
        starts = np.cumsum([0, *(it.rounds for it in self._segments)]).tolist()
        kept = [it.first(rounds - at) for it, at in zip(self._segments, starts, strict=False) if at < rounds]
        schedule = between(self._schedule, 0, rounds)
        return schedule if any(map(parameters_of, schedule)) else [{"rounds": rounds}], kept

    def _has_room(self) -> bool:
        return not self.state.timed_out and total_rounds(self._schedule) < self._context.model.max_rounds

    def _stop_early(self) -> None:
        """With trees of one size."""
        rate, rows = self._grower.parameters["learning_rate"], self._context.recipe.outcome.rows
        # The more a round costs, and the less a trend has left for it, the more it must gain.
        tolerance = float(np.interp(np.log(rows), np.log([3e4, 3e5]), [1e-4, 2e-4]))
        tolerance *= _AFTER_A_TREND * math.sqrt(len(self._base.constant)) if self._base.trend else 1
        self.state = BoostingState(EarlyStopping(round(3 / rate), tolerance / self._context.model.effort))
        while self._has_room() and not self.state.stopping.stalled:
            self._step(self._length, {}, max(1, min(10, round(0.6 / rate))), self._blocks_needed == 1)

    def _try_stage(self, parameters: dict[str, Any], usual: bool) -> Trial | None:
        if not self._has_room():
            return None
        self._step(self._stage_rounds(parameters, usual), parameters, _SEARCH_INTERVAL)
        rounds = self._segments[-1].rounds
        return Trial(rounds, self.state.stopping.loss, rounds * self._round_work(parameters))

    def _stage_rounds(self, parameters: dict[str, Any], usual: bool) -> int:
        """Stages lengthen as gains shrink, so that each still shows above the noise."""
        if self._context.block_count > 1 and not self._sampled:
            return self._length
        done, least = total_rounds(self._schedule), 4 if self._sampled else 8
        rounds = max(
            least, min(done / (3 if self._sampled else 5), _MOST_STAGE_WORK / self._round_work(parameters))
        )
        # A low rate that the job sets needs longer.
        rounds *= max(1, 0.1 / self._grower.parameters.get("learning_rate", 1))
        return min(max(4, int(rounds if usual else rounds / 2)), self._length)

    def _round_work(self, parameters: dict[str, Any]) -> float:
        recipe, given = self._context.recipe, parameters | self._grower.parameters
        leaves = max(2, min(given.get("max_leaves") or math.inf, 2 ** (given.get("max_depth") or 10)))
        shape = len(recipe.cuts), sum(map(len, recipe.cuts)), len(self._base.constant)
        return round_work(
            recipe.outcome.rows // self._context.block_count, *shape, leaves, self.state.sampled_rows
        )

    def _step(
        self, rounds: int, parameters: dict[str, Any], interval: int = 0, may_stop: bool = False
    ) -> None:
        """Grows a segment on the next block, unless a checkpoint holds it. A search has an `interval`."""
        context, growers, index = self._context, self._loader.growers, len(self._segments)
        if index + 1 == self._blocks_needed:
            # The trees that are kept must reach this block.
            self.state = replace(self.state, stopping=replace(self.state.stopping, best_loss=math.inf))
        if saved := context.checkpoints and context.checkpoints.read(index):
            segment, fields = Segment.from_checkpoint(saved)
            self.state = BoostingState(**fields | {"stopping": EarlyStopping(**fields["stopping"])})
        else:
            held, start = self._loader.hold(index, self._segments), total_rounds(self._schedule)
            span = range(start, min(start + rounds, context.model.max_rounds if interval else 2**62))
            grower = replace(self._grower, parameters=parameters | self._grower.parameters)
            seconds, own_loss = context.deadline - time.monotonic(), self._objective.own_loss
            step = BoostingStep(grower, span, self.state.stopping, interval, may_stop, seconds, own_loss)
            segment, self.state = run_collective(growers, step, *held, growers.threads)
            if context.checkpoints:
                context.checkpoints.write(segment.to_checkpoint(asdict(self.state)), index)
        self._segments.append(segment)
        self._schedule.append({"rounds": segment.rounds, **parameters})
        context.advance(segment.rounds)
