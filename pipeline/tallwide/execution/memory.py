"""Giving freed memory back to the system."""

import ctypes


def release_freed_memory() -> None:
    """glibc keeps what many small arrays took, and cannot use it for the few large ones that follow."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
