"""What the pilot fits decide: the start, the predictors to drop, and the rows to use."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from tallwide.data.batch import NOT_TEST
from tallwide.data.prepare import Prepared
from tallwide.learners.backfitting import MOST_CLASSES
from tallwide.learners.parameters import suits_a_trend
from tallwide.settings.schema import Settings
from tallwide.training.enough import STEP, enough_rows
from tallwide.training.fitting import Order, all_side_by_side
from tallwide.training.pilot import flight, pilot_order
from tallwide.training.screening import chance_level, shown_by_more_rows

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
    rows: int | None = None
    """Training rows beyond these would not measurably help."""


def scout(order: Order, prepared: Prepared, settings: Settings, sample: Any, sample_rows: int) -> Advice:
    """`sample` is a gathered sample of the rows that are not test rows."""
    pool, model, train = prepared.pool, settings.model, settings.train
    rows, names, pilot = pool.count(NOT_TEST), order.predictors.names, pilot_order(order)
    # Steps that a job lists are its own word on the columns.
    screening = train.predictors == "auto" and len(names) > 1 and not order.steps
    own_choice = model.kind == "boosted" and not (model.rounds or order.steps)
    trending = own_choice and model.trend is None and not model.max_depth and suits_a_trend(model)
    trending &= len(prepared.class_rows) <= MOST_CLASSES
    size = min(_PILOT_ROWS, max(_PILOT_LABELS // max(len(prepared.class_rows), 1), 5_000))
    rarest = min(prepared.class_rows, default=rows) / rows
    limiting = own_choice and train.rows == "auto" and not settings.split.time and rows > 2 * sample_rows
    limiting &= rarest * sample_rows >= _LEAST_EVENTS and sample_rows > 2 * size
    if sample_rows < _LEAST_ROWS or not (screening or trending or limiting):
        return Advice(trend=bool(model.trend))

    def run(jobs: dict[Any, Any]) -> dict[Any, Any]:
        return dict(zip(jobs, all_side_by_side(pool.team, sample, jobs.values()), strict=True))

    starts = (False, True) if trending else (bool(model.trend),)
    jobs: dict[Any, Any] = {"chance": partial(chance_level, pilot, size, rows)} if screening else {}
    first = run(jobs | {trend: flight(pilot.tuned(trend=trend), size) for trend in starts})
    if (with_all := first[starts[0]]) is None:
        return Advice(trend=bool(model.trend))
    trend, plain = starts[0], with_all
    if trending and first[True].scores.loss_less(plain.scores).high < -_TREND_GAIN * plain.scores.loss.value:
        trend, with_all = True, first[True]
    pilot = pilot.tuned(trend=trend)

    candidates = first.get("chance", []) if with_all.scores.loss.high < with_all.scores.constant_loss else []
    if candidates and rows > 2 * plain.rows:
        shown = shown_by_more_rows(plain.model, pool, skipped=2 * plain.rows / rows)
        candidates = [[name for name in each if name not in shown] for each in candidates]
    candidates = [list(each) for each in dict.fromkeys(map(tuple, candidates)) if each]
    orders = [pilot.on(list(set(names) - set(dropped))) for dropped in candidates]
    limiting &= with_all.converged
    sizes = [STEP * size, size // STEP] if limiting else []
    jobs = {("rows", it): flight((*orders, pilot)[0], it) for it in sizes}
    trials = {index: flight(each, size) for index, each in enumerate(orders)}
    second = run(jobs | ({0: trials.pop(0)} if trials else {}))

    # The validation loss has the last word: many weak predictors can each look like chance and still add up.
    most = (1 + _TIE) * with_all.scores.loss.value
    second |= run(trials) if trials and second[0].scores.loss.value > most else {}
    harmless = [it for it in range(len(orders)) if it in second and second[it].scores.loss.value <= most]
    advice = Advice(candidates[harmless[0]] if harmless else [], trend)
    if not limiting or (orders and 0 not in harmless):
        return advice
    flights = [second["rows", sizes[1]], second[0] if orders else with_all, second["rows", sizes[0]]]
    if not all(it.converged for it in flights):
        return advice
    return replace(
        advice, rows=enough_rows([it.rows for it in flights], [it.scores.loss.value for it in flights], rows)
    )
