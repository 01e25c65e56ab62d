"""The first run of trees on a large table, which finds out what suits it.

Small trees fit less noise for what they find, so they go first. Deep ones then get a trial, and take over if
the table holds interactions that small ones cannot see. Otherwise small ones go on, and if the signal is
sharp their leaves are refitted while that pays. On a smooth signal a refit wipes out the faint traces by
which later trees find interactions, and the loss stalls higher.
"""

import json
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import xgboost

from tallwide.learners.stopping import Stopping
from tallwide.learners.trees.leaves import Leaves
from tallwide.learners.trees.matrix import Block, using_threads
from tallwide.learners.trees.predictor import joined_json, load_booster, trees_of
from tallwide.learners.trees.segments import Grown, Growth, evaluate, grow, margins_of
from tallwide.summaries import merge_all

_FIRST_LOOKS, _TRIAL_LOOKS, _LOOKS_PER_REFIT = 6, 2, 12
_MOST_REFITS = 6
_TRIAL_FROM = 10
"""Small trees must still gain this many tolerances, or a trial would compare noise."""
_DEEP_FROM = 1.7
"""Deep trees always gain more at first. They must gain this many times what small ones just did."""
_DEEP_COST = 5
"""Deep trees cost more to grow, send and score, so they must gain this many times more to go on."""
_REFIT_FROM = 0.08
"""The share of the latest trees' gain that a refit must add."""


def open_boosting(growth: Growth, sharp: bool, block: Block, validation: Block, threads: int) -> Grown:
    run = _Opening(growth, sharp, block, validation, threads)
    run.grow(_FIRST_LOOKS)
    gain = run.grow(_TRIAL_LOOKS)
    if run.goes_on and gain > _TRIAL_FROM * run.stopping.tolerance * abs(run.stopping.best_loss):
        undo = run.undoer()
        if run.grow(_TRIAL_LOOKS, "deep") < _DEEP_FROM * gain:
            undo()
            run.refit_while_it_pays()
        else:
            run.stopping = replace(run.stopping, tolerance=_DEEP_COST * run.stopping.tolerance)
    return run.finish()


class _Opening:
    def __init__(self, growth: Growth, sharp: bool, block: Block, validation: Block, threads: int) -> None:
        assert growth.stopping
        self.stopping: Stopping = growth.stopping
        self._growth, self._block, self._validation, self._threads = growth, block, validation, threads
        self._starts, self._deadline = (block.margins, validation.margins), time.monotonic() + growth.seconds
        self._runs: list[Grown] = []
        self._leaves, self._in_time = Leaves(), True
        free = not {"monotone_constraints", "max_delta_step", "reg_alpha"} & set(growth.parameters)
        self._can_refit = sharp and free and growth.link is not None and block.margins.shape[1] == 1

    @property
    def goes_on(self) -> bool:
        return self._in_time and self.stopping.shape == "small"

    @property
    def _rounds(self) -> int:
        return sum(it.rounds for it in self._runs)

    def grow(self, looks: int, shape: str = "small") -> float:
        """How much the validation loss fell."""
        if not self.goes_on:
            return 0.0
        before, rounds = self.stopping.best_loss, looks * self.stopping.stride
        growth = replace(
            self._growth,
            first_round=self._rounds,
            rounds=rounds,
            stopping=replace(self.stopping, shape=shape),
            seconds=self._deadline - time.monotonic(),
        )
        watch = [self._leaves.watch] if shape == "small" and self._can_refit else []
        self._runs.append(latest := grow(growth, self._block, self._validation, self._threads, *watch))
        assert latest.stopping
        self.stopping, self._in_time = latest.stopping, latest.rounds == rounds
        return before - self.stopping.best_loss

    def undoer(self) -> Callable[[], None]:
        saved = (self.stopping, list(self._runs), self._block.margins, self._validation.margins)

        def undo() -> None:
            self.stopping, self._runs, self._block.margins, self._validation.margins = saved

        return undo

    def refit_while_it_pays(self) -> None:
        for _ in range(_MOST_REFITS if self._can_refit else 0):
            gain = self.grow(_LOOKS_PER_REFIT)
            if not self.goes_on:
                return
            undo, before = self.undoer(), self.stopping.best_loss
            self._refit()
            if before - self.stopping.best_loss <= _REFIT_FROM * gain:
                undo()
                return
            self.stopping = replace(self.stopping, refitted_rounds=self._rounds)

    def _refit(self) -> None:
        assert self._growth.link
        model = joined_json([it.segment for it in self._runs])
        self._leaves.refit(trees_of(model), self._block, self._growth.link)
        self._runs = [self._as_one(model)]
        booster = self._rescore(self._validation, self._starts[1])
        booster.set_param(self._growth.metric)
        self.stopping = self.stopping.after(self._rounds, evaluate(self._growth, booster, self._validation))

    def _as_one(self, model: dict[str, Any]) -> Grown:
        segment = bytes(load_booster(json.dumps(model).encode()).save_raw())
        return Grown(segment, self._rounds, self.stopping, merge_all(it.gains for it in self._runs))

    def _rescore(self, rows: Block, start: np.ndarray) -> xgboost.Booster:
        rows.matrix.set_base_margin(start)
        with using_threads(self._threads):
            rows.margins = margins_of(booster := load_booster(self._runs[0].segment, self._threads), rows)
        return booster

    def finish(self) -> Grown:
        self._runs = [self._as_one(joined_json([it.segment for it in self._runs]))]
        if self.stopping.refitted_rounds:
            # To the last bit as a resumed job would find them.
            self._rescore(self._block, self._starts[0])
        return self._runs[0]
