"""Choosing the size of the trees, and when to stop, by one measure: the validation loss gained for the work.

Work is counted, never timed, so every machine makes the same choices.
"""

import math
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

_VISITS_IN_A_UNIT = 4e9
"""A unit of work is about a second on two cores."""
_PRICE = float(os.environ.get("PRICE", 0.001))
"""The share of the loss, or of the gain over a constant if that is less, that a unit of work must gain."""
_USUAL_WORK = float(os.environ.get("USUAL", 16))
"""By now the price has doubled, and it rises ever faster."""
_LEAST_STAKE = 0.02
_SLOWER = 0.5
_WORK_POWER = float(os.environ.get("WP", 0.5))
"""Small trees learn at a higher rate, which flatters them at first and costs accuracy in the end."""
_NEIGHBOURS = {"small": ["medium"], "medium": ["large", "small"], "large": ["medium"]}


@dataclass(frozen=True)
class Trial:
    """What one stage came to."""

    rounds: int
    loss: float
    best_loss: float
    work: float


def round_work(rows: int, features: int, bins: int, outputs: int, leaves: int, sampled_rows: int) -> float:
    """A tree reads each row once for every level, and searches every bin for each leaf."""
    visits = (sampled_rows or rows * outputs) * (10 + features) * math.log2(
        leaves
    ) + 50 * leaves * bins * outputs
    # Trees that grew on samples must then score every row.
    return (visits + (40 * rows * outputs if sampled_rows else 0)) / _VISITS_IN_A_UNIT


class TreeSearch:
    """Now and then a stage of larger or smaller trees runs between two usual ones. Its trees are kept."""

    def __init__(
        self,
        sizes: Mapping[str, dict[str, Any]],
        grow: Callable[[dict[str, Any]], Trial | None],
        constant_loss: float | None,
        effort: float,
    ) -> None:
        """`grow` adds a stage, and returns `None` if there is no room for one."""
        self._sizes, self._grow, self._constant_loss, self._effort = sizes, grow, constant_loss, effort
        self._trials: list[Trial] = []
        self._slowed_at: int | None = None
        self._ended = False

    def run(self, size: str) -> None:
        self._stage(size)
        before, due = self._stage(size), dict.fromkeys(self._sizes, 0)
        while not self._ended:
            other = min(_NEIGHBOURS[size], key=due.__getitem__)
            if due[other] > len(self._trials) or self._slowed_at or self._sizes[other] == self._sizes[size]:
                before = self._stage(size)
                continue
            tried, after = self._stage(other), self._stage(size)
            # Gains fall by a steady factor, so the usual size would have gained the geometric mean.
            if tried > math.sqrt(max(before, 0) * max(after, 0)):
                size, other, after = other, size, self._stage(other)
            before, due[other] = after, 2 * len(self._trials)

    def _stage(self, size: str) -> float:
        """Returns the gain for the work."""
        parameters = dict(self._sizes[size])
        if self._slowed_at and "learning_rate" in parameters:
            parameters["learning_rate"] *= _SLOWER
        if self._ended or (trial := self._grow(parameters)) is None:
            self._ended = True
            return 0
        gain = self._trials[-1].loss - trial.loss if self._trials else 0
        self._trials.append(trial)
        if os.environ.get("TRACE"):
            print(
                size,
                parameters.get("learning_rate"),
                trial,
                f"{sum(it.work for it in self._trials):.1f}",
                file=open("/tmp/trace", "a"),
            )
        if self._gains_too_little(self._trials[-3:]) and len(self._trials) - (self._slowed_at or 1) >= 2:
            # Smaller steps may still find something where large ones only add noise.
            self._ended = bool(self._slowed_at) or self._is_dear()
            self._slowed_at = len(self._trials)
        return gain / trial.rounds / (trial.work / trial.rounds) ** _WORK_POWER

    def _gains_too_little(self, latest: list[Trial]) -> bool:
        loss, spent = abs(latest[-1].best_loss), sum(it.work for it in self._trials) / self._effort
        gain = 0.1 * loss if self._constant_loss is None else self._constant_loss - loss
        price = _PRICE * min(loss, max(gain, _LEAST_STAKE * loss)) * (1 + (spent / _USUAL_WORK) ** 4)
        cost = price * sum(it.work for it in latest[1:]) / self._effort
        return not latest[0].best_loss - latest[-1].best_loss > cost

    def _is_dear(self) -> bool:
        return sum(it.work for it in self._trials) > self._effort * _USUAL_WORK / 2
