"""The process that hosts a local cluster. It ends, and cleans up, when its standard input closes.

Being a process of its own, it needs no `__main__` guard in the user's script, takes no Ctrl-C meant for the
client, and removes its scratch files even if the client is killed.
"""

import asyncio
import json
import multiprocessing.util
import os
import shutil
import sys
import tempfile
from contextlib import suppress
from typing import Any

_FORKS = sys.platform == "linux"
"""Windows cannot, and on a Mac it is not safe once the system's libraries are loaded."""
_LONGEST_SOCKET_FOLDER = 60
_LEAST_DEFAULT_MEMORY = 1_200_000_000
"""Room for a whole block, so that one worker grows the trees and XGBoost opens no port."""


def main() -> None:
    options = json.loads(sys.stdin.readline())
    if _FORKS and len(tempfile.gettempdir()) > _LONGEST_SOCKET_FOLDER:
        tempfile.tempdir = "/tmp"
    sockets = multiprocessing.util.get_temp_dir()
    try:
        if _FORKS:
            from multiprocessing import forkserver

            # Workers fork from one process that pays for the imports, while this one starts the scheduler.
            forkserver.set_forkserver_preload(["tallwide.preload"])
            forkserver.ensure_running()
        asyncio.new_event_loop().run_until_complete(_serve(options))
    except BaseException as error:
        with suppress(OSError):
            print(json.dumps({"error": repr(error)}), flush=True)
    finally:
        _kill_workers()
        for folder in (options["scratch"], sockets):
            shutil.rmtree(folder, ignore_errors=True)
        os._exit(0)


def _kill_workers() -> None:
    import psutil

    for child in psutil.Process().children(recursive=True):
        # The resource tracker stays a moment longer, to remove the workers' semaphores.
        with suppress(psutil.Error):
            if "resource_tracker" not in " ".join(child.cmdline()):
                child.kill()


async def _serve(options: dict[str, Any]) -> None:
    import dask
    from dask.system import CPU_COUNT
    from distributed import Nanny, Scheduler, Security
    from distributed.system import MEMORY_LIMIT

    most = min(options["most_workers"], MEMORY_LIMIT // _LEAST_DEFAULT_MEMORY)
    workers = options["workers"] or max(1, min(CPU_COUNT // (options["threads"] or 1), most))
    routes = dask.config.get("distributed.scheduler.http.routes")
    dask.config.set(
        {
            "temporary-directory": options["scratch"],
            "distributed.worker.multiprocessing-method": "forkserver" if _FORKS else "spawn",
            # Our tasks bound their own memory. Pausing one worker would stall the rest.
            **{f"distributed.worker.memory.{name}": False for name in ("target", "spill", "pause")},
            "distributed.worker.profile.enabled": False,
            # At Dask's 20 ms, three idle processes take a tenth of a core.
            "distributed.admin.tick.interval": "500ms",
            "distributed.worker.http.routes": [],
            "distributed.scheduler.http.routes": [*routes, "tallwide.execution.dashboard"],
            "distributed.scheduler.active-memory-manager.start": False,
        }
    )
    security = Security.temporary()
    scheduler = await Scheduler(
        host="127.0.0.1",
        port=0,
        protocol="tls",
        security=security,
        dashboard=False,
        dashboard_address="127.0.0.1:0",
    )
    nannies = [
        Nanny(
            scheduler.address,
            host="127.0.0.1",
            protocol="tls",
            security=security,
            nthreads=options["threads"] or max(1, CPU_COUNT // workers),
            memory_limit=options["memory_limit"] or MEMORY_LIMIT // workers,
            name=index,
            dashboard_address="127.0.0.1:0",
        )
        for index in range(workers)
    ]
    credentials = {"certificate": security.tls_client_cert, "key": security.tls_client_key}
    print(json.dumps({"address": scheduler.address, "workers": workers, **credentials}), flush=True)
    client_gone: Any = asyncio.get_running_loop().run_in_executor(None, sys.stdin.read)
    if not options["dashboard"]:
        scheduler.http_server.stop()
    await asyncio.wait([client_gone, asyncio.gather(*nannies)], return_when=asyncio.FIRST_COMPLETED)
    for nanny in nannies:
        if hasattr(nanny, "http_server"):
            nanny.http_server.stop()
    await client_gone


if __name__ == "__main__":
    main()
