"""Reaching a cluster for the length of one job: the caller's, one by address or class, or a local one.

A small job that names none runs in threads instead.
"""

import asyncio
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from types import TracebackType
from typing import TYPE_CHECKING, Self

from tallwide import progress
from tallwide.errors import InputError
from tallwide.execution.launching import launched, security_of, workers_asked_for
from tallwide.execution.local import LocalCluster
from tallwide.settings.schema import ClusterSettings
from tallwide.storage import redact

if TYPE_CHECKING:
    from distributed import Client, Security

    from tallwide.execution.workers import Workers

_CONNECT_SECONDS = 10


class Session:
    """What a session starts, it also stops."""

    def __init__(self, settings: ClusterSettings, is_small: Callable[[], bool] = lambda: False) -> None:
        """`is_small` says whether the job could do without a cluster. It is asked only if none is named."""
        self._settings, self._is_small = settings, is_small
        self._threads: Workers | None = None
        self._stack = ExitStack()
        self._local: LocalCluster | None = None
        self._client = None if settings.address or settings.cluster_class else callers_client()
        self._waited, self._reserved, self._launched = False, ExitStack(), 0

    def __enter__(self) -> Self:
        settings = self._settings
        if self._client or settings.address or settings.cluster_class:
            return self
        wants_dashboard = settings.dashboard and "dashboard" in settings.model_fields_set
        if _is_in_a_task() or (
            not (settings.workers or settings.threads or settings.memory_limit or wants_dashboard)
            and self._is_small()
        ):
            from tallwide.execution.thread_workers import ThreadWorkers

            self._threads = self._stack.enter_context(closing(ThreadWorkers(settings)))
        else:
            self._local = self._stack.enter_context(closing(LocalCluster(settings)))
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._stack.close()

    @property
    def in_process(self) -> bool:
        return self._threads is not None

    @property
    def is_local(self) -> bool:
        return self._local is not None

    @property
    def client(self) -> "Client":
        if self._client is None:
            self._client = self._local.connect() if self._local else self._connect()
            self._stack.callback(_close, self._client)
            if self._settings.dashboard:
                link = self._client.dashboard_link
                progress.say(f"Dashboard: {redact(link.removesuffix('status') if self._local else link)}")
        return self._client

    def workers(self) -> "Workers":
        """At first, all the workers asked for. After a loss, those that remain or soon come back."""
        if self._threads:
            return self._threads
        from tallwide.execution.startup import workers_for_a_job

        client, again, self._waited = self.client, self._waited, True
        wanted = self._local.workers if self._local else self._settings.workers or self._launched or 1
        self._reserved.close()
        self._stack.push(self._reserved)
        least = 1 if again else wanted
        return self._reserved.enter_context(
            workers_for_a_job(client, self._settings, wanted, least, self.is_local)
        )

    def _connect(self) -> "Client":
        from distributed import Client

        settings = self._settings
        if settings.cluster_class:
            cluster = self._stack.enter_context(launched(settings))
            self._launched = workers_asked_for(cluster, settings)
            return Client(cluster, set_as_default=False)
        try:
            seconds = min(settings.wait_seconds, _CONNECT_SECONDS)
            security = security_of(settings)
            with ThreadPoolExecutor(1) as aside:
                aside.submit(asyncio.run, _greet(str(settings.address), security, seconds)).result()
            return Client(settings.address, security=security, timeout=seconds, set_as_default=False)
        except (OSError, ValueError, TypeError, RuntimeError) as error:
            raise InputError(
                redact(f"Cannot reach the scheduler at {settings.address} (cluster.address): {error}")
            ) from None


async def _greet(address: str, security: "Security | None", seconds: float) -> None:
    """Dask's client would wait for ever on a port that listens and never answers, such as the dashboard's."""
    from distributed import Security
    from distributed.comm import connect

    options = (security or Security()).get_connection_args("client")
    try:
        (await asyncio.wait_for(connect(address, seconds, **options), seconds + 1)).abort()
    except TimeoutError:
        raise OSError("it does not answer as a scheduler. Is that the dashboard's port?") from None


def callers_client() -> "Client | None":
    with suppress(KeyError, ValueError):
        return None if _is_in_a_task() else sys.modules["distributed"].get_client()
    return None


def _is_in_a_task() -> bool:
    """As in a parallel search. If it waited for tasks of its own, such jobs could hold every thread."""
    with suppress(KeyError, ValueError):
        return bool(sys.modules["distributed"].get_worker())
    return False


def _close(client: "Client") -> None:
    # A scheduler that has gone cannot say goodbye.
    with suppress(OSError):
        client.close(timeout=2)
