"""From the size study's points to its forecast and verdict."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tallwide.experiments.trial import TrialResult
from tallwide.metrics.estimate import Estimate
from tallwide.planning.curves import LEAST_SIZES, Curve, back_test, growth_exponent
from tallwide.settings.schema import StudySettings
from tallwide.summaries import merge_all

# From this gain for each doubling, the error is mostly for want of rows, which no predictor supplies.
_STARVED_OF_ROWS = 0.05
_NO_SIGNAL = (
    "Neither is likely to help: no model beat a constant prediction, so these predictors show no signal."
)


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


def best_few(predictors: int) -> int:
    return max(predictors // 4, min(3, predictors // 2))


def conclude(
    points: Sequence[Point], study: StudySettings, threads_for: Callable[[int], int]
) -> dict[str, Any]:
    lines: dict[str, list[Point]] = {}
    for point in points:
        if point.axis == "rows":
            lines.setdefault(point.model, []).append(point)
    curves = {
        model: Curve.fit(*_sizes_and_losses(line))
        for model, line in lines.items()
        if len(line) >= LEAST_SIZES
    }
    # The answer is for the model that one would use: the best at the largest size.
    best = min(lines, key=lambda model: (-lines[model][-1].rows, lines[model][-1].loss.value))
    line, curve, last = lines[best], curves.get(best), lines[best][-1]
    wanted = study.forecast_rows or [last.rows * factor for factor in (2, 4, 8)]
    subsets = [point for point in points if point.model == best and point.axis != "rows"]
    full = max((it for it in subsets if it.axis == "all"), key=lambda it: it.rows, default=None)
    subsets = [point for point in subsets if full and point.rows == full.rows]
    random = [point for point in subsets if point.axis == "random"]

    doubling = {"rows": _doubling_rows(line, curve), "predictors": _doubling_predictors(full, subsets)}
    scores = last.results[0].scores[0]
    has_signal = scores.loss_less(scores.of_constant()).high < 0
    verdict = _verdict(doubling, study.tolerance) if has_signal else "neither"
    enough = curve.enough_rows(study.tolerance, line[0].rows) if curve else Estimate(*[math.inf] * 3)
    return {
        "best_model": best,
        "constant_loss": scores.constant_loss,
        "forecast": [
            _forecast(lines[model], curves[model], rows, threads_for(rows))
            for model in curves
            for rows in wanted
        ],
        "back_test": [
            {"model": model, **test}
            for model in lines
            if (test := back_test(*_sizes_and_losses(lines[model])))
        ],
        "tolerance": study.tolerance,
        "enough_rows": {
            name: round(rows) if math.isfinite(rows) else None for name, rows in enough._asdict().items()
        },
        "doubling": doubling,
        "all_predictors": full and full.entry(),
        "time_exponents": {
            "rows": _time_exponent(line),
            "predictors": growth_exponent(
                *zip(*((it.predictors, it.thread_seconds) for it in [*random, full]), strict=True)
            )
            if full
            else None,
        },
        "groups": [
            {"model": best, "group": point.group, "rows": point.rows, **_as_gain(full.gain_over(point))}
            for point in subsets
            if full and point.group is not None
        ],
        "verdict": verdict,
        "answer": _sentence(verdict, doubling, last) if has_signal else _NO_SIGNAL,
    }


def _verdict(doubling: dict[str, Any], tolerance: float) -> str:
    rows, predictors = doubling["rows"], doubling["predictors"]
    by_rows = rows["next_gain"] if rows and rows["low"] > 0 else 0
    by_predictors = predictors["gain"] if predictors and predictors["low"] > 0 else 0
    # Where the best few do as well as all, the others bought nothing, and more like them will not either.
    if predictors and predictors["gain_beyond_best_few"] is not None:
        by_predictors = min(by_predictors, predictors["gain_beyond_best_few"])
    if max(by_rows, by_predictors) < tolerance:
        return "neither"
    return "rows" if by_rows >= min(by_predictors, _STARVED_OF_ROWS) else "predictors"


def _sentence(verdict: str, doubling: dict[str, Any], last: Point) -> str:
    rows, predictors = doubling["rows"], doubling["predictors"]
    by_rows = (
        f"doubling the {last.rows:,} rows would remove about {max(rows['next_gain'], 0):.1%} of the loss"
        if rows
        else "one size cannot say what more rows would do"
    )
    if not predictors:
        opening = "More rows would help" if verdict == "rows" else "More rows would help little"
        return f"{opening if rows else 'No verdict'}: {by_rows}; predictors were not studied."
    by_predictors = (
        f"going from {predictors['from']} to {predictors['to']} predictors removed "
        f"{max(predictors['gain'], 0):.1%}"
    )
    if verdict == "predictors":
        return (
            f"New predictors would help more than more rows: {by_predictors} of the loss, "
            f"while {by_rows.removesuffix(' of the loss')}."
        )
    beyond = predictors["gain_beyond_best_few"]
    if beyond is not None and beyond < predictors["gain"]:
        by_predictors = (
            f"all {predictors['to']} predictors remove only {max(beyond, 0):.1%} more than the best "
            f"{predictors['best_few']}"
        )
    if verdict == "neither":
        return (
            f"Neither more rows nor more predictors like these would help much: {by_rows}, "
            f"and {by_predictors}."
        )
    if rows["next_gain"] >= _STARVED_OF_ROWS:
        return (
            "More rows would help most: the model is still learning fast from the predictors it has, "
            f"and {by_rows}."
        )
    return f"More rows would help most: {by_rows}, while {by_predictors}."


def _doubling_rows(line: list[Point], curve: Curve | None) -> dict[str, Any] | None:
    if len(line) < 2:
        return None
    last = line[-1]
    earlier = min(line[:-1], key=lambda it: abs(math.log(2 * it.rows / last.rows)))
    entry = _per_doubling(last, earlier, last.rows / earlier.rows)
    if curve is None:
        return entry | {"from": earlier.rows, "to": last.rows, "next_gain": entry["gain"]}
    # One step of the curve is noisy, so the figures for rows are read from the fitted curve.
    fitted = _as_gain(curve.gain(last.rows / 2, last.rows)) | {
        "next_gain": curve.gain(last.rows, 2 * last.rows).value
    }
    return entry | {"from": last.rows // 2, "to": last.rows} | fitted


def _doubling_predictors(full: Point | None, subsets: list[Point]) -> dict[str, Any] | None:
    by_axis = {axis: [it for it in subsets if it.axis == axis] for axis in ("random", "importance")}
    if full is None or not (narrower := by_axis["random"] or by_axis["importance"]):
        return None
    half = narrower[-1]
    few = [it for it in by_axis["importance"] if it.predictors == best_few(full.predictors)]
    return _per_doubling(full, half, full.predictors / half.predictors) | {
        "from": half.predictors,
        "to": full.predictors,
        "at_rows": full.rows,
        "best_few": best_few(full.predictors),
        "gain_beyond_best_few": full.gain_over(few[0]).value if few else None,
    }


def _per_doubling(richer: Point, poorer: Point, factor: float) -> dict[str, Any]:
    power = 1 / math.log2(factor)
    gain = Estimate(*(1 - max(1 - bound, 0) ** power for bound in richer.gain_over(poorer)))
    return _as_gain(gain) | {"time_factor": (richer.thread_seconds / poorer.thread_seconds) ** power}


def _forecast(line: list[Point], curve: Curve, rows: int, threads: int) -> dict[str, Any]:
    loss = curve.forecast(rows)
    sizes, times = np.log([(it.rows, it.thread_seconds) for it in line]).T
    # Beyond the measured sizes fixed costs fade, so time grows at least nearly in step with the rows.
    beyond = max(math.log(rows) - sizes[-1], 0)
    seconds = (
        math.exp(
            np.interp(math.log(rows), sizes, times) + beyond * np.clip(_time_exponent(line) or 1, 0.9, 1.3)
        )
        / threads
    )
    doubt = 1.25 * math.exp(0.2 * beyond)
    return {
        "model": line[0].model,
        "rows": rows,
        "loss": loss.value,
        "low": min(loss.low, loss.value),
        "high": max(loss.high, loss.value),
        "seconds": seconds,
        "seconds_low": seconds / doubt,
        "seconds_high": seconds * doubt,
    }


def _time_exponent(line: list[Point]) -> float | None:
    return growth_exponent([it.rows for it in line], [it.thread_seconds for it in line])


def _sizes_and_losses(line: list[Point]) -> tuple[list[float], list[float]]:
    return [it.rows for it in line], [it.loss.value for it in line]


def _as_gain(gain: Estimate) -> dict[str, float]:
    return {"gain": gain.value, "low": gain.low, "high": gain.high}
