"""Boosted trees. Memory follows the block: each run of trees grows on another random block of rows."""

import math
import time
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tallwide.data.pool import ClusterPool
from tallwide.errors import InputError
from tallwide.learners.backfitting import fit_trend
from tallwide.learners.collective import together
from tallwide.learners.growing import Grown, Growth, grow, shortened, total_gains
from tallwide.learners.lesson import Fitted, Learner, Lesson
from tallwide.learners.links import Link
from tallwide.learners.parameters import (
    by_feature,
    default_parameters,
    small_trees,
    try_parameters,
    user_parameters,
)
from tallwide.learners.rotation import Rotation
from tallwide.learners.stopping import Stopping
from tallwide.learners.trees import Start, Trees
from tallwide.learners.trend import Trend

MAX_ROUNDS = 5_000
_ROUNDS_WITHOUT_VALIDATION = 100
_ROUNDS_PER_VISIT = 25
_ROUNDS_PER_STEP = 50
_AFTER_A_TREND = 4
_ONE_WORKER_ROWS, _ONE_WORKER_CELLS = 300_000, 8_000_000
_TREND_ROWS, _TREND_CELLS = 200_000, 8_000_000
_DEFAULT_OBJECTIVES = {
    "identity": "reg:squarederror",
    "logistic": "binary:logistic",
    "softmax": "multi:softprob",
}
_IN_TARGET_UNITS = {"gamma", "reg_alpha", "max_delta_step", "eval_metric"}


def fit(lesson: Lesson) -> Fitted:
    lesson = _placed(lesson)
    pool, recipe = lesson.pool, lesson.feed.recipe
    parameters, link, constant, our_gradients = _objective(lesson)
    trend, gains = _trend(lesson, link) if lesson.settings.trend else (None, 0)
    start = Start(constant, trend)
    fixed = lesson.settings.rounds or (None if lesson.validation else _ROUNDS_WITHOUT_VALIDATION)
    count = min(math.ceil(recipe.outcome.rows / lesson.block_rows), fixed or MAX_ROUNDS)
    blocks = [lesson.rows.part(index / count, (index + 1) / count) for index in range(count)]
    steps = _steps(count, fixed or lesson.most_rounds or MAX_ROUNDS, in_cluster=isinstance(pool, ClusterPool))
    small = small_trees(parameters, lesson.settings, recipe.outcome.rows)
    stopping = None
    if not fixed:
        every_block_seen = sum(steps[: count - 1]) + 1 if lesson.use_every_row else 0
        stopping = _stopping(
            parameters["learning_rate"], recipe.outcome.rows, start, every_block_seen, bool(small)
        )

    rotation = Rotation(lesson, link, start, blocks)
    grown: list[Grown] = []
    for step, rounds in enumerate(steps):
        if not (latest := Grown.saved(lesson.journal, step)):
            held = rotation.hold(step, grown, validate=stopping is not None)
            done, seconds = sum(each.rounds for each in grown), lesson.deadline - time.monotonic()
            growth = Growth(
                parameters,
                link if our_gradients else None,
                lesson.seed,
                done,
                rounds,
                stopping,
                True,
                seconds,
                small,
            )
            latest = together(pool, partial(grow, growth), *held, pool.threads)
            del held
            latest.save(lesson.journal, step)
        grown.append(latest)
        lesson.advance(latest.rounds)
        stopping = latest.stopping
        if (stopping and stopping.done) or latest.rounds < rounds or time.monotonic() > lesson.deadline:
            break
    timed_out = not (stopping and stopping.done) and sum(each.rounds for each in grown) < sum(steps)

    kept = (stopping and stopping.best_round) or sum(each.rounds for each in grown)
    segments = _first_rounds(grown, kept)
    gains = gains + total_gains(grown, len(recipe.feature_columns))
    ends_with_link = our_gradients or link.kind != "identity"
    trees = Trees(segments, start, link if ends_with_link else None)
    used = (
        recipe.outcome.rows
        if len(segments) >= count
        else pool.count(lesson.rows.part(0, len(segments) / count))
    )
    details = {"rounds": kept} | {
        name: parameters[name] for name in ("max_depth", "learning_rate", "objective")
    }
    details |= {"blocks": count, "trend": bool(trend)} | ({"timed_out": True} if timed_out else {})
    settled: dict[str, Any] = {"rounds": kept}
    if stopping and small:
        details["small_rounds"] = small_rounds = min(stopping.small_rounds, kept)
        # A refit has one shape of tree, and a full one does about the work of two small ones.
        settled = {"rounds": 2 * kept - small_rounds, "params": small}
    return Fitted(trees, used, details, gains, settled)


def _stopping(rate: float, rows: int, start: Start, earliest: int, small: bool) -> Stopping:
    """The more a round costs, and the less a trend has left for it, the more it must gain."""
    tolerance = float(np.interp(np.log(rows), np.log([3e4, 3e5]), [1e-4, 2e-4]))
    tolerance *= _AFTER_A_TREND * math.sqrt(len(start.constant)) if start.trend else 1
    return Stopping(max(1, min(10, round(0.6 / rate))), round(3 / rate), tolerance, earliest, small)


def _placed(lesson: Lesson) -> Lesson:
    """Few rows move to one worker, since passing histograms around would cost more than it saves."""
    pool, feed, rows = lesson.pool, lesson.feed, lesson.feed.recipe.outcome.rows
    if not isinstance(pool, ClusterPool) or len(pool.shards) == 1:
        return lesson
    if rows > min(_ONE_WORKER_ROWS, _ONE_WORKER_CELLS / len(feed.columns), lesson.block_rows):
        return lesson
    return replace(
        lesson, pool=pool.on_one_worker([lesson.rows, *filter(None, [lesson.validation])], feed.columns)
    )


def _trend(lesson: Lesson, link: Link) -> tuple[Trend | None, Any]:
    feed = lesson.feed
    size = min(_TREND_ROWS, _TREND_CELLS // len(feed.recipe.feature_columns)) // (1 + feed.noise.copies)
    rows = lesson.pool.sample(lesson.rows, max(size, 2_000))
    return lesson.pool.on_rows(partial(fit_trend, feed, link, rows), [rows], feed.columns)


def _objective(lesson: Lesson) -> tuple[dict[str, Any], Link, np.ndarray, bool]:
    """The parameters, the link, the starting margin, and whether the gradients are ours."""
    recipe, classes = lesson.feed.recipe, len(lesson.feed.target.classes)
    outcome, link = recipe.outcome, Link.of(recipe.outcome)
    given = user_parameters(lesson.settings)
    objective = _DEFAULT_OBJECTIVES[link.kind]
    if classes and not str(given.pop("objective", objective)).startswith(("multi:", objective)):
        raise InputError(f"model.objective does not suit a target with {classes} classes.")
    # The margins we pass take the place of the base score, which XGBoost would otherwise estimate.
    parameters = (
        default_parameters(outcome.rows, len(recipe.columns), classes)
        | {"objective": objective, "base_score": 0.5}
        | given
    )
    parameters |= {"num_class": classes} if classes > 2 else {}
    our_gradients = parameters["objective"] == objective and not {"scale_pos_weight", "base_score"} & set(
        given
    )
    if not our_gradients:
        link = Link(kind=link.kind)
    elif _IN_TARGET_UNITS & set(given):
        link = Link(kind=link.kind, centre=0.0 if "eval_metric" in given else link.centre)
    start = link.start(outcome)
    if not our_gradients and (not classes or "base_score" in given):
        parameters["base_score"] = given.get("base_score", float(outcome.constant[0]))
        plain = {name: value for name, value in parameters.items() if not name.endswith("_constraints")}
        start = try_parameters(plain, [outcome.low, outcome.high])
        if len(start) > max(classes, 1):
            raise InputError("model.params asks for several predictions a row; train one model for each.")
    return by_feature(parameters, recipe.feature_columns), link, start.astype(np.float32), our_gradients


def _steps(blocks: int, total: int, in_cluster: bool) -> list[int]:
    """The rounds of each step. Steps take the blocks in turn, and reach every one."""
    if blocks == 1:
        count = math.ceil(total / _ROUNDS_PER_STEP) if in_cluster else 1
    else:
        count = max(blocks, math.ceil(total / _ROUNDS_PER_VISIT))
    return np.diff(np.linspace(0, total, count + 1).round().astype(int)).tolist()


def _first_rounds(grown: list[Grown], rounds: int) -> list[bytes]:
    segments = []
    for each in grown:
        if rounds > 0:
            segments.append(each.segment if rounds >= each.rounds else shortened(each.segment, rounds))
        rounds -= each.rounds
    return segments


LEARNER = Learner(fit, complexity=80, validates=lambda settings: not settings.rounds)
