"""Reaching a cluster for the length of one job."""

import os
import shutil
import socket
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any

from tallwide import progress
from tallwide.cluster.local import LocalCluster
from tallwide.errors import InputError, TallwideError
from tallwide.settings.schema import Cluster
from tallwide.storage import redact

if TYPE_CHECKING:
    from distributed import Client

    from tallwide.team import Team


@contextmanager
def session(settings: Cluster) -> Iterator[Callable[[], "Team"]]:
    """Yields a function that returns the team. What this starts, it also stops."""
    with ExitStack() as stack:
        client = None if settings.address else callers_client()
        local = None
        if client is None and not settings.address:
            local = LocalCluster(settings)
            stack.callback(local.close)

        def team() -> "Team":
            nonlocal client
            if client is None:
                client = local.connect() if local else _connect(settings)
                stack.callback(client.close, timeout=5)
                if settings.dashboard:
                    progress.say(f"Dashboard: {redact(client.dashboard_link)}")
            return _muster(client, local.workers if local else settings.workers or 1, settings.wait_seconds)

        yield team


def callers_client() -> "Client | None":
    if "distributed" not in sys.modules:
        return None
    try:
        return sys.modules["distributed"].get_client()
    except ValueError:
        return None


def _connect(settings: Cluster) -> "Client":
    from distributed import Client

    try:
        return Client(settings.address, timeout=min(settings.wait_seconds, 10), set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise InputError(
            redact(f"Cannot reach the scheduler at {settings.address} (cluster.address): {error}")
        ) from None


def _muster(client: "Client", wanted: int, seconds: float) -> "Team":
    from tallwide.team import Member, Team

    deadline = time.monotonic() + seconds
    while (present := len(client.nthreads())) < wanted:
        if time.monotonic() > deadline:
            raise TallwideError(
                f"Only {present} of {wanted} workers came within cluster.wait_seconds = {seconds:g}."
            )
        time.sleep(0.02)
    described = client.run(_describe_worker)
    return Team(client, [Member(address, **described[address]) for address in sorted(described)])


def _describe_worker(dask_worker: Any) -> dict[str, Any]:
    from tallwide.data import scratch

    folder = scratch.use_directory(dask_worker.local_directory)
    return {
        "threads": dask_worker.state.nthreads,
        "memory_limit": dask_worker.memory_manager.memory_limit,
        "free_scratch": shutil.disk_usage(folder).free,
        "scratch_device": f"{socket.gethostname()}:{os.stat(folder).st_dev}",
    }
