"""Arrays on a worker's own disk.

The files have no name, so the system reclaims them when the object is dropped or the process dies.
"""

import errno
import mmap
import os
import tempfile
import threading
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from tallwide.errors import TallwideError

_ALIGNMENT = 64
_directory: str | None = None
_of_thread = threading.local()


def use_directory(path: str) -> str:
    """Called on each worker as a job starts."""
    global _directory
    _directory = path
    return path


def use_directory_in_thread(path: str) -> None:
    _of_thread.directory = path


def directory() -> str:
    chosen = getattr(_of_thread, "directory", _directory)
    return chosen if chosen and os.path.isdir(chosen) else tempfile.gettempdir()


@contextmanager
def _room_on_disk() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise TallwideError(
            f"A worker's scratch disk is full ({directory()}). Free some space, add workers, "
            "or point cluster.scratch at a larger disk."
        ) from None


class SpillFile:
    """Named arrays, written once and read through short-lived memory maps."""

    def __init__(self, arrays: dict[Hashable, np.ndarray] | None = None) -> None:
        with _room_on_disk():
            self._file = tempfile.TemporaryFile(dir=directory(), buffering=0)  # noqa: SIM115
        self._layout: dict[Hashable, tuple[int, np.dtype, tuple[int, ...]]] = {}
        self.nbytes_on_disk = 0
        for name, array in (arrays or {}).items():
            self[name] = array

    def __setitem__(self, name: Hashable, array: np.ndarray) -> None:
        start = -(-self.nbytes_on_disk // _ALIGNMENT) * _ALIGNMENT
        self._file.seek(start)
        unwritten = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        with _room_on_disk():
            while len(unwritten):
                unwritten = unwritten[self._file.write(unwritten.data) :]
        self._layout[name] = (start, array.dtype, array.shape)
        self.nbytes_on_disk = start + array.nbytes

    def __getitem__(self, name: Hashable) -> np.ndarray:
        start, dtype, shape = self._layout[name]
        count = int(np.prod(shape))
        if not count:
            return np.empty(shape, dtype)
        skipped = start % mmap.ALLOCATIONGRANULARITY
        length = skipped + count * dtype.itemsize
        window = mmap.mmap(self._file.fileno(), length, access=mmap.ACCESS_READ, offset=start - skipped)
        return np.frombuffer(window, dtype, count, skipped).reshape(shape)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._layout)

    def __reduce__(self) -> tuple[Any, ...]:
        return SpillFile, ({name: self[name] for name in self},)

    def __del__(self) -> None:
        if hasattr(self, "_file"):
            self._file.close()
