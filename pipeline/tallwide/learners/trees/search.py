"""Choosing the size of the trees, and when to stop, by one measure: the validation loss gained for the work.

Work is counted, never timed, so every machine makes the same choices.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from tallwide.sizes import MOST_BLOCK_ROWS

_VISITS_IN_A_UNIT = 4e9
"""A unit of work is about a second on two cores."""
_PRICE, _USUAL_WORK = 0.001, 16
_CROSSED_ROWS = 600_000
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


@dataclass(frozen=True)
class Budget:
    price: float
    """What a unit of work must gain, as a share of the loss, or of the gain so far if that is less."""
    usual_work: float
    """By then the price has doubled, and it rises ever faster."""
    spent: float = 0.0
    """Before the first tree."""

    @classmethod
    def of(cls, rows: int, crosses: int, effort: float) -> "Budget":
        # A table of many blocks has more to teach, and its user expects a longer wait.
        effort *= math.sqrt(max(rows / MOST_BLOCK_ROWS, 1))
        if not crosses:
            return cls(_PRICE / effort, _USUAL_WORK * effort)
        # Crosses bring their gain at once, and on a smaller table they have taken much of a fair wait.
        price = _PRICE * min(max(_CROSSED_ROWS / rows, 1), 3.5)
        return cls(price / effort, _USUAL_WORK * effort, 2 + 1_000 * rows * crosses / _VISITS_IN_A_UNIT)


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
        budget: Budget,
    ) -> None:
        """`grow` adds a usual or a short stage, if there is room for one."""
        self._sizes, self._grow, self._constant_loss, self._budget = sizes, grow, constant_loss, budget
        self._trials: list[Trial] = []
        self._spent, self._rate, self._ended = budget.spent, 1.0, False

    def run(self, size: str) -> None:
        due = dict.fromkeys(self._sizes, _FIRST_TRIAL_ROUNDS)
        self._stage(size)
        gain = self._stage(size)
        while not self._ended:
            other = min(_NEIGHBOURS[size], key=due.__getitem__)
            if not gain > self._price():
                if self._rate < 1 or self._spent > self._budget.usual_work:
                    return
                # Larger trees may see what these cannot. Or shorter steps may, where long ones add noise.
                larger = _NEIGHBOURS[size][0]
                may_grow = size == "small" or (size == "medium" and due[larger] == _FIRST_TRIAL_ROUNDS)
                if may_grow and self._stage(larger, usual=False) > self._price():
                    due[size], size = 2 * self._rounds, larger
                else:
                    self._rate = _SLOWER
            elif due[other] <= self._rounds and self._rate == 1 and self._sizes[other] != self._sizes[size]:
                before, tried, gain = gain, self._stage(other, usual=False), self._stage(size)
                # Gains fall by a steady factor, so the usual size would have gained the geometric mean.
                if not tried > max(_WORTH_A_CHANGE * math.sqrt(before * max(gain, 0)), self._price()):
                    due[other] = 2 * self._rounds
                    continue
                due[size], size = 2 * self._rounds, other
            gain = self._stage(size)

    @property
    def _rounds(self) -> int:
        return sum(it.rounds for it in self._trials)

    def _stage(self, size: str, usual: bool = True) -> float:
        """Returns the gain for each unit of work."""
        parameters = dict(self._sizes[size])
        if "learning_rate" in parameters:
            parameters["learning_rate"] *= self._rate
        if self._ended or (trial := self._grow(parameters, usual)) is None:
            self._ended = True
            return 0
        before, self._spent = self._trials[-1].loss if self._trials else math.inf, self._spent + trial.work
        self._trials.append(trial)
        return (before - trial.loss) / trial.work

    def _price(self) -> float:
        """What a unit of work must gain."""
        loss = abs(self._trials[-1].loss)
        gain = 0.1 * loss if self._constant_loss is None else self._constant_loss - loss
        at_stake = min(loss, max(gain, _LEAST_STAKE * loss))
        return self._budget.price * at_stake * (1 + (self._spent / self._budget.usual_work) ** 4)
