"""One step of boosting, on the block of rows that a worker holds.

`replay` follows a schedule. `search` and `warm_up` let validation rows write one. All three grow their trees
through `BoostingStep`, so a schedule that was written by a search gives the same trees again.
"""

import math
import time
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import xgboost

from tallwide.errors import InputError
from tallwide.learners.stopping import EarlyStopping
from tallwide.learners.trees.leaves import LeafRefit
from tallwide.learners.trees.matrix import Block, using_threads
from tallwide.learners.trees.parameters import higher_is_better
from tallwide.learners.trees.predictor import load_booster
from tallwide.learners.trees.schedule import Schedule, continued, parameters_of, total_rounds
from tallwide.learners.trees.segments import Grower, Segment, margins_of

# In evaluations of the validation loss.
_BEFORE_TRIAL, _TRIAL, _BETWEEN_REFITS = 8, 2, 12
_MOST_REFITS = 6
_TRIAL_FROM = 10
"""Small trees must still gain this many tolerances, or a trial would compare noise."""
_LARGE_FROM = 1.7
"""Large trees always gain more at first. They must gain this many times what small ones just did."""
_LARGE_COST = 5
"""Large trees cost more to grow, send and score, so they must gain this many times more to go on."""
_REFIT_FROM = 0.08
"""The share of the latest trees' gain that a refit must add."""


@dataclass(frozen=True)
class BoostingState:
    """What one step hands to the next."""

    stopping: EarlyStopping
    size: str
    """Of the next trees: `small`, `medium` or `large`."""
    schedule: Schedule = field(default_factory=list)
    timed_out: bool = False


@dataclass(frozen=True)
class BoostingRules:
    """What stays the same from step to step."""

    grower: Grower
    sizes: dict[str, dict[str, Any]]
    evaluation_interval: int
    refit_leaves: bool
    max_rounds: int


class BoostingStep:
    def __init__(
        self,
        rules: BoostingRules,
        state: BoostingState,
        seconds: float,
        block: Block,
        validation: Block | None,
        threads: int,
    ) -> None:
        self.rules, self.stopping, self.size, self.timed_out = rules, state.stopping, state.size, False
        self._earlier, self._deadline = state.schedule, time.monotonic() + seconds
        self._block, self._validation, self._threads = block, validation, threads
        self._held = [block] if validation is None else [block, validation]
        self._base_margins = [it.margins for it in self._held]
        self._stages: Schedule = []
        self._segments: list[Segment] = []
        self._leaves = LeafRefit()

    @property
    def rounds(self) -> int:
        return total_rounds(self._earlier + self._stages)

    def grow(self, rounds: int, parameters: dict[str, Any], may_stop: bool = True) -> list[float]:
        """Adds a stage. Returns the best validation loss before it, and after each evaluation."""
        grower, losses = self.rules.grower, [self.stopping.best_loss]

        def stops(booster: xgboost.Booster, so_far: int) -> bool:
            self.timed_out = self._deadline < math.inf and _any_worker(time.monotonic() > self._deadline)
            if self._validation is None or so_far % self.rules.evaluation_interval:
                return self.timed_out
            self._evaluate(booster, so_far)
            losses.append(self.stopping.best_loss)
            return self.timed_out or (may_stop and self.stopping.stalled)

        span = range(self.rounds, min(self.rounds + rounds, self.rules.max_rounds))
        if span and not self.timed_out:
            staged = replace(grower, parameters=parameters | grower.parameters)
            segment = staged.grow(span, self._block, self._validation, self._threads, stops)
            self._segments.append(segment)
            self._stages.append({"rounds": segment.rounds, **parameters})
        return losses

    def refit_leaves(self) -> None:
        """Of all this step's trees."""
        assert self.rules.grower.link
        with using_threads(self._threads):
            refitted = self._leaves.refit(self._segments, self._block, self.rules.grower.link, self._threads)
            booster = load_booster(refitted.trees, self._threads)
            for rows, margins in zip(self._held, self._base_margins, strict=True):
                rows.matrix.set_base_margin(margins)
                rows.margins = margins_of(booster, rows)
        self._segments, self._stages[-1] = [refitted], self._stages[-1] | {"refit_leaves": True}
        if self._validation:
            if metric := self.rules.grower.parameters.get("eval_metric"):
                booster.set_param("eval_metric", metric)
            self._evaluate(booster, self.rounds)

    def snapshot(self) -> tuple[Any, ...]:
        return self.stopping, self._stages[:], self._segments[:], [it.margins for it in self._held]

    def restore(self, snapshot: tuple[Any, ...]) -> None:
        self.stopping, self._stages, self._segments, margins = snapshot
        for rows, saved in zip(self._held, margins, strict=True):
            rows.margins = saved

    def finish(self) -> tuple[Segment, BoostingState]:
        if self.size == "small" and self.stopping.stalled:
            self.move_to_medium()
        state = BoostingState(
            self.stopping, self.size, continued(self._earlier, self._stages), self.timed_out
        )
        return Segment.joined(self._segments), state

    def move_to_medium(self) -> None:
        """When small trees stall, medium ones get half the patience to do better."""
        stopping, self.size = self.stopping, "medium"
        renewed = stopping.step - stopping.patience // 2
        self.stopping = replace(stopping, renewed_step=renewed, renewed_loss=stopping.best_loss)

    def _evaluate(self, booster: xgboost.Booster, rounds: int) -> None:
        assert self._validation
        metric, value = self.rules.grower.evaluate(booster, self._validation)
        # An area is undefined on a small fold of one class, which need not end the job.
        if not (math.isfinite(value) or higher_is_better(metric) or self.stopping.best_step):
            raise InputError(
                f"XGBoost's {metric} is {value} on this target, so it cannot say when to stop. "
                "Choose another model.params.eval_metric."
            )
        self.stopping = self.stopping.after(rounds, -value if higher_is_better(metric) else value)


def replay(schedule: Schedule, step: BoostingStep) -> None:
    for stage in schedule:
        step.grow(stage["rounds"], parameters_of(stage))
        if stage.get("refit_leaves") and step.rules.refit_leaves and not step.timed_out:
            step.refit_leaves()


def search(rounds: int, may_stop: bool, step: BoostingStep) -> None:
    stop = step.rounds + rounds
    if step.size == "small":
        step.grow(rounds, step.rules.sizes["small"])
        if not step.stopping.stalled:
            return
        step.move_to_medium()
    step.grow(stop - step.rounds, step.rules.sizes[step.size], may_stop)


def warm_up(step: BoostingStep) -> None:
    """Small trees fit less noise for what they find, so they go first. Large ones then get a trial, and take
    over if the table holds interactions that small ones cannot see."""
    sizes, interval = step.rules.sizes, step.rules.evaluation_interval
    losses = step.grow(_BEFORE_TRIAL * interval, sizes["small"])
    gain = losses[-1 - _TRIAL] - losses[-1] if len(losses) > _BEFORE_TRIAL else 0
    if step.stopping.stalled or not gain > _TRIAL_FROM * step.stopping.tolerance * abs(losses[-1]):
        return
    before = step.snapshot()
    if losses[-1] - step.grow(_TRIAL * interval, sizes["large"])[-1] >= _LARGE_FROM * gain:
        step.size = "large"
        step.stopping = replace(step.stopping, tolerance=_LARGE_COST * step.stopping.tolerance)
        return
    step.restore(before)
    if step.rules.refit_leaves:
        _refit_while_it_pays(step)


def _refit_while_it_pays(step: BoostingStep) -> None:
    for _ in range(_MOST_REFITS):
        losses = step.grow(_BETWEEN_REFITS * step.rules.evaluation_interval, step.rules.sizes["small"])
        if step.stopping.stalled or len(losses) <= _BETWEEN_REFITS:
            return
        before = step.snapshot()
        step.refit_leaves()
        if losses[-1] - step.stopping.best_loss <= _REFIT_FROM * (losses[0] - losses[-1]):
            step.restore(before)
            return


def _any_worker(condition: bool) -> bool:
    """Workers must all stop at the same round."""
    return bool(xgboost.collective.allreduce(np.array([condition], np.int32), xgboost.collective.Op.MAX)[0])
