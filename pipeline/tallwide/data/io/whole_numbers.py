"""Telling ids from quantities, among whole numbers that are stored as text."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from tallwide.hashing import KEY_SPACE, mix

_SAMPLE = 1_000
_MANY = 10_000
"""With fewer values, a cross can still use the number as a category."""
_EVEN_WITHIN = 0.08


@dataclass(frozen=True)
class WholeNumbers:
    """The distinct values with the smallest hashes, which are a random sample of them all."""

    values: np.ndarray

    @classmethod
    def of(cls, values: pa.Array | np.ndarray) -> "WholeNumbers":
        distinct = pa.array(values).unique().drop_null().to_numpy()
        return cls(distinct[np.argsort(mix(distinct.view(np.uint64), "whole"))[:_SAMPLE]])

    def merged(self, other: "WholeNumbers") -> "WholeNumbers":
        return WholeNumbers.of(np.r_[self.values, other.values])

    def are_ids(self, is_named_so: bool) -> bool:
        """Ids are many and spread evenly over their range. Amounts crowd together."""
        if len(self.values) < _SAMPLE:
            return False
        count = _SAMPLE * KEY_SPACE / int(mix(self.values[-1:].view(np.uint64), "whole")[0])
        ordered = np.sort(self.values).astype(np.float64)
        gap = np.abs(ordered - np.linspace(ordered[0], ordered[-1], _SAMPLE)).max()
        return count > _MANY and bool(is_named_so or gap <= _EVEN_WITHIN * np.ptp(ordered))
