"""Jobs that outlive the terminal. Each runs beside the scheduler, so losing a worker cannot end it.

The functions here run on the scheduler, which remembers its jobs for as long as it lives.
"""

import json
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from typing import IO, Any

from tallwide.errors import InputError, suggestion

_LOG_BYTES = 1_000_000
_STATES = {None: "running", 0: "done", 130: "cancelled", -15: "cancelled"}


@dataclass(frozen=True)
class _Job:
    command: str
    process: subprocess.Popen[bytes]
    result: IO[bytes]
    log: IO[bytes]


def start(name: str, command: str, settings: dict[str, Any], dask_scheduler: Any) -> dict[str, Any]:
    security = dask_scheduler.security
    cluster = settings.get("cluster", {}) | {"address": dask_scheduler.address, "tls": {}}
    if dask_scheduler.address.startswith("tls"):
        cluster["tls"] = {
            "ca_file": security.tls_ca_file,
            "cert": security.tls_scheduler_cert,
            "key": security.tls_scheduler_key,
        }
    result, log = tempfile.TemporaryFile(), tempfile.TemporaryFile()  # noqa: SIM115
    # The settings go through a pipe, since they may hold credentials.
    line = [sys.executable, "-P", "-m", "tallwide", "submit", "-", "--json"]
    process = subprocess.Popen(line, stdin=subprocess.PIPE, stdout=result, stderr=log, start_new_session=True)
    assert process.stdin
    with process.stdin:
        process.stdin.write(json.dumps(settings | {"cluster": cluster}).encode())
    _jobs(dask_scheduler)[name] = _Job(command, process, result, log)
    return act("status", name, dask_scheduler)


def act(action: str, name: str | None, dask_scheduler: Any) -> dict[str, Any]:
    """Without a name, the latest job."""
    jobs = _jobs(dask_scheduler)
    if action == "list":
        return {"jobs": [_status(*item) for item in jobs.items()]}
    if not jobs:
        raise InputError("This scheduler has no detached jobs.")
    if (name := name or list(jobs)[-1]) not in jobs:
        raise InputError(f"This scheduler has no job {name!r}. {suggestion(name, jobs)}")
    job = jobs[name]
    if action == "cancel":
        job.process.terminate()
    status = _status(name, job)
    if action == "log":
        return status | {"log": _tail(job.log)}
    printed = _tail(job.result, sys.maxsize) if status["state"] != "running" else ""
    error = _tail(job.log).strip().rpartition("\n")[2] if status["state"] == "failed" else None
    return status | {"result": json.loads(printed or "null"), "error": error}


def _jobs(scheduler: Any) -> dict[str, _Job]:
    return vars(scheduler).setdefault("tallwide_jobs", {})


def _status(name: str, job: _Job) -> dict[str, Any]:
    code = job.process.poll()
    return {"job": name, "runs": job.command, "state": _STATES.get(code, "failed"), "exit_code": code}


def _tail(file: IO[bytes], most: int = _LOG_BYTES) -> str:
    # By position, since the job writes through the same offset.
    size = os.fstat(file.fileno()).st_size
    return os.pread(file.fileno(), min(size, most), max(size - most, 0)).decode(errors="replace")
