"""Racing candidates on growing samples.

A flexible model loses on few rows and wins on many, so each is judged by where its curve is heading.
"""

import math
from collections.abc import Mapping

from tallwide.metrics.scores import Scores
from tallwide.planning.curves import Curve

RACED_FROM = 30_000
_STEP = 3
_FIRST_ROWS = 6_000
_DOUBT = 0.4
_TIED = 0.0005


def rungs(rows: int) -> list[int]:
    """The sizes below `rows`."""
    steps = max(2, math.floor(math.log(rows / _FIRST_ROWS, _STEP)))
    return [rows // _STEP**step for step in range(steps, 0, -1)]


def survivors(history: Mapping[int, Mapping[str, Scores]], rows: int) -> list[str]:
    """`history` holds the candidates' scores at each size so far, and `rows` is the full size."""
    size, sizes = max(history), list(history)
    now = history[size]
    if len(sizes) < 2:
        return list(now)
    curves = {name: Curve.fit(sizes, [it[name].loss.value for it in history.values()]) for name in now}
    gains = {name: now[name].loss.value * it.gain(size, rows).value for name, it in curves.items()}
    projected = {name: it.loss.value - gains[name] for name, it in now.items()}
    ranked = sorted(now, key=lambda name: projected[name])
    favourite, leader = ranked[0], min(now, key=lambda name: now[name].loss.value)

    def hopeful(name: str) -> bool:
        paired = now[name].loss_less(now[favourite])
        doubt = 2 * (paired.high - paired.value) + _DOUBT * max(gains[name], gains[favourite])
        return projected[name] - projected[favourite] < doubt - _TIED * projected[favourite]

    kept = [name for name in ranked[1:] if hopeful(name)][: max(1, math.ceil(len(now) / 2) - 1)]
    return list(dict.fromkeys([favourite, *kept, leader]))


def has_clear_winner(scores: Mapping[str, Scores]) -> bool:
    """One leads all the others by four standard errors, so that more resamples would change nothing."""
    ranked = sorted(scores.values(), key=lambda it: it.loss.value)
    leads = [it.loss_less(ranked[0]) for it in ranked[1:]]
    return all(it.value > 2 * (it.high - it.value) for it in leads)
