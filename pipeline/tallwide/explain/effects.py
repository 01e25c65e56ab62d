"""Partial dependence on one predictor, and the strength of pairs. Both need only predictions."""

from collections.abc import Callable, Sequence
from itertools import combinations
from typing import Any

import numpy as np

from tallwide.data.batch import Columns
from tallwide.data.values import has_value, value_text
from tallwide.explain.contributions import on_scale, scale_of
from tallwide.model.ensemble import Ensemble

POINTS = 12
_MOST_CLASSES, _MOST_PAIRS = 4, 10


def effect_curves(
    model: Ensemble,
    names: Sequence[str],
    level_names: Callable[[str], dict[int, str]],
    rows: int,
    sample: Columns,
) -> list[dict[str, Any]]:
    """The mean prediction of the first `rows` of a random sample, with each of a column's usual values."""
    few, entries = {name: it[:rows] for name, it in sample.items()}, []
    classes = model.target.class_names
    outputs = (
        [len(classes) // 2]
        if len(classes) < 3
        else np.argsort(-model.constant, kind="stable")[:_MOST_CLASSES]
    )
    for name in names:
        kind, present = model.kinds[name], sample[name][has_value(sample[name])].real
        values, counts = np.unique(present, return_counts=True)
        if kind == "text":
            known = level_names(name)
            common = [it for it in values[np.argsort(-counts, kind="stable")].tolist() if it in known]
            values = np.array(common[:POINTS], np.uint64)
        elif len(values) > POINTS:
            values = np.unique(np.quantile(present, np.linspace(0.02, 0.98, POINTS), method="lower"))
        if len(values) < 2:
            continue
        size = len(few[name])
        tiled = {column: np.tile(it, len(values)) for column, it in few.items()} | {name: values.repeat(size)}
        means = model.rates(tiled, size * len(values)).reshape(len(values), size, -1).mean(axis=1)
        entries += [
            {
                "column": name,
                "class": classes[output] if classes else None,
                "label": known[int(value)]
                if kind == "text"
                else value_text(value, kind, model.zones.get(name)),
                "at": None if kind == "text" else float(value),
                "kind": kind,
                "value": mean[output],
            }
            for output in outputs
            for value, mean in zip(values, means, strict=True)
        ]
    return entries


def interactions(model: Ensemble, names: Sequence[str], sample: Columns) -> list[dict[str, Any]]:
    """For each pair, the share of the predictions' variance that comes of the two acting together.

    It is the mean square of a second difference (Liu and Owen, 2006), which is 0 if their effects add up.
    """
    scale, rows = scale_of(model), len(next(iter(sample.values())))

    def shuffled(*columns: str) -> np.ndarray:
        # Each column has a donor of its own.
        changed = {it: np.roll(sample[it], 1 + names.index(it)) for it in columns}
        return on_scale(scale, model.rates(sample | changed, rows))

    intact, alone = shuffled(), {it: shuffled(it) for it in names}
    spread, found = 4 * intact.var(axis=0).sum() or 1, []
    for first, second in combinations(names, 2):
        difference = intact - alone[first] - alone[second] + shuffled(first, second)
        found.append({"columns": [first, second], "share": (difference**2).mean(axis=0).sum() / spread})
    return sorted(found, key=lambda it: -it["share"])[:_MOST_PAIRS]
