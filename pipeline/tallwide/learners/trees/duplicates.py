"""Rows with the same features, label and weight, as one row that counts several times.

Workers hold different shares of the copies, and yet must reach the same sums. A gradient times a power of two
is exact in float32, so a row that came five times becomes two rows, which count four times and once.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from tallwide.hashing import mix

_WORTH_MERGING = 0.3


@dataclass(frozen=True)
class Duplicates:
    kept: np.ndarray
    """The positions of the rows that stand for all, in order."""
    counts: np.ndarray
    """How many times each of those counts."""
    standing_for: np.ndarray
    """For every row, a position in `kept` that has its content."""


def find_duplicates(features: Iterable[np.ndarray], *others: np.ndarray) -> Duplicates | None:
    """`None` if the first piece of `features` shows too few to be worth it."""
    import pandas as pd

    hashes: list[np.ndarray] = []
    for piece in features:
        if not hashes and len(pd.unique(_hashes(piece[::4].T))) > (1 - _WORTH_MERGING) * len(piece[::4]):
            return None
        hashes.append(_hashes(piece.T))
    # Codes follow the order of first appearance.
    codes = pd.factorize(_hashes(others, np.concatenate(hashes)))[0]
    distinct, counts = in_powers_of_two(np.bincount(codes))
    firsts = np.flatnonzero(np.diff(np.maximum.accumulate(codes), prepend=-1))
    standing_for = distinct.searchsorted(np.arange(len(firsts)))[codes]
    return Duplicates(firsts[distinct], counts, standing_for.astype(np.int32))


def in_powers_of_two(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each position once for every power of two in its count, and that power."""
    present, bits = np.flatnonzero(counts), np.arange(int(counts.max(initial=0)).bit_length())
    rows, powers = np.nonzero(counts[present, None] >> bits & 1)
    return present[rows], np.float32(2) ** powers.astype(np.float32)


def _hashes(columns: Iterable[np.ndarray], start: np.ndarray | None = None) -> np.ndarray:
    hashes = np.zeros(1, np.uint64) if start is None else start
    for column in columns:
        hashes = mix(hashes + column.view(f"u{column.itemsize}"), "duplicate")
    return hashes
