"""The workers of a Dask cluster."""

import asyncio
import pickle
import time
import uuid
import warnings
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from dask.utils import funcname
from distributed import Client, Future, KilledWorker, get_worker
from distributed.protocol.pickle import dumps

from tallwide.errors import SchedulerLost, WorkerLost
from tallwide.execution.workers import HEALTH_CHECK_SECONDS, WorkerInfo, Workers
from tallwide.settings.schema import ClusterSettings


class DaskWorkers(Workers):
    """No wait outlasts a lost or silent worker, or the scheduler."""

    def __init__(
        self, client: Client, infos: Sequence[WorkerInfo], settings: ClusterSettings, ours: bool = False
    ) -> None:
        super().__init__(infos, settings, ours)
        self.client = client

    def submit(self, function: Callable[..., Any], *args: Any, on: str | None = None) -> Future:
        if self.client.status != "running":
            raise SchedulerLost
        # As bytes, or the scheduler would stop to import XGBoost and all else that a task names.
        pickled, key = partial(_call_pickled, dumps(function)), f"{funcname(function)}-{uuid.uuid4().hex}"
        return self.client.submit(pickled, *args, key=key, workers=[on] if on else self.addresses)

    def share(self, value: Any) -> Future:
        with warnings.catch_warnings():
            # A task, unlike scattered data, is simply run again if its worker is lost.
            warnings.filterwarnings("ignore", "Sending large graph")
            return self.submit(partial(_Shared, pickle.dumps(value)))

    def gather(self, futures: Sequence[Future]) -> list[Any]:
        try:
            return self.checked_call(partial(self.client.gather, list(futures)))
        except KilledWorker as error:
            raise WorkerLost(str(error)) from None

    def succeeded(self, future: Future) -> bool:
        return future.status == "finished"

    def checked_call(self, call: Callable[..., Awaitable[Any]]) -> Any:
        """The result of one of the client's methods, checking health while it waits."""
        pending = _begin(self.client, call)
        try:
            while True:
                try:
                    return pending.result(HEALTH_CHECK_SECONDS)
                except Exception:
                    self.check_health()
                    if pending.done():
                        return pending.result()
        finally:
            pending.cancel()

    def check_health(self) -> None:
        paused = {it.address: it.paused or 0 for it in worker_states(self.client, self.settings)}
        for address in self.addresses:
            if address not in paused:
                raise WorkerLost(f"Worker {address} died, left or stopped answering.")
            if paused[address] > self.settings.hang_seconds:
                raise WorkerLost(f"Worker {address} has paused for lack of memory.")


class WorkerState(NamedTuple):
    address: str
    threads: int
    paused: float | None
    """For how many seconds."""
    seceded: list[str]
    """The running tasks that hold none of its threads."""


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


def is_wanted() -> bool:
    """Of the task that calls it. Dask cannot stop one that runs."""
    worker = get_worker()
    task = worker.state.tasks.get(worker.get_current_task())
    return task is not None and task.state != "cancelled" and worker.status.name in ("running", "paused")


def worker_states(client: Client, settings: ClusterSettings) -> list[WorkerState]:
    """Of workers that are not leaving, and whose last heartbeat is recent."""
    if client.status != "running":
        raise SchedulerLost
    pending = _begin(client, partial(client.run_on_scheduler, _states(), settings.hang_seconds))
    try:
        return [WorkerState(*it) for it in sorted(pending.result(2 * settings.hang_seconds))]
    except Exception:
        pending.cancel()
        raise SchedulerLost from None


def _states() -> Callable[..., list[tuple[Any, ...]]]:
    # Nested, so that it travels by value to a scheduler whose copy of this package is not yet checked.
    def states(most_silence: float, dask_scheduler: Any) -> list[tuple[Any, ...]]:
        now, found = time.time(), []
        for it in dask_scheduler.workers.values():
            # Dask does not record since when.
            since = it.extra["tallwide_paused"] = (
                it.extra.get("tallwide_paused") or now if it.status.name == "paused" else None
            )
            if it.status.name in ("running", "paused") and now - it.last_seen < most_silence:
                found.append(
                    (it.address, it.nthreads, since and now - since, [task.key for task in it.long_running])
                )
        return found

    return states


def _begin(client: Client, call: Callable[..., Awaitable[Any]]) -> Any:
    async def on_the_clients_loop() -> Any:
        return await call()

    loop: Any = client.loop
    return asyncio.run_coroutine_threadsafe(on_the_clients_loop(), loop.asyncio_loop)
