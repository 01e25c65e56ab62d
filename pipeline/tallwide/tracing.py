"""Scoring is written once, in NumPy. `export/` runs it on stand-ins for arrays, which record an ONNX graph.

NumPy hands most of its functions over to such an object. What it does not is marked `traceable` here.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import wraps
from typing import Any, TypeVar, cast

import numpy as np

F = TypeVar("F", bound=Callable[..., Any])


class Traced:
    def applied(self, function: Callable[..., Any], args: Sequence[Any]) -> Any:
        raise NotImplementedError


def traceable(function: F) -> F:
    """`export/primitives.py` must say the same in ONNX. It takes no keywords."""

    @wraps(function)
    def either(*args: Any) -> Any:
        for it in args:
            if isinstance(it, Traced):
                return it.applied(either, args)
        return function(*args)

    return cast(F, either)


@traceable
def take(table: Any, positions: np.ndarray, axis: int = 0) -> Any:
    """From a NumPy or an Arrow array."""
    return table.take(positions, axis) if isinstance(table, np.ndarray) else table.take(positions)


def stack(parts: Iterable[np.ndarray], rows: int, dtype: type) -> np.ndarray:
    """Each part has a row of values, or several. There may be none."""
    return np.vstack([np.empty((0, rows), dtype), *parts], dtype=dtype, casting="unsafe")
