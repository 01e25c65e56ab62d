"""Choosing the size of the trees, and when to stop, by one measure: the validation loss gained for the work.

Work is counted, never timed, so every machine makes the same choices.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

_VISITS_IN_A_UNIT = 4e9
"""A unit of work is about a second on two cores."""
_PRICE = 0.001
"""The share of the loss, or of the gain over a constant if that is less, that a unit of work must gain."""
_USUAL_WORK = 16
"""By now the price has doubled, and it rises ever faster."""
_LEAST_STAKE = 0.02
_SLOWER = 0.5
_FIRST_TRIAL_ROUNDS = 16
_WORTH_A_CHANGE = 1.3
_NEIGHBOURS = {"small": ["medium"], "medium": ["large", "small"], "large": ["medium"]}


@dataclass(frozen=True)
class Trial:
    """What one stage came to."""

    rounds: int
    loss: float
    work: float


def crosses_work(rows: int, crosses: int) -> float:
    """Of choosing and learning them."""
    return (8e9 + 1_000 * rows * crosses) / _VISITS_IN_A_UNIT if crosses else 0


def round_work(rows: int, features: int, bins: int, outputs: int, leaves: float, sampled_rows: int) -> float:
    """A tree reads each row once for every level, and searches every bin for each leaf."""
    grown = sampled_rows or rows * outputs
    visits = grown * (10 + features) * math.log2(leaves) + 50 * leaves * bins * outputs
    # Samples must be binned, and their trees must then score every row.
    return (visits + (12 * grown * features + 40 * rows * outputs if sampled_rows else 0)) / _VISITS_IN_A_UNIT


def affordable_rounds(work: float, effort: float) -> float:
    return effort * _USUAL_WORK / work


class TreeSearch:
    """Now and then a stage of larger or smaller trees runs between two usual ones. Its trees are kept."""

    def __init__(
        self,
        sizes: Mapping[str, dict[str, Any]],
        grow: Callable[[dict[str, Any], bool], Trial | None],
        constant_loss: float | None,
        effort: float,
        spent: float,
    ) -> None:
        """`grow` adds a usual or a short stage, if there is room for one. `spent` is earlier work."""
        self._sizes, self._grow, self._constant_loss, self._effort = sizes, grow, constant_loss, effort
        self._trials: list[Trial] = []
        self._spent, self._rate, self._ended = spent, 1.0, False

    def run(self, size: str) -> None:
        before, due = self._stage(size), dict.fromkeys(self._sizes, _FIRST_TRIAL_ROUNDS)
        while not self._ended:
            other = min(_NEIGHBOURS[size], key=due.__getitem__)
            if due[other] > self._rounds or self._rate < 1 or self._sizes[other] == self._sizes[size]:
                before = self._stage(size)
                continue
            tried, after = self._stage(other, usual=False), self._stage(size)
            # Gains fall by a steady factor, so the usual size would have gained the geometric mean.
            if tried > _WORTH_A_CHANGE * math.sqrt(max(before, 0) * max(after, 0)) and self._rate == 1:
                size, other, after = other, size, self._stage(other)
            before, due[other] = after, 2 * self._rounds

    @property
    def _rounds(self) -> int:
        return sum(it.rounds for it in self._trials)

    def _stage(self, size: str, usual: bool = True) -> float:
        """Returns the gain for the work."""
        parameters = dict(self._sizes[size])
        if "learning_rate" in parameters:
            parameters["learning_rate"] *= self._rate
        if self._ended or (trial := self._grow(parameters, usual)) is None:
            self._ended = True
            return 0
        before, self._spent = self._trials[-1].loss if self._trials else math.inf, self._spent + trial.work
        self._trials.append(trial)
        if usual and not before - trial.loss > self._price(abs(trial.loss)) * trial.work:
            # Shorter steps may still find something, where long ones add as much noise as they take away.
            self._ended = self._rate < 1 or self._spent > self._effort * _USUAL_WORK
            self._rate = _SLOWER
        return (before - trial.loss) / trial.work

    def _price(self, loss: float) -> float:
        """What a unit of work must gain."""
        gain = 0.1 * loss if self._constant_loss is None else self._constant_loss - loss
        at_stake = min(loss, max(gain, _LEAST_STAKE * loss))
        return _PRICE * at_stake * (1 + (self._spent / self._effort / _USUAL_WORK) ** 4) / self._effort
