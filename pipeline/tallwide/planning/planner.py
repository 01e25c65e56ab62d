"""What the pilot fits decide: the start, the predictors to drop, and the rows to use."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from tallwide.data.batch import NOT_TEST
from tallwide.data.prepare import PreparedTable
from tallwide.fitting.single import FitSpec, all_side_by_side
from tallwide.learners.smooth.backfitting import MOST_CLASSES
from tallwide.learners.smooth.interactions import MOST_COLUMNS
from tallwide.learners.trees.parameters import suits_a_trend
from tallwide.planning.pilots import Flight, flight, pilot_order
from tallwide.planning.rows import STEP, enough_rows
from tallwide.planning.screening import chance_level, shown_by_more_rows
from tallwide.settings.schema import Settings

_PILOT_ROWS, _PILOT_LABELS = 30_000, 75_000
_LEAST_ROWS = 500
_LEAST_EVENTS = 1_000
_TREND_GAIN = 0.01
"""A trend that gains less on a sample may lose on many rows, where trees must undo its errors."""
_TIE = 0.0005


@dataclass(frozen=True)
class Advice:
    dropped: list[str] = field(default_factory=list)
    trend: bool = False
    sharp: bool = False
    """A trend was tried, and did not pay."""
    rows: int | None = None
    """Training rows beyond these would not measurably help."""


def scout(
    order: FitSpec, prepared: PreparedTable, settings: Settings, sample: Any, sample_rows: int
) -> Advice:
    """`sample` is a gathered sample of the rows that are not test rows."""
    dataset, pilot, names = prepared.dataset, pilot_order(order), order.predictors.names
    rows, as_set = dataset.count(NOT_TEST), Advice(trend=bool(settings.model.trend))
    size = min(_PILOT_ROWS, max(_PILOT_LABELS // max(len(prepared.class_rows), 1), 5_000))
    screening, trending, limiting = _open_questions(order, prepared, settings, sample_rows, size)
    if sample_rows < _LEAST_ROWS or not (screening or trending or limiting):
        return as_set

    def run(jobs: dict[Any, Any]) -> dict[Any, Any]:
        return dict(zip(jobs, all_side_by_side(dataset.workers, sample, jobs.values()), strict=True))

    starts = (False, True) if trending else (as_set.trend,)
    jobs: dict[Any, Any] = {"chance": partial(chance_level, pilot, size, rows)} if screening else {}
    first = run(jobs | {trend: flight(pilot.tuned(trend=trend), size) for trend in starts})
    if (plain := first[starts[0]]) is None:
        return as_set
    trend = _clearly_better(first[True], plain) if trending else as_set.trend
    pilot, with_all = pilot.tuned(trend=trend), first[trend]

    candidates = first.get("chance", []) if with_all.scores.loss.high < with_all.scores.constant_loss else []
    if candidates and rows > 2 * plain.rows:
        shown = shown_by_more_rows(plain.model, dataset, skipped=2 * plain.rows / rows)
        candidates = [[name for name in each if name not in shown] for each in candidates]
    candidates = [list(each) for each in dict.fromkeys(map(tuple, candidates)) if each]
    orders = [pilot.on(list(set(names) - set(dropped))) for dropped in candidates]
    # The learning curve is measured beside the boldest drop, and holds only if that stands.
    sizes = {"more": STEP * size, "fewer": size // STEP} if limiting and with_all.converged else {}
    trials = {index: flight(each, size) for index, each in enumerate(orders)}
    jobs = {name: flight((*orders, pilot)[0], count) for name, count in sizes.items()}
    second = run(jobs | ({0: trials.pop(0)} if trials else {}))

    # The validation loss has the last word: many weak predictors can each look like chance and still add up.
    most = (1 + _TIE) * with_all.scores.loss.value
    second |= run(trials) if trials and second[0].scores.loss.value > most else {}
    harmless = [it for it in range(len(orders)) if it in second and second[it].scores.loss.value <= most]
    advice = Advice(candidates[harmless[0]] if harmless else [], trend, trending and not trend)
    curve = [second["fewer"], second.get(0, with_all), second["more"]] if sizes else []
    if not curve or (orders and 0 not in harmless) or not all(it.converged for it in curve):
        return advice
    return replace(
        advice, rows=enough_rows([it.rows for it in curve], [it.scores.loss.value for it in curve], rows)
    )


def _open_questions(
    order: FitSpec, prepared: PreparedTable, settings: Settings, sample_rows: int, size: int
) -> tuple[bool, bool, bool]:
    """Whether the predictors, the trend and the rows are ours to decide. A job that lists steps has
    decided."""
    model, train, columns = settings.model, settings.train, len(order.predictors.names)
    rows, classes = prepared.dataset.count(NOT_TEST), prepared.class_rows
    tuned = model.kind == "boosted" and not (model.rounds or order.steps)
    trending = tuned and model.trend is None and not model.max_depth and suits_a_trend(model)
    limiting = (
        tuned and train.rows == "auto" and not settings.split.time and rows > 2 * sample_rows > 4 * size
    )
    return (
        train.predictors == "auto" and columns > 1 and not order.steps,
        trending and len(classes) <= MOST_CLASSES and columns <= MOST_COLUMNS,
        limiting and min(classes, default=rows) / rows * sample_rows >= _LEAST_EVENTS,
    )


def _clearly_better(first: Flight, second: Flight) -> bool:
    return first.scores.loss_less(second.scores).high < -_TREND_GAIN * second.scores.loss.value
