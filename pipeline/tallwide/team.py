"""The Dask workers that one job runs on."""

import asyncio
import queue
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from distributed import Client, Future, KilledWorker

from tallwide import progress
from tallwide.errors import WorkerLost

_ROLL_CALL_SECONDS = 0.5


@dataclass(frozen=True)
class Member:
    address: str
    threads: int
    memory_limit: int | None
    free_scratch: int
    scratch_device: str


class Team:
    """Submits tasks and waits for them. Waiting raises `WorkerLost` rather than hang on a lost worker."""

    def __init__(self, client: Client, members: Sequence[Member]) -> None:
        self.client = client
        self.members = list(members)
        self.addresses = [member.address for member in members]
        self.threads = sum(member.threads for member in members)

    def submit(self, function: Callable[..., Any], *args: Any, on: str | None = None) -> Future:
        """Futures among `args` are resolved. Bind everything else with `partial`, which Dask leaves alone."""
        return self.client.submit(function, *args, workers=[on] if on else self.addresses, pure=False)

    def share(self, value: Any) -> Future:
        """Send a large value once, instead of with every task that needs it."""
        return self.client.scatter([value], workers=self.addresses, broadcast=True, hash=False)[0]

    def spread(self, sizes: Sequence[int]) -> list[str]:
        """A worker for each size, so that every thread gets an even share."""
        load = dict.fromkeys(self.members, 0)
        chosen = [""] * len(sizes)
        for index in sorted(range(len(sizes)), key=lambda index: -sizes[index]):
            member = min(load, key=lambda member: (load[member] + sizes[index]) / member.threads)
            load[member] += sizes[index]
            chosen[index] = member.address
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
        return self._fetch(list(futures))

    def result(self, future: Future) -> Any:
        return self.results([future])[0]

    def wait(self, futures: Iterable[Future]) -> None:
        for _ in self.completed(futures):
            pass

    def _fetch(self, futures: list[Future]) -> list[Any]:
        # A plain gather would wait for ever on a result that vanished with its worker.
        async def gather() -> list[Any]:
            return await self.client.gather(futures, asynchronous=True)

        pending = asyncio.run_coroutine_threadsafe(gather(), self.client.loop.asyncio_loop)
        try:
            while True:
                try:
                    return pending.result(_ROLL_CALL_SECONDS)
                except TimeoutError:
                    if pending.done():
                        raise
                    self.roll_call()
        finally:
            pending.cancel()

    def _next(self, finished: queue.SimpleQueue[int], running: dict[int, Future]) -> tuple[int, Future]:
        while True:
            try:
                position = finished.get(timeout=_ROLL_CALL_SECONDS)
                break
            except queue.Empty:
                self.roll_call()
        future = running.pop(position)
        if future.status != "finished":
            self.roll_call()
            try:
                self._fetch([future])
            except KilledWorker as error:
                raise WorkerLost(str(error)) from None
        return position, future

    def roll_call(self) -> None:
        if absent := set(self.addresses) - set(self.client.nthreads()):
            raise WorkerLost(f"Worker {min(absent)} left the cluster.")
