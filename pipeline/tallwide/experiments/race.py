"""Racing candidates on growing samples.

A flexible model loses on few rows and wins on many, so each is judged by where its curve is heading.
"""

import math
from collections.abc import Mapping, Sequence

from tallwide.metrics.scores import Scores

RACED_FROM = 30_000
_STEP = 3
_FIRST_ROWS = 6_000
_FADING = 0.55
"""Each step in size gains about this much of what the one before gained."""
_DOUBT = 0.4
_TIED = 0.0005


def rungs(rows: int) -> list[int]:
    """The sizes below `rows`."""
    steps = max(2, math.floor(math.log(rows / _FIRST_ROWS, _STEP)))
    return [rows // _STEP**step for step in range(steps, 0, -1)]


def survivors(history: Sequence[Mapping[str, Scores]], steps_left: int) -> list[str]:
    now = history[-1]
    if len(history) < 2:
        return list(now)
    ahead = sum(_FADING**step for step in range(1, steps_left + 1))
    gains = {name: ahead * max(history[-2][name].loss.value - it.loss.value, 0) for name, it in now.items()}
    projected = {name: it.loss.value - gains[name] for name, it in now.items()}
    ranked = sorted(now, key=lambda name: projected[name])
    favourite, leader = ranked[0], min(now, key=lambda name: now[name].loss.value)

    def hopeful(name: str) -> bool:
        paired = now[name].loss_less(now[favourite])
        doubt = (paired.high - paired.value) * (1 + ahead) + _DOUBT * max(gains[name], gains[favourite])
        return projected[name] - projected[favourite] < doubt - _TIED * projected[favourite]

    kept = [name for name in ranked[1:] if hopeful(name)][: max(1, math.ceil(len(now) / 2) - 1)]
    return list(dict.fromkeys([favourite, *kept, leader]))
