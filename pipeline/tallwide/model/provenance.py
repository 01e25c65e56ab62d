"""What a model remembers of its table: how it was split, and enough row hashes to know its rows again."""

from typing import Self

import numpy as np

from tallwide.data.batch import Columns
from tallwide.data.entities import Grouping
from tallwide.data.identity import content_hashes
from tallwide.data.schema import Kind
from tallwide.hashing import KEY_SPACE
from tallwide.preprocess.arrays import Array, Learned

_MOST_REPEATS = 0.2


class Sketch(Learned):
    """The smallest of a set of hashes. For any hash up to `limit`, it knows whether the set holds it."""

    hashes: Array
    limit: int = KEY_SPACE - 1
    size: int

    @classmethod
    def of(cls, hashes: np.ndarray, size: int, limit: int = KEY_SPACE - 1) -> Self:
        distinct = np.unique(hashes[hashes <= np.uint64(limit)])
        return cls(
            hashes=distinct[:size],
            limit=int(distinct[size - 1]) if len(distinct) > size else limit,
            size=size,
        )

    def merged(self, other: Self) -> Self:
        return self.of(np.concatenate([self.hashes, other.hashes]), self.size, min(self.limit, other.limit))

    @property
    def share(self) -> float:
        """Of any rows, those that it can answer for."""
        return (self.limit + 1) / KEY_SPACE

    def covers(self, hashes: np.ndarray) -> np.ndarray:
        return hashes <= np.uint64(self.limit)

    def holds(self, hashes: np.ndarray) -> np.ndarray:
        return self.hashes[self.hashes.searchsorted(hashes).clip(max=len(self.hashes) - 1)] == hashes


class Provenance(Learned):
    time: str | None = None
    grouping: Grouping | None = None
    kinds: dict[str, Kind] = {}
    """How each column that went into a row's key was read."""
    stored_kinds: dict[str, Kind] = {}
    readings: dict[str, str] = {}
    """For columns that were not stored as what they stand for."""
    split_column: str | None = None
    seed: int = 0
    learned: Sketch | None = None
    """The keys of the training and validation rows. Model formats 1 and 2 have none."""
    repeats: float = 0.0
    """The share of new rows that will equal one of these by nature."""

    @property
    def knows_its_rows(self) -> bool:
        return self.learned is not None and self.repeats < _MOST_REPEATS

    def keys(self, columns: Columns) -> np.ndarray:
        """What each row's key was, if it was in the table."""
        return content_hashes({name: columns[name] for name in self.kinds if name in columns}, self.seed)
