"""Where a fit finds its rows: across the cluster, or in the memory of the process that runs it.

Both kinds give the same answers, so each stage of fitting is written once.
"""

import copy
import math
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import itemgetter
from typing import TYPE_CHECKING, Any, Protocol, Self, TypeVar

import numpy as np

from tallwide.data.batch import AnyOf, Batch, Columns, RowFilter, Rows, Selection, concatenate
from tallwide.sizes import batch_rows
from tallwide.summaries import merge_all

if TYPE_CHECKING:
    from tallwide.data.target import Target
    from tallwide.execution.workers import Future, Workers

T = TypeVar("T")
_MERGED_BY_CLIENT = 8
_SENT_AT_ONCE = 4


class Transform(Protocol):
    @property
    def columns(self) -> list[str]:
        """The stored columns that it reads, whichever are asked for."""

    def applied(self, batch: Batch) -> Batch: ...


class Dataset(ABC):
    """A handle is a value that stays with the worker that made it."""

    shards: list[Any]
    """A handle on each worker's `Rows`."""
    threads: list[int]
    _memo: dict[object, Any]

    @abstractmethod
    def each(self, function: Callable[..., Any], *handles: Sequence[Any]) -> list[Any]:
        """Call `function` on every worker, with that worker's entry of each list."""

    @abstractmethod
    def share(self, value: Any) -> Any:
        """A handle that every worker can use."""

    @abstractmethod
    def fetch(self, handles: Sequence[Any]) -> list[Any]: ...

    @abstractmethod
    def wait(self, handles: Sequence[Any]) -> None: ...

    @abstractmethod
    def on_sample(
        self, function: Callable[[Batch], T], rows: Selection, columns: Sequence[str], size: int
    ) -> T:
        """Call `function` on the `size` rows with the smallest keys, in key order."""

    @abstractmethod
    def on_rows(
        self, function: Callable[[Batch], T], parts: Sequence[Selection], columns: Sequence[str]
    ) -> T:
        """Call `function` on the rows of all the parts, in key order. They must fit in memory."""

    @abstractmethod
    def merged(self, handles: list[Any]) -> Any: ...

    @property
    def threads_of_first(self) -> int:
        """For work that `on_rows` does while the other workers wait."""
        return self.threads[0]

    def summarise(self, function: Callable[[Batch], T], rows: Selection, columns: Sequence[str]) -> T:
        """One pass over the rows. `None` if there are none."""
        shared = [self.share(function)] * len(self.shards)
        return self.merged(self.each(partial(_summarise, rows, list(columns)), shared, self.shards))

    def count(self, rows: Selection) -> int:
        return self.once(rows, lambda: self.merged(self.each(partial(_count, rows), self.shards)))

    def class_rows(self, target: "Target", rows: Selection) -> list[int]:
        """Empty for a regression."""
        if target.task == "regression":
            return []
        count = partial(_count_classes, target)
        return self.once((target.name, rows), lambda: self.summarise(count, rows, [target.name]).tolist())

    def sample(self, rows: Selection, size: int, repeat: int = 0) -> Selection:
        """Exactly `size` of the rows, or all there are. Each repeat takes the next ones in key order."""
        first, last = (
            self.once((rows, rank), partial(self._key_at, rows, rank)) if rank else rows.keys[0]
            for rank in (size * repeat, size * (repeat + 1))
        )
        return replace(rows, keys=(first, last))

    def where(self, row_filter: RowFilter) -> Self:
        return self._on(self.each(_filtered, [self.share(row_filter)] * len(self.shards), self.shards))

    def transformed(self, transform: Transform | None) -> Self:
        """The same rows, transformed as they are read."""
        if transform is None:
            return self
        return self._on(self.each(_Transformed, [self.share(transform)] * len(self.shards), self.shards))

    def _on(self, shards: list[Any]) -> Self:
        other = copy.copy(self)
        other.shards, other._memo = shards, {}
        return other

    def once(self, key: object, compute: Callable[[], T]) -> T:
        """For what takes a pass over the rows."""
        if key not in self._memo:
            self._memo[key] = compute()
        return self._memo[key]

    @abstractmethod
    def _key_at(self, rows: Selection, rank: int) -> int:
        """The key that has `rank` of the rows below it, or one above them all."""


class LocalDataset(Dataset):
    def __init__(self, batch: Batch, threads: int = 1) -> None:
        self.shards = [batch]
        self.threads = [threads]
        self._memo = {}

    def each(self, function: Callable[..., Any], *handles: Sequence[Any]) -> list[Any]:
        return [function(*(entries[0] for entries in handles))]

    def share(self, value: Any) -> Any:
        return value

    def fetch(self, handles: Sequence[Any]) -> list[Any]:
        return list(handles)

    def wait(self, handles: Sequence[Any]) -> None:
        """Everything has run already."""

    def on_sample(
        self, function: Callable[[Batch], T], rows: Selection, columns: Sequence[str], size: int
    ) -> T:
        return self.on_rows(function, [self.sample(rows, size)], columns)

    def on_rows(
        self, function: Callable[[Batch], T], parts: Sequence[Selection], columns: Sequence[str]
    ) -> T:
        collected = _collect(AnyOf(parts=tuple(parts)), list(columns), self.shards[0])
        assert collected is not None
        return function(collected)

    def merged(self, handles: list[Any]) -> Any:
        return handles[0]

    def _key_at(self, rows: Selection, rank: int) -> int:
        keys = _keys(rows, self.shards[0])
        return int(keys[rank]) if rank < len(keys) else int(keys.max(initial=0)) + 1


class ClusterDataset(Dataset):
    def __init__(self, workers: "Workers", shards: dict[str, "Future"]) -> None:
        self.workers = workers
        self.addresses = list(shards)
        self.shards = list(shards.values())
        threads = {worker.address: worker.threads for worker in workers.infos}
        self.threads = [threads[address] for address in shards]
        self._memo = {}

    def each(self, function: Callable[..., Any], *handles: Sequence[Any]) -> list[Any]:
        return [
            self.workers.submit(function, *own, on=address)
            for address, *own in zip(self.addresses, *handles, strict=True)
        ]

    def share(self, value: Any) -> Any:
        return self.workers.share(value)

    def fetch(self, handles: Sequence[Any]) -> list[Any]:
        return self.workers.results(handles)

    def wait(self, handles: Sequence[Any]) -> None:
        self.workers.wait(handles)

    def on_sample(
        self, function: Callable[[Batch], T], rows: Selection, columns: Sequence[str], size: int
    ) -> T:
        return self.workers.result(
            self.workers.submit(function, self.gather(rows, columns, size), on=self.addresses[0])
        )

    def on_rows(
        self, function: Callable[[Batch], T], parts: Sequence[Selection], columns: Sequence[str]
    ) -> T:
        return self.workers.result(
            self.workers.submit(function, self.gather_all(parts, columns), on=self.addresses[0])
        )

    def extended(self, derive: Callable[[Batch], Columns], columns: Sequence[str]) -> Self:
        """With more columns, which `derive` works out once from `columns`. Their names hold a NUL."""
        shared = [self.share(derive)] * len(self.shards)
        return self._on(self.each(partial(_extended, list(columns)), shared, self.shards))

    @property
    def threads_of_first(self) -> int:
        """In a cluster of our own it may use the others' cores too."""
        return min(sum(self.threads), os.cpu_count() or 1) if self.workers.ours else self.threads[0]

    def one_in(self, size: int) -> "ClusterDataset":
        """The first worker of each group of this size, for work that the others only feed."""
        dataset = ClusterDataset(
            self.workers, dict(list(zip(self.addresses, self.shards, strict=True))[::size])
        )
        if len(dataset.shards) == 1:
            dataset.threads = [self.threads_of_first]
        return dataset

    def moved_to(self, heads: "ClusterDataset", lists: Sequence["Future"]) -> list["Future"]:
        """Each worker's list joins that of its group's first, a few items at a time to spare memory."""
        workers, counts, head = self.workers, self.fetch(self.each(len, lists)), ""
        moves = []
        for address, own, count in zip(self.addresses, lists, counts, strict=True):
            head = address if address in heads.addresses else head
            moves += [(index, own, address, head) for index in range(count)]
        # Each worker's first item goes first, so that every group is busy.
        order = sorted(range(len(moves)), key=lambda at: moves[at][0])
        sent = (
            workers.submit(list, [workers.submit(itemgetter(index), own, on=address)], on=head)
            for index, own, address, head in map(moves.__getitem__, order)
        )
        arrived = {order[at]: it for at, it in workers.completed(sent, _SENT_AT_ONCE * len(heads.addresses))}
        return [
            workers.submit(merge_all, [arrived[at] for at, move in enumerate(moves) if move[3] == it], on=it)
            for it in heads.addresses
        ]

    def gather(self, rows: Selection, columns: Sequence[str], size: int | None = None) -> "Future":
        """The rows, or the first `size` of them, as one batch in key order on the first worker."""
        if size is not None:
            rows = rows.part(0, (size + _slack(size)) / max(self.count(rows), 1))
        return self.gather_all([rows], columns, size)

    def gather_all(
        self, parts: Sequence[Selection], columns: Sequence[str], size: int | None = None
    ) -> "Future":
        pieces = self.each(partial(_collect, AnyOf(parts=tuple(parts)), list(columns)), self.shards)
        return self.workers.submit(partial(_join, size), *pieces, on=self.addresses[0])

    def merged(self, handles: list[Any]) -> Any:
        return merge_all(self.fetch(self.workers.merging(handles, until=_MERGED_BY_CLIENT)))

    def _key_at(self, rows: Selection, rank: int) -> int:
        count = self.count(rows)
        if rank >= count:
            return rows.keys[1]
        # Keys are uniform, so only a narrow window can hold this rank.
        start, stop = max(0, (rank - _slack(rank)) / count), (rank + _slack(rank)) / count
        keys = np.sort(
            np.concatenate(self.fetch(self.each(partial(_keys, rows.part(start, stop)), self.shards)))
        )
        return int(keys[rank - self.count(rows.part(0, start))])


@dataclass(frozen=True)
class _Transformed:
    transform: Transform
    rows: Any

    def where(self, row_filter: RowFilter) -> "_Transformed":
        return _Transformed(self.transform, self.rows.where(_AfterTransform(self.transform, row_filter)))

    def batches(self, selection: Selection, columns: Sequence[str]) -> Iterator[Batch]:
        # Columns that a change adds have a NUL in their names, and may far outnumber the stored ones.
        size = batch_rows(len(columns))
        stored = [name for name in columns if "\0" not in name]
        if not columns:
            yield from self.rows.batches(selection, [])
            return
        for batch in self.rows.batches(selection, list(dict.fromkeys([*stored, *self.transform.columns]))):
            for part in batch.slices(size):
                yield self.transform.applied(part).take(slice(None), columns)


@dataclass(frozen=True)
class _AfterTransform:
    transform: Transform
    row_filter: RowFilter

    @property
    def columns(self) -> list[str]:
        return [name for name in (*self.row_filter.columns, *self.transform.columns) if "\0" not in name]

    def keeps(self, batch: Batch) -> np.ndarray:
        return self.row_filter.keeps(self.transform.applied(batch))


def _count_classes(target: "Target", batch: Batch) -> np.ndarray:
    return np.bincount(target.outcomes(batch.columns), minlength=len(target.classes))


def _extended(columns: list[str], derive: Callable[[Batch], Columns], shard: Any) -> Rows:
    return shard.extended(derive, columns)


def _filtered(row_filter: RowFilter, shard: Any) -> Rows:
    return shard.where(row_filter)


def _slack(rank: int) -> float:
    return 8 * math.sqrt(rank) + 30


def _keys(rows: Selection, shard: Rows) -> np.ndarray:
    return np.concatenate([np.empty(0, np.uint64), *(batch.keys for batch in shard.batches(rows, []))])


def _summarise(rows: Selection, columns: list[str], function: Callable[[Batch], T], shard: Rows) -> T:
    return merge_all(map(function, shard.batches(rows, columns)))


def _count(rows: Selection, shard: Rows) -> int:
    return sum(map(len, shard.batches(rows, [])))


def _collect(rows: Selection, columns: list[str], shard: Rows) -> Batch | None:
    batches = list(shard.batches(rows, columns))
    return concatenate(batches) if batches else None


def _join(size: int | None, *pieces: Batch | None) -> Batch:
    present = [piece for piece in pieces if piece is not None]
    keys = np.concatenate([piece.keys for piece in present])
    order = np.argsort(keys)[:size]
    # Column by column, so that the rows are never in memory three times.
    columns = {name: np.concatenate([piece[name] for piece in present])[order] for name in present[0].columns}
    return Batch(columns, keys[order], np.concatenate([piece.coordinates for piece in present])[order])
