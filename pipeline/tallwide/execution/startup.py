"""Waiting for workers, and checking that they can do the job."""

import itertools
import os
import shutil
import socket
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from distributed import Client, Future, secede

from tallwide import progress
from tallwide.errors import InputError, TallwideError
from tallwide.execution.dask_workers import DaskWorkers, is_wanted, worker_states
from tallwide.execution.workers import WorkerInfo
from tallwide.settings.schema import ClusterSettings

_RESTART_SECONDS = 5
_TASKS_FOR_A_THREAD = 10
"""By default, Dask expects a new task to take half a second, and gives a thread five seconds of work."""
_FIRST = 1_000


@contextmanager
def workers_for_a_job(
    client: Client, settings: ClusterSettings, wanted: int, least: int, ours: bool
) -> Iterator[DaskWorkers]:
    """`ours` says that we started the workers, from this very code, and that a lost one is restarted."""
    demand: list[Future] = []
    with ExitStack() as stack:
        try:
            workers = _checked(
                client, settings, _arrived(client, settings, wanted, least, ours, demand), ours
            )
            workers = workers if ours else stack.enter_context(_reserved(workers))
        finally:
            for future in demand:
                future.release()
        yield workers


def _arrived(
    client: Client, settings: ClusterSettings, wanted: int, least: int, ours: bool, demand: list[Future]
) -> list[str]:
    """An adaptive cluster grows only for tasks that wait. So `demand` gets some that can run nowhere."""
    started = time.monotonic()
    while len(present := [it for it in worker_states(client, settings) if it.paused is None]) < wanted:
        waited = time.monotonic() - started
        if len(present) >= least and (not ours or waited > _RESTART_SECONDS):
            break
        if waited > settings.wait_seconds:
            paused = len(worker_states(client, settings)) - len(present)
            raise TallwideError(
                f"Only {len(present)} of {wanted} workers came within cluster.wait_seconds = "
                f"{settings.wait_seconds:g}."
                + f" {paused} more are paused for lack of memory."
                * (paused > 0)
            )
        if not ours:
            count = _TASKS_FOR_A_THREAD * wanted * max([1, *(it.threads for it in present)]) - len(demand)
            demand += client.map(abs, range(count), resources={"tallwide-demand": 1}, pure=False)
        time.sleep(0.02 if ours else 0.2)
    return [it.address for it in present]


@contextmanager
def _reserved(workers: DaskWorkers) -> Iterator[DaskWorkers]:
    """Those that are not busy with other people's long tasks, unless all are.

    Each runs a task that does nothing. An adaptive cluster would otherwise retire it, and its rows.
    """
    client, deadline = workers.client, time.monotonic() + workers.settings.hang_seconds / 2
    holders = {
        it: client.submit(_hold, workers=[it], priority=_FIRST, key=f"tallwide-reserved-{uuid.uuid4().hex}")
        for it in workers.addresses
    }
    try:
        free: set[str] = set()
        for pause in itertools.chain([0.002] * 10, itertools.repeat(0.1)):
            time.sleep(pause)
            states = worker_states(client, workers.settings)
            free = {
                it.address for it in states if it.address in holders and holders[it.address].key in it.seceded
            }
            if len(free) == len(holders) or time.monotonic() > deadline:
                break
        if len(free) < len(holders):
            what = "They are left out." if free else "Waiting for them."
            progress.say(f"{len(holders) - len(free)} of the workers are busy with other tasks. {what}")
        yield (
            DaskWorkers(client, [it for it in workers.infos if it.address in free], workers.settings)
            if free
            else workers
        )
    finally:
        for future in holders.values():
            future.release()


def _hold() -> None:
    secede()
    while is_wanted():
        time.sleep(0.1)


def _checked(client: Client, settings: ClusterSettings, present: list[str], ours: bool) -> DaskWorkers:
    unknown = DaskWorkers(client, [WorkerInfo(address, 1, None, 0, "") for address in present], settings)
    if not ours:
        software = unknown.checked_call(partial(client.run, _software(), workers=present))
        _check_software(
            software | {"The scheduler": unknown.checked_call(partial(client.run_on_scheduler, _software()))}
        )
    described = unknown.checked_call(partial(client.run, _set_up, ours, workers=present))
    return DaskWorkers(
        client, [WorkerInfo(address, **described[address]) for address in present], settings, ours
    )


def _software() -> Callable[[], dict[str, str]]:
    # Nested, so that it travels by value to processes that may lack this package.
    def software() -> dict[str, str]:
        import sys
        from importlib import metadata

        found = {"Python": "{}.{}".format(*sys.version_info)}
        for name, parts in (
            ("xgboost", 2),
            ("xgboost-cpu", 2),
            ("numpy", 1),
            ("pyarrow", 1),
            ("distributed", 2),
        ):
            for distribution in list(metadata.distributions(name=name))[:1]:
                found.setdefault(name.removesuffix("-cpu"), ".".join(distribution.version.split(".")[:parts]))
        try:
            from tallwide.execution.checkpoints import code_fingerprint
        except ImportError:
            return found
        return found | {"tallwide": f"code {code_fingerprint()[:8]}"}

    return software


def _check_software(found: Mapping[str, Mapping[str, str]]) -> None:
    ours = _software()()
    for process, theirs in found.items():
        if differing := [name for name in ours if theirs.get(name) != ours[name]]:
            details = "; ".join(
                f"{name} is {theirs.get(name, 'missing')} there and {ours[name]} here" for name in differing
            )
            who = process if process.startswith("The") else f"Worker {process}"
            raise InputError(
                f"{who} does not run the same software: {details}. Install the same everywhere, "
                "and restart it."
            )


def _set_up(ours: bool, dask_worker: Any) -> dict[str, Any]:
    from tallwide.execution import spill

    if ours:
        # Nothing uses a local worker's web server, and it asks for no credentials.
        dask_worker.http_server.stop()
    folder = spill.use_directory(dask_worker.local_directory)
    return {
        "threads": dask_worker.state.nthreads,
        "memory_limit": dask_worker.memory_manager.memory_limit,
        "free_scratch": shutil.disk_usage(folder).free,
        "scratch_device": f"{socket.gethostname()}:{os.stat(folder).st_dev}",
    }
