"""Running one step on all workers at once, joined by XGBoost's own channel."""

import asyncio
import os
import queue
import socket
import sys
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any, cast

from tallwide.data.dataset import ClusterDataset, Dataset
from tallwide.errors import InputError, WorkerLost

if TYPE_CHECKING:
    from tallwide.execution.dask_workers import DaskWorkers

_JOIN_SECONDS = 180
_PORT_SECONDS = 130
_seats: dict[str, queue.SimpleQueue[tuple[dict[str, Any], Any]]] = {}
"""On a worker: the steps that wait to be told where their tracker is."""
_trackers: dict[str, Any] = {}


def run_collective(dataset: Dataset, step: Callable[..., Any], *handles: Sequence[Any]) -> Any:
    """The first worker's result. The channel is open only while the step runs."""
    if not isinstance(dataset, ClusterDataset) or len(dataset.shards) == 1:
        return dataset.fetch(dataset.each(step, *handles))[0]
    workers, name = cast("DaskWorkers", dataset.workers), uuid.uuid4().hex
    settings, addresses = workers.settings, dataset.addresses

    def on(some: list[str], function: Callable[..., Any], *args: Any) -> list[Any]:
        """Outside the workers' threads, which other people's tasks may hold."""
        return list(
            workers.checked_call(partial(workers.client.run, function, name, *args, workers=some)).values()
        )

    with _ports_to_ourselves(dataset):
        seats = (range(len(addresses)), list(_worker_ports(dataset)), _cores(dataset))
        tasks = dataset.each(partial(_joined, name, step), *seats, *handles)
        # XGBoost's clocks start only once every worker has its turn, however long that takes.
        started = time.monotonic()
        while not all(on(addresses, _is_seated)):
            workers.gather([it for it in tasks if it.done()])
            time.sleep(min(0.001 + (time.monotonic() - started) / 10, 0.5))
            workers.check_health()
        first = settings.tracker_port
        (channel,) = on(
            addresses[:1], _start_tracker, len(addresses), first and range(first, first + settings.port_count)
        )
        on(addresses, _begin, channel | {"dmlc_timeout": round(3 * settings.hang_seconds)})
        return dataset.fetch(tasks)[0]


def _cores(dataset: ClusterDataset) -> list[set[int]]:
    """Cores of its own for each worker, if ours fill the machine.

    Workers wake each other at every split, and Linux then tends to run both on one core, in turn.
    """
    allowed = sorted(os.sched_getaffinity(0)) if dataset.workers.ours and sys.platform == "linux" else []
    cores = iter(allowed if len(allowed) == sum(dataset.threads) else [])
    return [set(islice(cores, threads)) for threads in dataset.threads]


@contextmanager
def _running_on(cores: set[int]) -> Iterator[None]:
    """This thread and those that it starts."""
    with ExitStack() as stack:
        if cores and sys.platform == "linux":
            stack.callback(os.sched_setaffinity, 0, os.sched_getaffinity(0))
            os.sched_setaffinity(0, cores)
        yield


def _worker_ports(dataset: ClusterDataset) -> Iterator[range | None]:
    """Workers that share a host share out the range."""
    from distributed.comm import get_address_host

    settings, hosts = dataset.workers.settings, list(map(get_address_host, dataset.addresses))
    for index, host in enumerate(hosts):
        first = settings.worker_port or 0
        ports = range(first + hosts[:index].count(host), first + settings.port_count, hosts.count(host))
        yield ports if first else None


def _free_port(ports: range, setting: str) -> int:
    """XGBoost cannot listen again on a port until the system has let it rest, for a minute or so."""
    deadline = time.monotonic() + _PORT_SECONDS
    while ports and time.monotonic() < deadline:
        for port in ports:
            with suppress(OSError, OverflowError), socket.socket() as probe:
                probe.bind(("", port))
                return port
        time.sleep(0.5)
    raise InputError(f"No port is free from {setting} on. Choose another, or raise cluster.port_count.")


@contextmanager
def _ports_to_ourselves(dataset: ClusterDataset) -> Iterator[None]:
    from distributed import Lock

    settings = dataset.workers.settings
    if not (settings.tracker_port or settings.worker_port):
        yield
        return
    with cast("DaskWorkers", dataset.workers).client.as_current():
        lock = Lock("tallwide-fixed-ports")
        while not lock.acquire(timeout=1):
            dataset.workers.check_health()
    try:
        yield
    finally:
        lock.release()


def _is_seated(name: str) -> bool:
    return name in _seats


async def _start_tracker(name: str, workers: int, ports: range | None, dask_worker: Any) -> dict[str, Any]:
    from distributed.comm import get_address_host
    from xgboost.tracker import RabitTracker

    def start() -> dict[str, Any]:
        host = get_address_host(dask_worker.address)
        port = _free_port(ports, "cluster.tracker_port") if ports else 0
        tracker = RabitTracker(
            n_workers=workers, host_ip=host, port=port, sortby="task", timeout=_JOIN_SECONDS
        )
        tracker.start()
        _trackers[name] = tracker
        return tracker.worker_args()

    return await asyncio.to_thread(start)


def _begin(name: str, channel: dict[str, Any]) -> None:
    _seats[name].put((channel, _trackers.pop(name, None)))


def _wait_to_begin(name: str) -> tuple[dict[str, Any], Any]:
    from tallwide.execution.dask_workers import is_wanted

    seat = _seats[name] = queue.SimpleQueue()
    try:
        while is_wanted():
            with suppress(queue.Empty):
                return seat.get(timeout=1)
        raise CancelledError
    finally:
        del _seats[name]
        _trackers.pop(name, None)


def _joined(
    name: str, step: Callable[..., Any], rank: int, ports: range | None, cores: set[int], *own: Any
) -> Any:
    from distributed import secede
    from xgboost.collective import CommunicatorContext
    from xgboost.core import XGBoostError

    # Waiting for other workers must not hold this worker's thread, or two jobs could wait for each other.
    secede()
    channel, tracker = _wait_to_begin(name)
    channel = channel | {"dmlc_task_id": f"{rank:06}"}
    if ports is not None:
        channel["dmlc_worker_port"] = _free_port(ports, "cluster.worker_port")
    try:
        with _running_on(cores), CommunicatorContext(**channel):
            result = step(*own)
        if tracker is None:
            return None
        tracker.wait_for(_JOIN_SECONDS)
        tracker.free()
    except XGBoostError as error:
        if "collective" not in str(error):
            raise
        raise WorkerLost("XGBoost's channel between the workers broke, or a firewall blocks it.") from None
    return result
