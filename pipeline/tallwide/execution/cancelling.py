"""Ending the work of a thread whose job is over. Unlike a worker's process, a thread cannot be killed."""

import threading
from concurrent.futures import CancelledError

_of_thread = threading.local()


def cancel_when(event: threading.Event) -> None:
    _of_thread.event = event


def check_cancelled() -> None:
    if (event := getattr(_of_thread, "event", None)) and event.is_set():
        raise CancelledError
