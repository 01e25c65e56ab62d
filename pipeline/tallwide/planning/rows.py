"""`train.rows = "auto"`: stop adding rows once the learning curve says that the rest would not help."""

import math
from collections.abc import Sequence

from tallwide.planning.curves import Curve

STEP = 3
_TOLERANCE = 0.003
_FADING = 0.45
"""Each step in size gains at least about this much of what the one before gained."""


def enough_rows(sizes: Sequence[int], losses: Sequence[float], available: int) -> int | None:
    """The fewest rows, from twice the largest measured, that leave next to nothing to gain."""
    curve, last_step = Curve.fit(sizes, losses), 1 - losses[-1] / (losses[-2] or 1)
    rows = 2 * sizes[-1]
    while rows < 0.6 * available:
        # The last step must agree with the curve, or a signal that needs many rows may just be showing.
        first, last = (_FADING ** math.log(it / sizes[-1], STEP) for it in (rows, available))
        by_last_step = last_step * (first - last) * _FADING / (1 - _FADING)
        if max(curve.gain(rows, available).value, by_last_step) < _TOLERANCE:
            return rows
        rows = round(rows * math.sqrt(2))
    return None
