"""A worker's memory: giving back what was freed, and how to get more."""

import ctypes
import sys


def release_freed_memory() -> None:
    """glibc keeps what many small arrays took, and cannot use it for the few large ones that follow."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


def more_memory(ours: bool) -> str:
    return (
        "raise cluster.memory_limit (--memory-limit)"
        if ours
        else "start the workers with a higher memory limit"
    )
