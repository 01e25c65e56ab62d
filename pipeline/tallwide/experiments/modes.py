"""Does an outcome really fall in two groups?"""

import numpy as np

_BINS = 20
_DEEP = 0.75
_SURE = 3.5
"""Standard errors, allowing for the many places where a valley could be."""
_LEAST_SIDE = 0.03


def find_valley(values: np.ndarray) -> float | None:
    """The surest dip in the histogram that is well below a peak on either side."""
    distinct = np.unique(values)
    # Rounded values are spread over their step, or the histogram would be a comb.
    step = np.median(np.diff(distinct)) if len(distinct) > 2 else 0
    values = values + step * np.random.default_rng(0).uniform(-0.5, 0.5, len(values))
    counts, edges = np.histogram(
        values, min(_BINS, max(5, len(values) // 15)), tuple(np.quantile(values, [0.005, 0.995]))
    )
    peaks = np.minimum(np.maximum.accumulate(counts), np.maximum.accumulate(counts[::-1])[::-1])
    below = counts.cumsum() / counts.sum()
    possible = (counts < _DEEP * peaks) & (np.minimum(below, 1 - below) > _LEAST_SIDE)
    evidence = possible * (peaks - counts) / np.sqrt(peaks + counts + 1)
    surest = np.flatnonzero(evidence == evidence.max())
    middle = surest[len(surest) // 2]
    return float(edges[middle : middle + 2].mean()) if evidence.max() > _SURE else None
