"""Starting a cluster from its class, and leaving nothing of it behind."""

import asyncio
import pkgutil
import signal
import threading
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from tallwide import progress
from tallwide.errors import InputError, TallwideError
from tallwide.settings.schema import ClusterSettings
from tallwide.storage import redact

if TYPE_CHECKING:
    from distributed import Security

_CLOSE_SECONDS = 300
_EXTRAS = {
    "dask_jobqueue": "jobqueue",
    "dask_gateway": "gateway",
    "dask_kubernetes": "kubernetes",
    "dask_cloudprovider": "cloudprovider",
    "coiled": "coiled",
    "asyncssh": "ssh",
}


def tls_options(settings: ClusterSettings) -> dict[str, Any]:
    """Dask's `Security` keywords, or none."""
    if not (tls := settings.tls).ca_file:
        return {}
    roles = ("client", "scheduler", "worker")
    files = {f"tls_{role}_{part}": getattr(tls, part) for role in roles for part in ("cert", "key")}
    return {"require_encryption": True, "tls_ca_file": tls.ca_file, **files}


def security_of(settings: ClusterSettings) -> "Security | None":
    from distributed import Security

    return Security(**options) if (options := tls_options(settings)) else None


@contextmanager
def launched(settings: ClusterSettings) -> Iterator[Any]:
    name, options = str(settings.cluster_class), _options(settings)
    # A class may make much before it fails or hangs, so the object is kept from the start.
    made: list[Any] = []

    def make(kind: Any) -> None:
        if isinstance(kind, type):
            made.append(object.__new__(kind))
            kind.__init__(made[-1], **options)  # type: ignore[misc]
        else:
            made.append(kind(**options))

    def start(kind: Any) -> None:
        try:
            make(kind)
        except TimeoutError:
            # Dask's Kubernetes operator now and then marks a running cluster as pending, for good.
            make(kind)
        if settings.workers:
            made[-1].scale(settings.workers)

    try:
        try:
            started = _within(settings.wait_seconds, partial(start, _imported(name)))
        except ImportError as error:
            extra = _EXTRAS.get(str(error.name or "asyncssh").partition(".")[0])
            cure = f" Install tallwide's {extra!r} extra." if extra else ""
            raise InputError(f"cluster.class = {name!r} cannot be imported: {error}.{cure}") from None
        except Exception as error:
            # Other libraries' messages may quote their options, which may hold a password.
            reason = redact(f"{type(error).__name__}: {error}", secrets=options)
            fault = (
                InputError if isinstance(error, TypeError | ValueError | AttributeError) else TallwideError
            )
            raise fault(
                f"cluster.class = {name!r} did not start with these cluster.options. {reason}"
            ) from None
        if not started:
            raise TallwideError(
                f"cluster.class = {name!r} did not start within cluster.wait_seconds = "
                f"{settings.wait_seconds:g}. Check its image, and that there is room for its scheduler."
            )
        yield made[-1]
    finally:
        for cluster in made:
            _remove(cluster, options)


def workers_asked_for(cluster: Any, settings: ClusterSettings) -> int:
    """By its own options. A class may return before they have all joined."""
    return len(getattr(cluster, "plan", ())) or int(settings.options.get("n_workers") or 0)


def _imported(name: str) -> Any:
    """In the caller's thread. Importing dask-jobqueue makes Ctrl-C a successful exit, so that is undone."""
    handler = signal.getsignal(signal.SIGINT)
    kind = pkgutil.resolve_name(name)
    if signal.getsignal(signal.SIGINT) is not handler:
        signal.signal(signal.SIGINT, handler)
    return kind


def _options(settings: ClusterSettings) -> dict[str, Any]:
    options, kind = dict(settings.options), str(settings.cluster_class).rpartition(".")[2]
    if not (tls := tls_options(settings)):
        return options
    if kind == "KubeCluster":
        raise InputError(
            "KubeCluster and its operator speak only plain TCP, so cluster.tls cannot work there. Remove "
            "it and use a NetworkPolicy, or start a cluster with TLS yourself and give its cluster.address."
        )
    if kind == "SSHCluster":
        # It gives `security` to the client alone.
        for role in ("scheduler_options", "worker_options"):
            options[role] = {"protocol": "tls", "security": tls, **options.get(role, {})}
    return options | {"security": security_of(settings)}


def _remove(cluster: Any, options: dict[str, Any]) -> None:
    """Each step is tried whatever became of the others, and none hides the job's own outcome."""
    steps = [cluster.close]
    # dask-cloudprovider leaves its roles and the like to finalisers. Those would run only as Python
    # exits, on a loop that has stopped by then.
    for finaliser in reversed(list(weakref.finalize._registry)):  # type: ignore[attr-defined]
        owner, function, arguments, _ = finaliser.peek() or [None] * 4
        if owner is cluster and function == cluster.sync:
            finaliser.detach()
            steps.append(partial(_run_coroutine, *arguments))
    for step in steps:
        try:
            trouble = "" if _within(_CLOSE_SECONDS, step) else "it did not answer"
        except AttributeError:
            # It was refused before it had made anything.
            continue
        except Exception as error:
            trouble = redact(f"{type(error).__name__}: {error}", secrets=options)
        if trouble:
            progress.say(f"Part of the cluster may be left, so look for it: {trouble}")


def _run_coroutine(function: Callable[..., Any], *arguments: Any) -> None:
    asyncio.run(function(*arguments))


def _within(seconds: float, function: Callable[[], object]) -> bool:
    """Whether it ended in time. If not, its thread is left behind, and holds up no exit."""
    outcome: Future[object] = Future()

    def run() -> None:
        try:
            outcome.set_result(function())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    with suppress(TimeoutError):
        outcome.exception(seconds)
    if ended := outcome.done():
        outcome.result()
    return ended
