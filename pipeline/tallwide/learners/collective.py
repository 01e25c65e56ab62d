"""Running one step on all workers at once, joined by XGBoost's own channel."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from tallwide.data.pool import Pool

_JOIN_SECONDS = 120


def together(pool: Pool, step: Callable[..., Any], *handles: Sequence[Any]) -> Any:
    """The first worker's result. The channel is open only while the step runs."""
    workers = len(pool.shards)
    if workers == 1:
        return pool.fetch(pool.each(step, *handles))[0]
    with pool.exclusively():
        trackers = pool.each(partial(_start_tracker, workers), range(workers))
        (address,) = pool.fetch(pool.each(_tracker_address, trackers)[:1])
        results = pool.each(partial(_joined, step, address), range(workers), trackers, *handles)
        return pool.fetch(results)[0]


def _start_tracker(workers: int, rank: int) -> Any:
    from distributed import get_worker
    from distributed.comm import get_address_host
    from xgboost.tracker import RabitTracker

    if rank:
        return None
    host = get_address_host(get_worker().address)
    tracker = RabitTracker(n_workers=workers, host_ip=host, sortby="task", timeout=_JOIN_SECONDS)
    tracker.start()
    return tracker


def _tracker_address(tracker: Any) -> Any:
    return tracker and tracker.worker_args()


def _joined(step: Callable[..., Any], address: dict[str, Any], rank: int, tracker: Any, *own: Any) -> Any:
    from xgboost.collective import CommunicatorContext

    with CommunicatorContext(**address, dmlc_task_id=f"{rank:06}"):
        result = step(*own)
    if tracker is None:
        return None
    tracker.wait_for(_JOIN_SECONDS)
    return result
