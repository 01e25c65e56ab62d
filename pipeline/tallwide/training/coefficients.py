"""A log-linear model's coefficients, in the units and with the level names of the user's columns."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tallwide.learners.kinds.linear import Linear
from tallwide.metrics.estimate import NORMAL_95
from tallwide.model.ensemble import Ensemble
from tallwide.preprocess.levels import Levels
from tallwide.preprocess.numbers import Scaled

_Term = tuple[str, str | None, np.ndarray]
"""A name, a level, and the weights that give the term from an encoder's coefficients."""


def coefficient_table(model: Ensemble, level_names: Callable[[str], dict[int, str]]) -> list[dict[str, Any]]:
    """Each level is set against the first in the order of their names."""
    from scipy.special import ndtr

    fitted, recipe = model.members[0].predictor, model.members[0].recipe
    if len(model.members) > 1 or not isinstance(fitted, Linear) or fitted.covariance is None:
        return []
    size = len(fitted.coefficients)
    intercept = np.eye(size)[-1]
    terms: list[_Term] = [("intercept", None, intercept)]
    for encoder, slot in zip(recipe.encoders, recipe.slots, strict=True):
        assert isinstance(encoder, Levels | Scaled)
        at_zero, own = _levels(encoder, level_names) if isinstance(encoder, Levels) else _number(encoder)
        intercept[slot] = at_zero
        terms += [(name, level, np.pad(it, (slot.start, size - slot.stop))) for name, level, it in own]
    weights = np.array([it for _, _, it in terms])
    values = weights @ fitted.coefficients[:, 0]
    values[0] += np.log(fitted.link.scale)
    errors = np.sqrt(((weights @ fitted.covariance) * weights).sum(axis=1).clip(1e-300))
    return [
        {
            "term": name.replace("\0", " "),
            "level": level,
            "coefficient": value,
            "standard_error": error,
            "low": value - NORMAL_95 * error,
            "high": value + NORMAL_95 * error,
            "p_value": 2 * ndtr(-abs(value) / error),
        }
        for (name, level, _), value, error in zip(terms, values, errors, strict=True)
    ]


def _number(encoder: Scaled) -> tuple[np.ndarray, list[_Term]]:
    """Its features where the column is zero, and its terms."""
    weights, at_zero = np.eye(len(encoder.names)), np.zeros(len(encoder.names))
    if not encoder.part:
        weights[0] /= encoder.scale
        at_zero[0] = -encoder.centre / encoder.scale
    return at_zero, [(name, None, it) for name, it in zip(encoder.names, weights, strict=True)]


def _levels(encoder: Levels, level_names: Callable[[str], dict[int, str]]) -> tuple[np.ndarray, list[_Term]]:
    width = len(encoder.names)
    if encoder.method != Levels.INDICATORS:
        return np.zeros(width), [
            (name, None, it) for name, it in zip(encoder.names, np.eye(width), strict=True)
        ]
    (first, reference), *others = _indicators(encoder, level_names(encoder.column))
    return reference, [(encoder.column, f"{name} (against {first})", it - reference) for name, it in others]


def _indicators(encoder: Levels, names: dict[int, str]) -> Iterator[tuple[str, np.ndarray]]:
    hashes = np.array([*sorted(names, key=names.__getitem__), 0], np.uint64)
    (features,), named = encoder.values({encoder.column: hashes}, None), np.zeros(len(encoder.names), bool)
    for value, own in zip(hashes.tolist(), features.T.astype(np.float64), strict=True):
        if own.any():
            named |= own > 0
            yield names.get(value, "null"), own
    for index in np.flatnonzero(~named):
        yield f"level {index + 1}", np.eye(len(named))[index]
