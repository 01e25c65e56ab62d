"""Threads of the calling process as workers, for a table that is not worth a cluster's start."""

import os
import shutil
import tempfile
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from typing import Any
from weakref import WeakSet

from dask.system import CPU_COUNT
from threadpoolctl import threadpool_limits

from tallwide.execution import cancelling, imports, spill
from tallwide.execution.local import MOST_DEFAULT_WORKERS, scratch_folder
from tallwide.execution.workers import WorkerInfo, Workers
from tallwide.settings.schema import ClusterSettings


class ThreadWorkers(Workers):
    """Each takes its tasks in order, so a task may simply wait for the earlier ones that it needs."""

    in_process = True

    def __init__(self, settings: ClusterSettings) -> None:
        folder, count = (
            scratch_folder(settings) or tempfile.gettempdir(),
            min(CPU_COUNT, MOST_DEFAULT_WORKERS),
        )
        disk = shutil.disk_usage(folder).free, str(os.stat(folder).st_dev)
        infos = [WorkerInfo(f"thread {it}", CPU_COUNT // count, None, *disk) for it in range(count)]
        super().__init__(infos, settings, ours=True)
        self._stack, self._closed = ExitStack(), threading.Event()
        imports.import_xgboost()
        # With several threads, a matrix product adds in another order than on a cluster's workers. And
        # OpenMP slows down once its teams, which each thread has its own of, outnumber the cores.
        self._stack.enter_context(threadpool_limits(1))
        self._pools = {
            it: ThreadPoolExecutor(1, "tallwide", _set_up, (folder, self._closed)) for it in self.addresses
        }
        self._tasks = {it: WeakSet[Future]() for it in self.addresses}

    def submit(self, function: Callable[..., Any], *args: Any, on: str | None = None) -> Future:
        on = on or min(self.addresses, key=lambda it: sum(not task.done() for task in self._tasks[it]))
        self._tasks[on].add(future := self._pools[on].submit(_call, function, args))
        return future

    def share(self, value: Any) -> Future:
        (future := Future[Any]()).set_result(value)
        return future

    def gather(self, futures: Sequence[Future]) -> list[Any]:
        return [it.result() for it in futures]

    def succeeded(self, future: Future) -> bool:
        return future.exception() is None

    def check_health(self) -> None:
        """A thread cannot be lost."""

    def close(self) -> None:
        self._closed.set()
        for pool in self._pools.values():
            pool.shutdown(wait=False, cancel_futures=True)
        self._stack.close()


def _set_up(folder: str, closed: threading.Event) -> None:
    import xgboost

    cancelling.cancel_when(closed)
    spill.use_directory_in_thread(folder)
    xgboost.set_config(nthread=1)


def _call(function: Callable[..., Any], args: Sequence[Any]) -> Any:
    return function(*map(_resolved, args))


def _resolved(it: Any) -> Any:
    if isinstance(it, dict):
        return {name: _resolved(each) for name, each in it.items()}
    return it.result() if isinstance(it, Future) else list(map(_resolved, it)) if type(it) is list else it
