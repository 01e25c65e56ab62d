"""One step of boosting, on the block of rows that a worker holds."""

import math
import time
from dataclasses import dataclass

import numpy as np
import xgboost

from tallwide.errors import InputError
from tallwide.learners.stopping import EarlyStopping
from tallwide.learners.trees.matrix import Block
from tallwide.learners.trees.parameters import higher_is_better
from tallwide.learners.trees.sampling import grow_on_samples
from tallwide.learners.trees.segments import Grower, Segment
from tallwide.learners.trees.validation import ValidationLoss


@dataclass(frozen=True)
class BoostingState:
    """What a step reports."""

    stopping: EarlyStopping
    timed_out: bool = False
    sampled_rows: int = 0
    """With gradient sampling, the rows that all of a round's trees grew on."""


@dataclass(frozen=True)
class BoostingStep:
    grower: Grower
    rounds: range
    stopping: EarlyStopping
    evaluation_interval: int
    may_stop: bool
    seconds: float
    own_loss: ValidationLoss | None

    def __call__(self, block: Block, validation: Block | None, threads: int) -> tuple[Segment, BoostingState]:
        stopping, timed_out, deadline = self.stopping, False, time.monotonic() + self.seconds

        def stops(booster: xgboost.Booster, so_far: int) -> bool:
            nonlocal stopping, timed_out
            timed_out = deadline < math.inf and _any_worker(time.monotonic() > deadline)
            if validation is None or (so_far % self.evaluation_interval and so_far < self.rounds.stop):
                return timed_out
            stopping = stopping.after(so_far, self._loss(booster, validation, bool(stopping.best_step)))
            return timed_out or (self.may_stop and stopping.stalled)

        if block.matrix is None:
            segment, sampled = grow_on_samples(self.grower, self.rounds, block, validation, threads, stops)
        else:
            segment, sampled = self.grower.grow(self.rounds, block, validation, threads, stops), 0
        return segment, BoostingState(stopping, timed_out, sampled)

    def _loss(self, booster: xgboost.Booster, validation: Block, has_best: bool) -> float:
        if self.own_loss:
            return self.own_loss.of(booster, validation)
        metric, value = self.grower.evaluate(booster, validation)
        # An area is undefined on a small fold of one class, which need not end the job.
        if not (math.isfinite(value) or higher_is_better(metric) or has_best):
            raise InputError(
                f"XGBoost's {metric} is {value} on this target, so it cannot say when to stop. "
                "Choose another model.params.eval_metric."
            )
        return -value if higher_is_better(metric) else value


def _any_worker(condition: bool) -> bool:
    """Workers must all stop at the same round."""
    return bool(xgboost.collective.allreduce(np.array([condition], np.int32), xgboost.collective.Op.MAX)[0])
