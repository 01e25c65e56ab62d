"""Early stopping, for every learner: of boosting rounds, of passes, and of a path of options."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import TypeVar

T = TypeVar("T")


@dataclass(frozen=True)
class EarlyStopping:
    patience: int
    tolerance: float = 0.0
    """Gains smaller than this share of the loss do not renew the patience."""
    step: int = 0
    loss: float = math.inf
    best_step: int = 0
    best_loss: float = math.inf
    renewed_step: int = 0
    renewed_loss: float = math.inf

    @property
    def stalled(self) -> bool:
        return self.step - self.renewed_step >= self.patience

    def after(self, step: int, loss: float) -> "EarlyStopping":
        # Eight digits, so that the order of a sum cannot decide.
        state = replace(self, step=step, loss=(loss := float(f"{loss:.8g}")))
        if loss < self.best_loss:
            state = replace(state, best_step=step, best_loss=loss)
        if loss + self.tolerance * abs(loss) < self.renewed_loss:
            state = replace(state, renewed_step=step, renewed_loss=loss)
        return state


def best_of(path: Iterable[tuple[float, T]], tolerance: float = 0.0) -> T:
    """Of ever more flexible models and their validation losses. It gives up after two that do not improve."""
    stopping = EarlyStopping(2, tolerance)
    for step, (loss, model) in enumerate(path, 1):
        stopping = stopping.after(step, loss)
        if step in (1, stopping.best_step):
            best = model
        if stopping.stalled:
            break
    return best
