"""A cluster on this machine: on loopback, with TLS credentials that exist only in memory."""

import json
import os
import subprocess
import sys
import tempfile
from typing import TYPE_CHECKING

from tallwide.errors import InputError, TallwideError
from tallwide.settings.schema import ClusterSettings

if TYPE_CHECKING:
    from distributed import Client

MOST_DEFAULT_WORKERS = 8
_WORKER_ENVIRONMENT = {
    # Freed memory goes back to the system, so that a worker's size follows the block.
    "MALLOC_ARENA_MAX": "2",
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(96 << 20),
    "ARROW_DEFAULT_MEMORY_POOL": "system",
    "OMP_NUM_THREADS": "1",
    # Threads that spin for long starve each other on a busy machine.
    "GOMP_SPINCOUNT": "20000",
    "OPENBLAS_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "PYTHONHASHSEED": "0",
}


def scratch_folder(settings: ClusterSettings) -> str | None:
    if not settings.scratch:
        return None
    try:
        os.makedirs(settings.scratch, exist_ok=True)
        tempfile.TemporaryFile(dir=settings.scratch).close()
    except OSError as error:
        raise InputError(
            f"cluster.scratch = {settings.scratch!r} cannot be written: {error.strerror}."
        ) from None
    return os.path.abspath(settings.scratch)


class LocalCluster:
    """Starts at once and in the background, while the client reads the data's footers."""

    def __init__(self, settings: ClusterSettings) -> None:
        scratch = tempfile.mkdtemp(prefix="tallwide-", dir=scratch_folder(settings))
        options = settings.model_dump(include={"workers", "threads", "memory_limit", "dashboard"})
        options |= {"scratch": scratch, "most_workers": MOST_DEFAULT_WORKERS}
        self._host = subprocess.Popen(
            # -P keeps the working folder off the path, where a user's file could stand in for a library.
            [sys.executable, "-P", "-m", "tallwide.execution.host"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=None if os.environ.get("TALLWIDE_DEBUG") else subprocess.DEVNULL,
            env=os.environ | _WORKER_ENVIRONMENT | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
            start_new_session=True,
            text=True,
        )
        print(json.dumps(options), file=self._host.stdin, flush=True)

    def connect(self) -> "Client":
        from distributed import Client, Security

        assert self._host.stdout
        reply = json.loads(self._host.stdout.readline() or '{"error": "its process ended"}')
        if "error" in reply:
            raise TallwideError(
                f"The local cluster did not start: {reply['error']}. Set TALLWIDE_DEBUG=1 for its log."
            )
        self.workers = reply["workers"]
        security = Security(
            require_encryption=True,
            tls_ca_file=reply["certificate"],
            tls_client_cert=reply["certificate"],
            tls_client_key=reply["key"],
        )
        return Client(reply["address"], security=security, set_as_default=False, direct_to_workers=True)

    def close(self) -> None:
        self._host.communicate()
