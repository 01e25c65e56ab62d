"""Where fits run: side by side in memory if their rows are few, or else each on the whole cluster."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, partial
from typing import Any, TypeVar, cast

from tallwide.data.batch import AnyOf, Batch, Selection
from tallwide.data.dataset import ClusterDataset, Dataset, LocalDataset
from tallwide.sizes import gathered_rows

T = TypeVar("T")


def memory_rows(columns: int, jobs: int = 2) -> int:
    """A lone fit leaves other machines idle, so it moves to the cluster sooner."""
    return gathered_rows(columns) * min(jobs, 2)


class FitRunner:
    """Runs jobs that take a `Dataset` and need only these parts and columns of it."""

    def __init__(
        self, dataset: Dataset, parts: Iterable[Selection], columns: Sequence[str], jobs: int = 2
    ) -> None:
        self._dataset = cast(ClusterDataset, dataset)
        self._parts, self._columns, self._alone = tuple(dict.fromkeys(parts)), columns, jobs == 1
        most, rows = memory_rows(len(columns), jobs), AnyOf(parts=self._parts)
        self.gathers = isinstance(dataset, ClusterDataset) and dataset.count(rows) <= most
        self.at_once: int = self._dataset.workers.threads if self.gathers else 1

    @cached_property
    def _gathered(self) -> Any:
        workers, batch = self._dataset.workers, self._dataset.gather_all(self._parts, self._columns)
        # Dask sends a task where its data is, so every worker needs a copy to be given any.
        workers.wait([workers.submit(len, batch, on=it) for it in workers.addresses if not self._alone])
        return batch

    def completed(
        self, jobs: Iterable[Callable[..., T]], *shared: Any, **from_here: Any
    ) -> Iterator[tuple[int, T]]:
        """Each job's position and result, as it finishes. `shared` arguments are sent only once.

        Only jobs that run from this process get the keywords `from_here`.
        """
        if not self.gathers:
            yield from enumerate(job(self._dataset, *shared, **from_here) for job in jobs)
            return
        workers = self._dataset.workers
        handles = list(map(workers.share, shared))
        threads = self._dataset.threads_of_first if self._alone else 1
        futures = (workers.submit(partial(_in_memory, it, threads), self._gathered, *handles) for it in jobs)
        for position, future in workers.completed(futures, window=self.at_once):
            yield position, workers.result(future)

    def map(self, jobs: Iterable[Callable[..., T]], *shared: Any, **from_here: Any) -> list[T]:
        results = dict(self.completed(jobs, *shared, **from_here))
        return [results[position] for position in range(len(results))]


def _in_memory(job: Callable[..., T], threads: int, batch: Batch, *shared: Any) -> T:
    return job(LocalDataset(batch, threads), *shared)
