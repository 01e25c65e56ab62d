"""Waiting for workers, and checking that they can do the job."""

import os
import shutil
import socket
import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from distributed import Client

from tallwide.errors import InputError, TallwideError
from tallwide.execution.dask_workers import DaskWorkers, working_addresses
from tallwide.execution.workers import WorkerInfo
from tallwide.settings.schema import ClusterSettings

_RESTART_SECONDS = 5


def wait_for_workers(
    client: Client, settings: ClusterSettings, wanted: int, least: int, ours: bool
) -> DaskWorkers:
    """`ours` says that we started the workers, from this very code, and that a lost one is restarted."""
    started = time.monotonic()
    while len(present := working_addresses(client, settings)) < wanted:
        waited = time.monotonic() - started
        if len(present) >= least and (not ours or waited > _RESTART_SECONDS):
            break
        if waited > settings.wait_seconds:
            raise TallwideError(
                f"Only {len(present)} of {wanted} workers came within cluster.wait_seconds = "
                f"{settings.wait_seconds:g}."
            )
        time.sleep(0.02 if ours else 0.2)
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
