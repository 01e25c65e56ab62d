"""Running one step on all workers at once, joined by XGBoost's own channel."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from tallwide.data.pool import ClusterPool, Pool
from tallwide.errors import InputError, WorkerLost

_JOIN_SECONDS = 180


def together(pool: Pool, step: Callable[..., Any], *handles: Sequence[Any]) -> Any:
    """The first worker's result. The channel is open only while the step runs."""
    if not isinstance(pool, ClusterPool) or len(pool.shards) == 1:
        return pool.fetch(pool.each(step, *handles))[0]
    settings, ranks = pool.team.settings, range(len(pool.shards))
    with _ports_to_ourselves(pool):
        trackers = pool.each(partial(_start_tracker, len(ranks), settings.tracker_port or 0), ranks)
        address = pool.team.result(pool.team.submit(_tracker_address, trackers[0], on=pool.addresses[0]))
        address["dmlc_timeout"] = round(3 * settings.hang_seconds)
        channels = [
            address | {"dmlc_task_id": f"{rank:06}"} | port
            for rank, port in zip(ranks, _worker_ports(pool), strict=True)
        ]
        return pool.fetch(pool.each(partial(_joined, step), channels, trackers, *handles))[0]


def _worker_ports(pool: ClusterPool) -> Iterator[dict[str, int]]:
    """Workers that share a host take consecutive ports."""
    from distributed.comm import get_address_host

    taken: Counter[str] = Counter()
    first = pool.team.settings.worker_port
    for host in map(get_address_host, pool.addresses):
        yield {"dmlc_worker_port": first + taken[host]} if first else {}
        taken[host] += 1


@contextmanager
def _ports_to_ourselves(pool: ClusterPool) -> Iterator[None]:
    from distributed import Lock

    settings = pool.team.settings
    if not (settings.tracker_port or settings.worker_port):
        yield
        return
    with pool.team.client.as_current():
        lock = Lock("tallwide-fixed-ports")
        while not lock.acquire(timeout=1):
            pool.team.roll_call()
    try:
        yield
    finally:
        lock.release()


def _start_tracker(workers: int, port: int, rank: int) -> Any:
    from distributed import get_worker
    from distributed.comm import get_address_host
    from xgboost.core import XGBoostError
    from xgboost.tracker import RabitTracker

    if rank:
        return None
    host = get_address_host(get_worker().address)
    try:
        tracker = RabitTracker(
            n_workers=workers, host_ip=host, port=port, sortby="task", timeout=_JOIN_SECONDS
        )
    except XGBoostError:
        raise InputError(
            f"XGBoost's tracker cannot listen on {host}:{port}. Choose another cluster.tracker_port."
        ) from None
    tracker.start()
    # In a list, so that the last step can close it at once.
    return [tracker]


def _tracker_address(tracker: list[Any]) -> dict[str, Any]:
    return tracker[0].worker_args()


def _joined(step: Callable[..., Any], channel: dict[str, Any], tracker: list[Any] | None, *own: Any) -> Any:
    from distributed import secede
    from xgboost.collective import CommunicatorContext
    from xgboost.core import XGBoostError

    # Waiting for other workers must not hold this worker's thread, or two jobs could wait for each other.
    secede()
    try:
        with CommunicatorContext(**channel):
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
