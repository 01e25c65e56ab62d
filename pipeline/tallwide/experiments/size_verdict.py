"""From the size study's points to its forecast and verdict."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tallwide.experiments.size_lines import Line, Point, leader, lines_of
from tallwide.metrics.estimate import Estimate
from tallwide.planning.curves import growth_exponent
from tallwide.settings.schema import StudySettings

CANNOT_TELL = "cannot tell"
# From this gain for each doubling, the error is mostly for want of rows, which no predictor supplies.
_STARVED_OF_ROWS = 0.05
_FURTHEST = 8.01
"""Forecasts have been tested up to 8 times the measured rows."""


def conclude(
    points: Sequence[Point], study: StudySettings, rows: int, metric: str, threads_for: Callable[[int], int]
) -> dict[str, Any]:
    """`rows` is the size in question, which a time budget may have kept the fits from reaching."""
    lines = lines_of(points)
    best = leader(lines, rows)
    subsets = [it for it in points if it.model == best.model and it.axis != "rows"]
    wholes = {it.rows: it for it in subsets if it.axis == "all"}
    # Both doublings are taken at one size: the largest at which the predictors were halved.
    ranked = [it for it in subsets if it.axis == "importance" and it.rows in wholes]
    size = max((it.rows for it in ranked if 2 * it.predictors >= wholes[it.rows].predictors), default=None)
    full, fewer = wholes.get(size or max(wholes, default=0)), [it for it in ranked if it.rows == size]
    question = _Question(lines, best, rows, size or best.last.rows, study.tolerance, metric)
    doubling = {
        "rows": question.doubling_rows(),
        "predictors": _doubling_predictors(full, fewer) if full and fewer else None,
    }
    narrower = [*fewer, full] if full else []
    verdict, answer = question.answer(doubling, study.predictors not in ("all", "groups"))
    enough = best.curve.enough_rows(study.tolerance, best.points[0].rows) if best.curve else None
    ahead = study.forecast_rows or [max(it.last.rows for it in lines) * factor for factor in (2, 4, 8)]
    return {
        "best_model": best.model,
        "constant_loss": best.last.results[0].scores[0].constant_loss,
        "forecast": [it.forecast(size, threads_for(size)) for it in lines if it.curve for size in ahead],
        "back_test": list(filter(None, map(Line.back_test, lines))),
        "tolerance": study.tolerance,
        "enough_rows": {
            name: round(size) if math.isfinite(size) else None
            for name, size in (enough or Estimate(*[math.inf] * 3))._asdict().items()
        },
        "doubling": doubling,
        "all_predictors": full and full.entry(),
        "time_exponents": {
            "rows": best.time_exponent,
            "predictors": growth_exponent(
                [it.predictors for it in narrower], [it.thread_seconds for it in narrower]
            ),
        },
        "groups": [
            {"model": it.model, "group": it.group, "rows": it.rows, **_as_gain(full.gain_over(it))}
            for it in subsets
            if full and it.group is not None and it.rows == full.rows
        ],
        "verdict": verdict,
        "verdict_rows": rows,
        "answer": answer,
    }


@dataclass(frozen=True)
class _Question:
    lines: list[Line]
    best: Line
    rows: int
    measured: int
    """The size at which rows and predictors are set against each other."""
    tolerance: float
    metric: str

    def doubling_rows(self) -> dict[str, Any] | None:
        """The last doubling and the next. One step of a curve is noisy, so they are read from its fit."""
        *earlier, last = (it for it in self.best.points if it.rows <= self.measured)
        if not earlier:
            return None
        half = min(earlier, key=lambda it: abs(math.log(2 * it.rows / last.rows)))
        entry = _per_doubling(last, half, last.rows / half.rows) | {"from": half.rows, "to": last.rows}
        if not (curve := self.best.curve):
            return entry | {"next_gain": entry["gain"]}
        fitted = _as_gain(curve.gain(last.rows / 2, last.rows))
        return entry | fitted | {"from": last.rows // 2, "next_gain": self._next_gain(last.rows)}

    def _next_gain(self, rows: int) -> float:
        """Over whichever learner is best before the doubling."""
        assert self.best.curve
        losses = {it.model: it.loss_at(rows).value for it in self.lines}
        behind = losses[self.best.model] / least if (least := min(losses.values())) else 1
        return 1 - (1 - self.best.curve.gain(rows, 2 * rows).value) * behind

    def answer(self, doubling: dict[str, Any], wants_predictors: bool) -> tuple[str, str]:
        rows, predictors, model = doubling["rows"], doubling["predictors"], self.best.model
        scores = self.best.last.results[0].scores[0]
        findings = []
        if rows:
            findings.append(
                f"doubling the {rows['to']:,} rows would remove about {max(rows['next_gain'], 0):.1%} "
                f"of its {self.metric}"
            )
        if predictors:
            findings.append(
                f"going from the best {predictors['from']} predictors to all {predictors['to']} removed "
                f"{max(predictors['gain'], 0):.1%}"
            )
        found = f"For the {model} model, {', while '.join(findings)}." if findings else ""
        gains = [rows["next_gain"] if rows else 0, predictors["gain"] if predictors else 0]
        sure = [
            gain if it and it["low"] > 0 else 0 for gain, it in zip(gains, (rows, predictors), strict=True)
        ]
        verdict = self._verdict(*sure)
        if doubt := self._doubt(verdict, sure[1], doubling, wants_predictors):
            return CANNOT_TELL, f"Cannot tell: {doubt}. {found}".strip()
        if not scores.loss_less(scores.of_constant()).high < 0:
            return "neither", (
                f"Neither is likely to help: not even the {model} model beat a constant prediction, so these "
                "predictors show no signal."
            )
        if verdict != self._verdict(*gains):
            return CANNOT_TELL, f"Cannot tell: a gain that would decide it may be chance. {found}"
        if not predictors:
            opening = "More rows would help" if verdict == "rows" else "More rows would help little"
            return verdict, f"{opening}. {found} Predictors were not studied."
        openings = {
            "rows": "More rows would help most.",
            "predictors": "New predictors would help more than more rows.",
            "neither": "Neither more rows nor more predictors like these would help much.",
        }
        if verdict == "rows" and rows["next_gain"] < predictors["gain"]:
            found += " It is still learning fast from the predictors that it has."
        return verdict, f"{openings[verdict]} {found}"

    def _verdict(self, by_rows: float, by_predictors: float) -> str:
        if max(by_rows, by_predictors) < self.tolerance:
            return "neither"
        return "rows" if by_rows >= min(by_predictors, _STARVED_OF_ROWS) else "predictors"

    def _doubt(
        self, verdict: str, by_predictors: float, doubling: dict[str, Any], wants_predictors: bool
    ) -> str | None:
        """What the fits that were made leave open."""
        best, cure = self.best, "Run it again with more time (study.max_seconds)"
        if self.measured < self.rows and not (
            best.curve
            and self.rows <= _FURTHEST * self.measured
            and verdict == self._verdict(self._next_gain(self.rows), by_predictors)
        ):
            return f"what holds at {self.measured:,} rows may not hold at {self.rows:,}. {cure}"
        for line in self.lines:
            is_cut = line is not best and line.last.rows < self.rows
            if is_cut and line.loss_at(self.rows).low < best.loss_at(self.rows).value:
                return (
                    f"the {line.model} model's fits stopped at {line.last.rows:,} rows, and it may be "
                    f"the best at {self.rows:,}. {cure}"
                )
        if wants_predictors and not doubling["predictors"] and best.last.predictors > 1:
            return f"no time was left to fit fewer predictors. {cure}"
        return None if doubling["rows"] else "one size cannot say what more rows would do"


def _doubling_predictors(full: Point, fewer: list[Point]) -> dict[str, Any]:
    """People collect the best predictors first, so new ones are likely to resemble the weaker half.

    Where fewer than half do better than half, it is those that the rest must improve on.
    """
    few = min(fewer, key=lambda it: it.loss.value)
    return _per_doubling(full, few, 2) | {"from": few.predictors, "to": full.predictors, "at_rows": full.rows}


def _per_doubling(richer: Point, poorer: Point, factor: float) -> dict[str, Any]:
    power = 1 / math.log2(factor)
    gain = Estimate(*(1 - max(1 - bound, 0) ** power for bound in richer.gain_over(poorer)))
    return _as_gain(gain) | {"time_factor": (richer.thread_seconds / poorer.thread_seconds) ** power}


def _as_gain(gain: Estimate) -> dict[str, float]:
    return {"gain": gain.value, "low": gain.low, "high": gain.high}
