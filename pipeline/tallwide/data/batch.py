"""Rows in memory, and the ways of choosing some of them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from tallwide.hashing import KEY_SPACE, mix, uniform
from tallwide.sizes import batch_rows

Columns = dict[str, np.ndarray]
_TRANSPOSE_CELLS = 32_768


@dataclass(frozen=True)
class Selection:
    """Rows by fold coordinate and by key.

    A row's coordinate is negative for a test row and otherwise between 0 and 1; ranges of it are validation
    sets and folds, and rows of one group share it. Rows without a target, if kept, lie above 1.
    Keys are uniform and independent of coordinates; ranges of them are nested samples and blocks.
    """

    coordinates: tuple[tuple[float, float], ...] = ((0.0, 1.0),)
    """In order, and not overlapping."""
    keys: tuple[int, int] = (0, KEY_SPACE)

    def within(self, low: float, high: float) -> "Selection":
        ranges = ((max(start, low), min(stop, high)) for start, stop in self.coordinates)
        return replace(self, coordinates=tuple((start, stop) for start, stop in ranges if start < stop))

    def outside(self, low: float, high: float) -> "Selection":
        return replace(self, coordinates=self.within(-1, low).coordinates + self.within(high, 1).coordinates)

    def fold(self, start: float, stop: float) -> "tuple[Selection, Selection]":
        """The rest, and the rows between two fractions of the way through these coordinates."""
        widths = np.diff(self.coordinates).ravel().cumsum()
        edges = np.repeat(np.r_[0, widths], 2)[1:-1]
        low, high = np.interp(
            np.multiply([start, stop], widths[-1]), edges, np.ravel(self.coordinates)
        ).tolist()
        return self.outside(low, high), self.within(low, high)

    def with_unlabelled(self) -> "Selection":
        return replace(self, coordinates=(*self.coordinates, (1.0, 2.0)))

    def part(self, start: float, stop: float) -> "Selection":
        """A random share of these rows, between two fractions."""
        low, high = self.keys
        first, last = (high if edge >= 1 else low + int((high - low) * edge) for edge in (start, stop))
        return replace(self, keys=(first, last))

    def positions(self, keys: np.ndarray, coordinates: np.ndarray) -> np.ndarray:
        """Where the chosen rows are, among rows in the order of their keys."""
        first, last = (
            len(keys) if edge == KEY_SPACE else keys.searchsorted(np.uint64(edge)) for edge in self.keys
        )
        window = coordinates[first:last]
        if len(self.coordinates) == 1:
            ((low, high),) = self.coordinates
            return np.flatnonzero((window >= low) & (window < high)) + first
        return np.flatnonzero(np.ravel(self.coordinates).searchsorted(window, side="right") & 1) + first


@dataclass(frozen=True)
class AnyOf(Selection):
    """The rows of several selections, each once. It is only for reading them."""

    parts: tuple[Selection, ...] = ()

    def positions(self, keys: np.ndarray, coordinates: np.ndarray) -> np.ndarray:
        chosen = np.zeros(len(keys), bool)
        for part in self.parts:
            chosen[part.positions(keys, coordinates)] = True
        return np.flatnonzero(chosen)


NOT_TEST = Selection()
TEST = Selection(((-1.0, 0.0),))
LABELLED = Selection(((-1.0, 1.0),))


class RowFilter(Protocol):
    """Keeps rows by what they hold."""

    @property
    def columns(self) -> list[str]: ...

    def keeps(self, batch: "Batch") -> np.ndarray: ...


class Rows(Protocol):
    """Rows that one process can read."""

    def batches(self, selection: Selection, columns: Sequence[str]) -> Iterator["Batch"]: ...


@dataclass(frozen=True)
class Batch:
    columns: Columns
    keys: np.ndarray
    coordinates: np.ndarray

    @classmethod
    def numbered(cls, columns: Columns, rows: int, *purpose: object) -> "Batch":
        """With random keys and coordinates, for rows that need no identity."""
        keys = mix(np.arange(rows, dtype=np.uint64), *purpose)
        return cls(columns, keys, uniform(keys, "place"))

    def in_key_order(self) -> "Batch":
        return self.take(np.argsort(self.keys))

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, name: str) -> np.ndarray:
        return self.columns[name]

    def take(self, positions: Any, columns: Sequence[str] | None = None) -> "Batch":
        names = self.columns if columns is None else columns
        taken = {name: self.columns[name][positions] for name in names}
        return Batch(taken, self.keys[positions], self.coordinates[positions])

    def with_columns(self, changed: Columns) -> "Batch":
        return replace(self, columns=self.columns | changed)

    def where(self, row_filter: RowFilter) -> "Batch":
        return self.take(row_filter.keeps(self))

    def slices(self, rows: int) -> Iterator["Batch"]:
        for start in range(0, len(self), rows):
            yield self if len(self) <= rows else self.take(slice(start, start + rows))

    def batches(self, selection: Selection, columns: Sequence[str]) -> Iterator["Batch"]:
        """This batch must be in key order."""
        positions = selection.positions(self.keys, self.coordinates)
        size = batch_rows(len(columns))
        for start in range(0, len(positions), size):
            yield self.take(positions[start : start + size], columns)


def concatenate(batches: Sequence[Batch]) -> Batch:
    if len(batches) == 1:
        return batches[0]
    return Batch(
        {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0].columns},
        np.concatenate([batch.keys for batch in batches]),
        np.concatenate([batch.coordinates for batch in batches]),
    )


def coalesce(batches: Iterable[Batch], rows: int) -> Iterator[Batch]:
    waiting: list[Batch] = []
    count = 0
    for batch in batches:
        waiting.append(batch)
        count += len(batch)
        if count >= rows:
            joined, waiting, count = concatenate(waiting), [], 0
            yield joined
    if count:
        yield concatenate(waiting)


def transposed(matrix: np.ndarray) -> np.ndarray:
    """In strips that fit the processor's cache, which is several times faster than in one go."""
    result = np.empty(matrix.shape[::-1], matrix.dtype)
    source, destination = (matrix, result.T) if len(matrix) >= matrix.shape[1] else (matrix.T, result)
    step = max(16, _TRANSPOSE_CELLS // max(source.shape[1], 1))
    for start in range(0, len(source), step):
        destination[start : start + step] = source[start : start + step]
    return result
