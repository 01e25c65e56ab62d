"""Small summaries of rows that merge, whatever the order and the partitions."""

from collections.abc import Iterable
from dataclasses import dataclass, fields, is_dataclass, replace
from functools import reduce
from typing import Any, TypeVar

import numpy as np

S = TypeVar("S")
_GRID = 2.0**24


def merge(first: Any, second: Any) -> Any:
    """Numbers and arrays add; dicts, tuples and dataclasses merge by part; `None` is empty."""
    if first is None or second is None:
        return second if first is None else first
    if hasattr(first, "merged"):
        return first.merged(second)
    if isinstance(first, dict):
        return {name: merge(first.get(name), second.get(name)) for name in first | second}
    if isinstance(first, tuple):
        return tuple(merge(*pair) for pair in zip(first, second, strict=True))
    if is_dataclass(first):
        kind: Any = type(first)
        return kind(*(merge(getattr(first, part.name), getattr(second, part.name)) for part in fields(first)))
    return first + second


def merge_all(summaries: Iterable[S]) -> S:
    """In pairs of like size, so that a summary that grows is not copied for every batch."""
    stack: list[Any] = []
    for count, summary in enumerate(summaries, 1):
        while count % 2 == 0:
            summary = merge(stack.pop(), summary)
            count //= 2
        stack.append(summary)
    merged: Any = reduce(merge, stack, None)
    return merged


def summable(values: np.ndarray) -> np.ndarray:
    """Values of about unit size, rounded so that their float64 sum is exact and so the same in any order."""
    rounded = np.rint(values * _GRID)
    rounded *= 1 / _GRID
    return rounded


@dataclass(frozen=True)
class Extent:
    """The least and greatest finite value, in the form of `data/wide.py`, and the number of nulls."""

    low: Any
    high: Any
    nulls: int
    below: bool = False
    above: bool = False
    """Whether there is a `-inf`, and an `inf`."""

    @classmethod
    def of(cls, values: np.ndarray) -> "Extent":
        low, high = np.fmin.reduce(values, initial=np.inf), np.fmax.reduce(values, initial=-np.inf)
        ends = bool(low == -np.inf), bool(high == np.inf)
        if not (np.isfinite(low) and np.isfinite(high)):
            finite = values[np.isfinite(values)]
            low, high = finite.min(initial=np.inf), finite.max(initial=-np.inf)
        return cls(np.complex128(low), np.complex128(high), int(np.count_nonzero(np.isnan(values))), *ends)

    def merged(self, other: "Extent") -> "Extent":
        ends = self.below or other.below, self.above or other.above
        return Extent(min(self.low, other.low), max(self.high, other.high), self.nulls + other.nulls, *ends)

    def less(self, origin: float = 0.0) -> tuple[float, float]:
        low, high = (float(it.real) - origin + float(it.imag) for it in (self.low, self.high))
        return low, high

    def with_infinities_apart(self) -> "Extent":
        """An infinity counts as the extreme value, unless that would leave the column with only one."""
        if self.low < self.high or self.below + self.above + (self.low == self.high) + bool(self.nulls) < 2:
            return self
        middle = self.low if self.low == self.high else np.complex128(0)
        step = max(abs(middle), 1)
        return replace(self, low=middle - step * self.below, high=middle + step * self.above)

    @property
    def constant(self) -> bool:
        return bool(self.low > self.high or (self.low == self.high and not self.nulls))


@dataclass(frozen=True)
class Grouped:
    """Sums for each distinct key, in the order of the keys."""

    keys: np.ndarray
    sums: np.ndarray
    """A row for each amount, a column for each key."""

    @classmethod
    def of(cls, keys: np.ndarray, amounts: Iterable[np.ndarray]) -> "Grouped":
        import pandas as pd

        codes, distinct = pd.factorize(keys)
        order = np.argsort(distinct)
        return cls(distinct[order], np.array([np.bincount(codes, amount)[order] for amount in amounts]))

    @classmethod
    def of_sorted(cls, keys: np.ndarray, amounts: Iterable[np.ndarray]) -> "Grouped":
        firsts = np.r_[True, keys[1:] != keys[:-1]][: len(keys)]
        codes = np.cumsum(firsts) - 1
        return cls(keys[firsts], np.array([np.bincount(codes, amount) for amount in amounts]))

    def merged(self, other: "Grouped") -> "Grouped":
        keys = np.concatenate([self.keys, other.keys])
        # A stable sort merges two sorted runs in one sweep.
        order = np.argsort(keys, kind="stable")
        amounts = (np.concatenate(pair)[order] for pair in zip(self.sums, other.sums, strict=True))
        return Grouped.of_sorted(keys[order], amounts)


@dataclass(frozen=True)
class KeyedSample:
    """The values of the rows with the smallest keys: one sample, however the rows are partitioned."""

    keys: np.ndarray
    values: np.ndarray
    size: int

    @classmethod
    def of(cls, keys: np.ndarray, values: np.ndarray, size: int) -> "KeyedSample":
        kept = np.argpartition(keys, size)[:size] if len(keys) > size else slice(None)
        return cls(keys[kept], values[kept], size)

    def merged(self, other: "KeyedSample") -> "KeyedSample":
        keys, values = np.concatenate([self.keys, other.keys]), np.concatenate([self.values, other.values])
        return KeyedSample.of(keys, values, self.size)


def mean_and_deviation(values: np.ndarray) -> tuple[float, float]:
    """Of finite values, however large."""
    if not len(values):
        return 0.0, 0.0
    # A power of two divides exactly.
    size = np.ldexp(1.0, np.frexp(np.abs(values.real).max())[1] - 1)
    scaled = values.real.astype(np.float64) / size
    return float(scaled.mean() * size), float(scaled.std() * size)
