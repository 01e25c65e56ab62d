"""Row identity: a key made of the row's content, and of its rank among its exact duplicates.

Duplicates are interchangeable, so the set of keyed rows is the same however the files are cut.
"""

from collections.abc import Iterable, Sequence
from typing import Any, Literal

import numpy as np

from tallwide.data.batch import Columns
from tallwide.data.values import value_hashes
from tallwide.execution.spill import SpillFile
from tallwide.hashing import KEY_SPACE, mix, salt

_RUN = np.dtype([("chunk", np.int64), ("hash", np.uint64), ("count", np.int64)])


def content_hashes(columns: Columns, seed: int) -> np.ndarray:
    """Blind to the order of the columns, and to a column that is null or absent."""
    total = np.zeros(len(next(iter(columns.values()))), np.uint64)
    for name, values in columns.items():
        # The hashes are well mixed already, so an odd factor is enough to tie each to its column.
        total += value_hashes(values) * (salt("column", name) | np.uint64(1))
    return mix(total, "row", seed)


def runs_in_range(chunks: Iterable[tuple[int, np.ndarray]], part: int, parts: int) -> np.ndarray:
    """How often each hash in one slice of the hash space occurs in each numbered, sorted chunk."""
    found = [np.empty(0, _RUN)]
    for number, hashes in chunks:
        first, last = (
            len(hashes) if edge == parts else hashes.searchsorted(np.uint64(KEY_SPACE * edge // parts))
            for edge in (part, part + 1)
        )
        starts, lengths = _runs(hashes[first:last])
        runs = np.empty(len(starts), _RUN)
        runs["chunk"], runs["hash"], runs["count"] = number, hashes[first:last][starts], lengths
        found.append(runs)
    return np.concatenate(found)


def earlier_duplicates(*gathered: np.ndarray) -> SpillFile:
    runs = earlier_runs(np.concatenate(gathered))
    return SpillFile({name: runs[name] for name in ("chunk", "hash", "count")})


def earlier_runs(runs: np.ndarray, sort: Literal["quicksort", "stable"] = "quicksort") -> np.ndarray:
    """For each run of a hash that earlier chunks hold too, how many such rows they hold."""
    runs = runs[np.argsort(runs["hash"], kind=sort)]
    starts, lengths = _runs(runs["hash"])
    before = np.cumsum(runs["count"]) - runs["count"]
    runs["count"] = before - np.repeat(before[starts], lengths)
    runs = runs[runs["count"] > 0]
    return runs[np.argsort(runs["chunk"], kind="stable")]


def row_keys(number: int, hashes: np.ndarray, duplicates: Sequence[Any]) -> np.ndarray:
    """`hashes` are sorted, and `duplicates` hold the columns of `earlier_runs`."""
    starts, lengths = _runs(hashes)
    earlier = np.zeros(len(starts), np.int64)
    for spilled in duplicates:
        first, last = spilled["chunk"].searchsorted([number, number + 1])
        if first < last:
            earlier[hashes[starts].searchsorted(spilled["hash"][first:last])] = spilled["count"][first:last]
    rank = np.arange(len(hashes)) + np.repeat(earlier - starts, lengths)
    keys = np.array(hashes)
    repeated = np.flatnonzero(rank)
    keys[repeated] = mix(keys[repeated] + mix(rank[repeated].astype(np.uint64)), "duplicate")
    return keys


def _runs(ordered: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    starts = np.flatnonzero(np.r_[len(ordered) > 0, ordered[1:] != ordered[:-1]])
    return starts, np.diff(starts, append=len(ordered))
