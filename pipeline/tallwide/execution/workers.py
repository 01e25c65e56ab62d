"""The Dask workers that one job runs on."""

import asyncio
import pickle
import queue
import time
import uuid
import warnings
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from dask.utils import funcname
from distributed import Client, Future, KilledWorker
from distributed.protocol.pickle import dumps

from tallwide import progress
from tallwide.errors import SchedulerLost, WorkerLost
from tallwide.settings.schema import ClusterSettings
from tallwide.summaries import merge_all

_HEALTH_CHECK_SECONDS = 0.5
_FAN_IN = 4


@dataclass(frozen=True)
class WorkerInfo:
    address: str
    threads: int
    memory_limit: int | None
    free_scratch: int
    scratch_device: str


class Workers:
    """Submits tasks and waits for them. No wait outlasts a lost or silent worker, or the scheduler."""

    def __init__(
        self, client: Client, infos: Sequence[WorkerInfo], settings: ClusterSettings, ours: bool = False
    ) -> None:
        self.ours = ours
        """The workers are on this machine, and serve this job alone."""
        self.client = client
        self.settings = settings
        self.infos = list(infos)
        self.addresses = [worker.address for worker in infos]
        self.threads = sum(worker.threads for worker in infos)

    def submit(self, function: Callable[..., Any], *args: Any, on: str | None = None) -> Future:
        """Futures among `args` are resolved. Bind everything else with `partial`, which Dask leaves alone."""
        if self.client.status != "running":
            raise SchedulerLost
        # As bytes, or the scheduler would stop to import XGBoost and all else that a task names.
        pickled, key = partial(_call_pickled, dumps(function)), f"{funcname(function)}-{uuid.uuid4().hex}"
        return self.client.submit(pickled, *args, key=key, workers=[on] if on else self.addresses)

    def share(self, value: Any) -> Future:
        """Send a value once, instead of with every task that needs it."""
        with warnings.catch_warnings():
            # A task, unlike scattered data, is simply run again if its worker is lost.
            warnings.filterwarnings("ignore", "Sending large graph")
            return self.submit(partial(_Shared, pickle.dumps(value)))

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
        return self.checked_call(partial(self.client.gather, list(futures)))

    def result(self, future: Future) -> Any:
        return self.results([future])[0]

    def wait(self, futures: Iterable[Future]) -> None:
        for _ in self.completed(futures):
            pass

    def checked_call(self, call: Callable[..., Awaitable[Any]]) -> Any:
        """The result of one of the client's methods, checking health while it waits."""
        pending = _begin(self.client, call)
        try:
            while True:
                try:
                    return pending.result(_HEALTH_CHECK_SECONDS)
                except Exception:
                    self.check_health()
                    if pending.done():
                        return pending.result()
        finally:
            pending.cancel()

    def check_health(self) -> None:
        if absent := set(self.addresses) - set(working_addresses(self.client, self.settings)):
            raise WorkerLost(f"Worker {min(absent)} died, left or stopped answering.")

    def _next(self, finished: queue.SimpleQueue[int], running: dict[int, Future]) -> tuple[int, Future]:
        while True:
            try:
                position = finished.get(timeout=_HEALTH_CHECK_SECONDS)
                break
            except queue.Empty:
                self.check_health()
        future = running.pop(position)
        if future.status != "finished":
            try:
                self.checked_call(partial(self.client.gather, [future]))
            except KilledWorker as error:
                raise WorkerLost(str(error)) from None
        return position, future


class _Shared:
    """Travels as bytes. Pickling the value anew, while a task fills its caches, could fail and hang Dask."""

    def __init__(self, pickled: bytes) -> None:
        self.pickled, self.value = pickled, pickle.loads(pickled)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Shared, (self.pickled,)


def _call_pickled(function: bytes, *args: Any) -> Any:
    def opened(it: Any) -> Any:
        return it.value if isinstance(it, _Shared) else list(map(opened, it)) if type(it) is list else it

    return pickle.loads(function)(*map(opened, args))


def working_addresses(client: Client, settings: ClusterSettings) -> list[str]:
    """Workers that are not leaving, and whose last heartbeat is recent."""
    if client.status != "running":
        raise SchedulerLost
    pending = _begin(client, partial(client.run_on_scheduler, _silences()))
    try:
        silences = pending.result(2 * settings.hang_seconds)
    except Exception:
        pending.cancel()
        raise SchedulerLost from None
    return sorted(address for address, seconds in silences.items() if seconds < settings.hang_seconds)


def _silences() -> Callable[..., dict[str, float]]:
    # Nested, so that it travels by value to a scheduler whose copy of this package is not yet checked.
    def silences(dask_scheduler: Any) -> dict[str, float]:
        staying = (it for it in dask_scheduler.workers.values() if it.status.name in ("running", "paused"))
        return {worker.address: time.time() - worker.last_seen for worker in staying}

    return silences


def _begin(client: Client, call: Callable[..., Awaitable[Any]]) -> Any:
    async def on_the_clients_loop() -> Any:
        return await call()

    loop: Any = client.loop
    return asyncio.run_coroutine_threadsafe(on_the_clients_loop(), loop.asyncio_loop)
