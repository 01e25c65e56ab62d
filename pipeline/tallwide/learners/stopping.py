"""What the validation loss decides while trees grow: their shape, and when to stop."""

import math
from dataclasses import dataclass, replace

from tallwide.errors import InputError
from tallwide.learners.trees.parameters import higher_is_better


@dataclass(frozen=True)
class Stopping:
    stride: int
    """Rounds between looks. Each look costs as much as scoring several trees."""
    patience: int
    tolerance: float
    """Gains smaller than this share of the loss do not renew the patience."""
    earliest: int = 0
    shape: str | None = None
    """Of the next trees, if it is ours to choose. `full` ones follow when `small` ones stall."""
    small_rounds: int = 0
    refitted_rounds: int = 0
    best_round: int = 0
    best_loss: float = float("inf")
    mark_round: int = 0
    mark_loss: float = float("inf")
    done: bool = False

    def after(self, rounds: int, report: str) -> "Stopping":
        """`report` is XGBoost's line, such as `[0]\\teval-rmse:1.02`."""
        metric, _, value = report.rpartition("eval-")[2].rpartition(":")
        # Nine digits, so that the order of a sum cannot decide.
        loss = float(f"{float(value):.9g}") * (-1 if higher_is_better(metric) else 1)
        # An area is undefined on a small fold of one class, which need not end the job.
        if not (math.isfinite(loss) or higher_is_better(metric)) and self.best_round == 0:
            raise InputError(
                f"XGBoost's {metric} is {value} on this target, so it cannot say when to stop. "
                "Choose another model.params.eval_metric."
            )
        state = replace(self, small_rounds=rounds) if self.shape == "small" else self
        if loss < state.best_loss or state.best_round < state.earliest:
            state = replace(state, best_round=rounds, best_loss=loss)
        if loss + state.tolerance * abs(loss) < state.mark_loss:
            state = replace(state, mark_round=rounds, mark_loss=loss)
        if state.shape == "small" and rounds - state.mark_round >= state.patience:
            return replace(
                state, shape="full", mark_round=rounds - state.patience // 2, mark_loss=state.best_loss
            )
        return replace(state, done=rounds - state.mark_round >= state.patience and rounds >= state.earliest)
