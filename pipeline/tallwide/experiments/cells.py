"""Counts, sums and squares of measurements in each combination of factors, straight from the source."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from tallwide.data.identity import content_hashes
from tallwide.data.io.source import Partition, Source
from tallwide.data.values import to_values
from tallwide.execution.workers import Workers
from tallwide.hashing import KEY_SPACE, uniform
from tallwide.summaries import merge_all

_SKETCH = 4_096
_MOST_NUMBERS = 8_000_000
_MOST_CELLS = 1_000_000
_ENOUGH_LEVELS = 5_000


@dataclass(frozen=True)
class Design:
    factors: Mapping[str, Sequence[str]]
    """The columns that together give each factor's level."""
    measured: Sequence[str]

    @property
    def grouping(self) -> list[str]:
        return list(dict.fromkeys(name for columns in self.factors.values() for name in columns))

    def read(self, partition: Partition, payloads: Any) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Hashes of each factor's level and lastly of the cell, and each measurement's values."""
        for table in partition.tables(payloads):
            labels = {name: to_values(table[name], "text") for name in self.grouping}
            complete = np.all([it != 0 for it in labels.values()], axis=0)
            sets = [*self.factors.values(), self.grouping]
            levels = np.array([content_hashes({name: labels[name] for name in each}, 0) for each in sets])
            values = np.array([to_values(table[name], "number") for name in self.measured], np.float64)
            yield levels[:, complete], values[:, complete]


@dataclass(frozen=True)
class Cells:
    levels: np.ndarray
    sums: np.ndarray
    """For each measurement three rows: the count, and the sum and squares about the column's mean."""

    @classmethod
    def of(cls, levels: np.ndarray, amounts: np.ndarray) -> "Cells":
        _, first, codes = np.unique(levels[-1], return_index=True, return_inverse=True)
        return cls(levels[:, first], np.array([np.bincount(codes, it) for it in amounts], np.float64))

    def merged(self, other: "Cells") -> "Cells":
        return Cells.of(np.hstack([self.levels, other.levels]), np.hstack([self.sums, other.sums]))


@dataclass(frozen=True)
class _Smallest:
    """The smallest distinct hashes, whose spacing tells how many there are."""

    hashes: np.ndarray

    def merged(self, other: "_Smallest") -> "_Smallest":
        return _Smallest(np.union1d(self.hashes, other.hashes)[:_SKETCH])

    @property
    def count(self) -> float:
        return len(self.hashes) if len(self.hashes) < _SKETCH else _SKETCH * KEY_SPACE / int(self.hashes[-1])


def gather_cells(design: Design, source: Source, workers: Workers) -> tuple[Any, np.ndarray] | None:
    """The cells, on one worker, and each measurement's usable rows.

    Past a million cells, whole levels of one factor are sampled, so that memory does not follow the table.
    """
    partitions = source.partitions([*design.grouping, *design.measured], workers.threads)

    def over_source(function: Callable[..., Any]) -> Any:
        futures = [workers.submit(partial(function, it), source.payloads_of(it)) for it in partitions]
        return workers.merging(futures)[0]

    if (survey := workers.result(over_source(partial(_survey, design)))) is None:
        return None
    (*factors, cells), rows, totals = [it.count for it in survey[0]], survey[1], survey[2]
    share = min(_MOST_CELLS, _MOST_NUMBERS / (3 * len(design.measured) + len(factors))) / max(cells, 1)
    # The coarsest factor that can spare levels, so that those nested in it stay whole.
    ample = [count for count in factors if count * share >= _ENOUGH_LEVELS]
    by = factors.index(min(ample)) if ample else -1
    return over_source(partial(_sum, design, totals / rows.clip(1), by, share)), rows


def _survey(design: Design, partition: Partition, payloads: Any) -> Any:
    return merge_all(
        (
            tuple(_Smallest(np.unique(it)[:_SKETCH]) for it in levels),
            np.isfinite(values).sum(axis=1),
            values.sum(axis=1, where=np.isfinite(values)),
        )
        for levels, values in design.read(partition, payloads)
    )


def _sum(
    design: Design, means: np.ndarray, by: int, share: float, partition: Partition, payloads: Any
) -> Cells:
    def of(levels: np.ndarray, values: np.ndarray) -> Cells:
        kept = uniform(levels[by], "sample") < share
        present = np.isfinite(values[:, kept])
        centred = np.where(present, values[:, kept] - means[:, None], 0)
        return Cells.of(
            levels[:, kept], np.stack([present, centred, centred**2], axis=1).reshape(3 * len(means), -1)
        )

    return merge_all(of(*each) for each in design.read(partition, payloads))
