"""`train.rows = "auto"`: leaving out the rows that would not measurably help."""

import math

from tallwide.data.dataset import Dataset
from tallwide.learners.base import FitSpec
from tallwide.planning.curves import Curve
from tallwide.planning.pilots import Pilots
from tallwide.planning.plan import Plan

_MAJORITY, _LEAST_KEPT = 15, 250_000
_WORTH_LEAVING_OUT = 0.4
_SIZE_STEP = 3
_LEAST_EVENTS = 1_000
_TOLERANCE = 0.003


def choose_majority(spec: FitSpec, dataset: Dataset) -> Plan:
    train = spec.settings.train
    if train.majority is not None or train.rows == "all" or not spec.target.classes:
        return Plan()
    counts = dataset.class_rows(spec.target, spec.rows)
    others = max(sum(counts) - max(counts), 1)
    ratio = round(max(_MAJORITY, _LEAST_KEPT / others), 1)
    if ratio * others > (1 - _WORTH_LEAVING_OUT) * max(counts):
        return Plan.of("train.majority", False, "no class has many rows to spare")
    return Plan.of("train.majority", ratio, f"one class is {max(counts) / sum(counts):.1%} of the rows")


def choose_max_rows(pilot: FitSpec, pilots: Pilots) -> Plan:
    """The fewest rows, from twice the largest pilot's, that leave next to nothing to gain."""
    sampled = pilots.dataset.count(pilots.sample)
    if not pilots.rows > 2 * sampled > 4 * pilots.size:
        return Plan.of("train.max_rows", False, "the table is too small to save time on")
    rarest = min(pilots.dataset.class_rows(pilot.target, pilots.sample), default=sampled)
    if rarest >= _LEAST_EVENTS and pilots.fits([pilot])[0].converged:
        fits = pilots.fits([pilot] * 3, [pilots.size * _SIZE_STEP, pilots.size, pilots.size // _SIZE_STEP])
        sizes, losses = [it.rows for it in fits], [it.loss for it in fits]
        # The last step alone must agree, or a signal that needs many rows may just be showing.
        curves = [Curve.fit(sizes, losses), Curve.fit(sizes[:2], losses[:2])]
        rows = 2 * sizes[0]
        while all(it.converged for it in fits) and rows < (1 - _WORTH_LEAVING_OUT) * pilots.rows:
            if max(it.gain(rows, pilots.rows).value for it in curves) < _TOLERANCE:
                return Plan.of("train.max_rows", rows, "the learning curve is flat beyond that")
            rows = round(rows * math.sqrt(2))
    return Plan.of("train.max_rows", False, "more rows may still help")
