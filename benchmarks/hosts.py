"""A scheduler and workers as separate processes over TLS, each with a scratch folder of its own.

Given network namespaces, each also has a network stack and an address of its own.
"""

import socket
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Self

from distributed import Client, Security

_NOWHERE_SPECIAL = ("", "127.0.0.1")


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Hosts:
    def __init__(self, folder: Path, workers: int, places: Sequence[tuple[str, str]] = ()) -> None:
        """`places` gives a namespace and an address for the scheduler, then for each worker."""
        self.folder, self.count = folder, workers
        self._places = list(places) or [_NOWHERE_SPECIAL] * (workers + 1)
        self._started: list[subprocess.Popen] = []
        self.workers: list[subprocess.Popen] = []
        folder.mkdir(parents=True, exist_ok=True)
        self.security = Security.temporary()
        self.tls = {
            "ca_file": str(folder / "cert.pem"),
            "cert": str(folder / "cert.pem"),
            "key": str(folder / "key.pem"),
        }
        Path(self.tls["cert"]).write_text(self.security.tls_client_cert)
        Path(self.tls["key"]).write_text(self.security.tls_client_key)

    def __enter__(self) -> Self:
        port = free_port()
        self.address = f"tls://{self._places[0][1]}:{port}"
        self.scheduler = self._start(0, "distributed.cli.dask_scheduler", "--port", port, "--no-dashboard")
        self.workers = [self.add_worker(index) for index in range(self.count)]
        self.wait_for_workers()
        return self

    def __exit__(self, *error: object) -> None:
        for process in self._started:
            process.kill()
            process.wait()

    def add_worker(self, index: int, **options: object) -> subprocess.Popen:
        scratch = self.folder / f"scratch-{index}"
        flags = [
            "--nthreads",
            1,
            "--no-nanny",
            "--no-dashboard",
            "--memory-limit",
            "4GB",
            "--local-directory",
            scratch,
        ]
        return self._start(
            1 + index % self.count, "distributed.cli.dask_worker", self.address, *flags, **options
        )

    def wait_for_workers(self, count: int | None = None) -> None:
        with Client(self.address, security=self.security, set_as_default=False, timeout=60) as client:
            client.wait_for_workers(count or self.count, timeout=60)

    @property
    def settings(self) -> dict[str, object]:
        return {"address": self.address, "tls": self.tls}

    @property
    def flags(self) -> list[str]:
        return [
            "--scheduler",
            self.address,
            *(f"--set=cluster.tls.{name}={path}" for name, path in self.tls.items()),
        ]

    def _start(self, place: int, module: str, *arguments: object, **options: object) -> subprocess.Popen:
        namespace, host = self._places[place]
        line = [
            sys.executable,
            "-m",
            module,
            *arguments,
            "--host",
            host,
            "--protocol",
            "tls",
            "--dashboard-address",
            f"{host}:0",
        ]
        line += [
            "--tls-ca-file",
            self.tls["ca_file"],
            "--tls-cert",
            self.tls["cert"],
            "--tls-key",
            self.tls["key"],
        ]
        with (self.folder / f"{len(self._started)}.log").open("w") as log:
            inside = ["ip", "netns", "exec", namespace] if namespace else []
            self._started.append(
                subprocess.Popen(
                    [*inside, *map(str, line)], stdout=log, stderr=log, cwd=self.folder, **options
                )
            )
        return self._started[-1]
