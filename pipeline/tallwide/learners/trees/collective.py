"""Running one step on all workers at once, joined by XGBoost's own channel."""

import os
import socket
import sys
import time
from collections.abc import Callable, Iterator, Sequence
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


def run_collective(dataset: Dataset, step: Callable[..., Any], *handles: Sequence[Any]) -> Any:
    """The first worker's result. The channel is open only while the step runs."""
    if not isinstance(dataset, ClusterDataset) or len(dataset.shards) == 1:
        return dataset.fetch(dataset.each(step, *handles))[0]
    settings, ranks = dataset.workers.settings, range(len(dataset.shards))
    with _ports_to_ourselves(dataset):
        ports = (
            range(settings.tracker_port, settings.tracker_port + settings.port_count)
            if settings.tracker_port
            else None
        )
        tracker = dataset.workers.submit(partial(_start_tracker, len(ranks), ports), on=dataset.addresses[0])
        address = dataset.workers.result(
            dataset.workers.submit(_tracker_address, tracker, on=dataset.addresses[0])
        )
        address["dmlc_timeout"] = round(3 * settings.hang_seconds)
        channels = [address | {"dmlc_task_id": f"{rank:06}"} for rank in ranks]
        trackers = [tracker] + [None] * (len(ranks) - 1)
        seats = (channels, list(_worker_ports(dataset)), _cores(dataset), trackers)
        return dataset.fetch(dataset.each(partial(_joined, step), *seats, *handles))[0]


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


def _start_tracker(workers: int, ports: range | None) -> list[Any]:
    from distributed import get_worker
    from distributed.comm import get_address_host
    from xgboost.tracker import RabitTracker

    host = get_address_host(get_worker().address)
    port = _free_port(ports, "cluster.tracker_port") if ports else 0
    tracker = RabitTracker(n_workers=workers, host_ip=host, port=port, sortby="task", timeout=_JOIN_SECONDS)
    tracker.start()
    # In a list, so that the last step can close it at once.
    return [tracker]


def _tracker_address(tracker: list[Any]) -> dict[str, Any]:
    return tracker[0].worker_args()


def _joined(
    step: Callable[..., Any],
    channel: dict[str, Any],
    ports: range | None,
    cores: set[int],
    tracker: list[Any] | None,
    *own: Any,
) -> Any:
    from distributed import secede
    from xgboost.collective import CommunicatorContext
    from xgboost.core import XGBoostError

    # Waiting for other workers must not hold this worker's thread, or two jobs could wait for each other.
    secede()
    if ports is not None:
        channel = channel | {"dmlc_worker_port": _free_port(ports, "cluster.worker_port")}
    try:
        with _running_on(cores), CommunicatorContext(**channel):
            result = step(*own)
        if tracker is None:
            return None
        tracker[0].wait_for(_JOIN_SECONDS)
        tracker.pop().free()
    except XGBoostError as error:
        if "collective" not in str(error):
            raise
        raise WorkerLost("XGBoost's channel between the workers broke, or a firewall blocks it.") from None
    return result
