"""The size study's measurements: a point for each fit, and a learning curve for each learner."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from tallwide.experiments.trial import TrialResult
from tallwide.metrics.estimate import Estimate
from tallwide.planning.curves import LEAST_SIZES, Curve, back_test, growth_exponent
from tallwide.summaries import merge_all


@dataclass(frozen=True)
class Point:
    model: str
    axis: str
    rows: int
    predictors: int
    group: str | None
    loss: Estimate
    results: list[TrialResult]

    @property
    def seconds(self) -> float:
        return float(np.mean([found.seconds for found in self.results]))

    @property
    def thread_seconds(self) -> float:
        """Comparable between fits on one thread and fits across the cluster."""
        return float(np.mean([found.seconds * found.threads for found in self.results]))

    def entry(self) -> dict[str, Any]:
        rounds = [it.details["rounds"] for it in self.results if "rounds" in it.details]
        return {
            "model": self.model,
            "axis": self.axis,
            "rows": self.rows,
            "predictors": self.predictors,
            "group": self.group,
            "loss": self.loss.value,
            "low": self.loss.low,
            "high": self.loss.high,
            "seconds": self.seconds,
            "threads": self.results[0].threads,
            "repeats": len(self.results),
            "rounds": round(np.mean(rounds)) if rounds else None,
        }

    def gain_over(self, poorer: "Point") -> Estimate:
        """The share of the poorer fit's loss that this one removes, paired on the assessment rows."""
        ours, theirs = (merge_all(it.scores[0] for it in point.results) for point in (self, poorer))
        return Estimate(*(bound / (poorer.loss.value or math.inf) for bound in theirs.loss_less(ours)))


@dataclass(frozen=True)
class Line:
    """One learner with all the predictors, from the fewest rows to the most."""

    points: list[Point]

    @property
    def last(self) -> Point:
        return self.points[-1]

    @property
    def model(self) -> str:
        return self.last.model

    @property
    def _measured(self) -> tuple[list[float], list[float]]:
        return [it.rows for it in self.points], [it.loss.value for it in self.points]

    @cached_property
    def curve(self) -> Curve | None:
        return Curve.fit(*self._measured) if len(self.points) >= LEAST_SIZES else None

    def loss_at(self, rows: int) -> Estimate:
        """Measured, or else forecast. Without a curve, more rows might bring any gain."""
        if rows == self.last.rows:
            return self.last.loss
        return self.curve.forecast(rows) if self.curve else self.last.loss._replace(low=0)

    def back_test(self) -> dict[str, Any] | None:
        return (test := back_test(*self._measured)) and {"model": self.model, **test}

    @property
    def time_exponent(self) -> float | None:
        return growth_exponent([it.rows for it in self.points], [it.thread_seconds for it in self.points])

    def forecast(self, rows: int, threads: int) -> dict[str, Any]:
        assert self.curve
        loss = self.curve.forecast(rows)
        sizes, times = np.log([(it.rows, it.thread_seconds) for it in self.points]).T
        # Beyond the measured sizes fixed costs fade, so time grows at least nearly in step with the rows.
        beyond, growth = max(math.log(rows) - sizes[-1], 0), np.clip(self.time_exponent or 1, 0.9, 1.3)
        seconds = math.exp(np.interp(math.log(rows), sizes, times) + beyond * growth) / threads
        doubt = 1.25 * math.exp(0.2 * beyond)
        return {
            "model": self.model,
            "rows": rows,
            "loss": loss.value,
            "low": min(loss.low, loss.value),
            "high": max(loss.high, loss.value),
            "seconds": seconds,
            "seconds_low": seconds / doubt,
            "seconds_high": seconds * doubt,
        }


def lines_of(points: Iterable[Point]) -> list[Line]:
    by_model: dict[str, list[Point]] = {}
    for point in points:
        if point.axis == "rows":
            by_model.setdefault(point.model, []).append(point)
    return list(map(Line, by_model.values()))


def leader(lines: Sequence[Line], rows: int) -> Line:
    """The learner that one would use with twice these rows, however far each one's fits got."""
    return min(lines, key=lambda it: it.loss_at(2 * rows).value)
