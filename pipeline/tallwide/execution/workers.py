"""The workers that one job runs on."""

import queue
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from tallwide import progress
from tallwide.settings.schema import ClusterSettings
from tallwide.summaries import merge_all

Future = Any
"""Dask's, or the standard library's."""
HEALTH_CHECK_SECONDS = 0.5
_FAN_IN = 4


@dataclass(frozen=True)
class WorkerInfo:
    address: str
    threads: int
    memory_limit: int | None
    free_scratch: int
    scratch_device: str


class Workers(ABC):
    """Submits tasks and waits for them."""

    in_process = False

    def __init__(self, infos: Sequence[WorkerInfo], settings: ClusterSettings, ours: bool) -> None:
        self.ours = ours
        """The workers are on this machine, and serve this job alone."""
        self.settings = settings
        self.infos = list(infos)
        self.addresses = [worker.address for worker in infos]
        self.threads = sum(worker.threads for worker in infos)

    @abstractmethod
    def submit(self, function: Callable[..., Any], *args: Any, on: str | None = None) -> Future:
        """Futures among `args` are resolved. Bind everything else with `partial`, which Dask leaves alone."""

    @abstractmethod
    def share(self, value: Any) -> Future:
        """Send a value once, instead of with every task that needs it."""

    @abstractmethod
    def gather(self, futures: Sequence[Future]) -> list[Any]:
        """The results of finished tasks, or the error of one."""

    @abstractmethod
    def succeeded(self, future: Future) -> bool: ...

    @abstractmethod
    def check_health(self) -> None: ...

    def merging(self, summaries: list[Future], until: int = 1) -> list[Future]:
        """Merges on the workers, a few at a time, until no more than `until` are left."""
        while len(summaries) > until:
            groups = (summaries[start : start + _FAN_IN] for start in range(0, len(summaries), _FAN_IN))
            summaries = [self.submit(merge_all, group) for group in groups]
        return summaries

    def spread(self, sizes: Sequence[int]) -> list[str]:
        """A worker for each size, so that every thread gets an even share."""
        load = dict.fromkeys(self.infos, 0)
        chosen = [""] * len(sizes)
        for index in sorted(range(len(sizes)), key=lambda index: -sizes[index]):
            worker = min(load, key=lambda worker: (load[worker] + sizes[index]) / worker.threads)
            load[worker] += sizes[index]
            chosen[index] = worker.address
        return chosen

    def completed(self, futures: Iterable[Future], window: int | None = None) -> Iterator[tuple[int, Future]]:
        """Each future and its position, as it finishes. At most `window` are drawn from `futures` ahead."""
        finished: queue.SimpleQueue[int] = queue.SimpleQueue()
        running: dict[int, Future] = {}
        for position, future in enumerate(futures):
            running[position] = future
            future.add_done_callback(lambda _, position=position: finished.put(position))
            if len(running) == window:
                yield self._next(finished, running)
        while running:
            yield self._next(finished, running)

    def results(self, futures: Sequence[Future], label: str | None = None) -> list[Any]:
        if label is None:
            self.wait(futures)
        else:
            with progress.stage(label, len(futures)) as advance:
                for _ in self.completed(futures):
                    advance(1)
        return self.gather(futures)

    def result(self, future: Future) -> Any:
        return self.results([future])[0]

    def wait(self, futures: Iterable[Future]) -> None:
        for _ in self.completed(futures):
            pass

    def _next(self, finished: queue.SimpleQueue[int], running: dict[int, Future]) -> tuple[int, Future]:
        while True:
            try:
                position = finished.get(timeout=HEALTH_CHECK_SECONDS)
                break
            except queue.Empty:
                self.check_health()
        future = running.pop(position)
        if not self.succeeded(future):
            self.gather([future])
        return position, future
