"""Finished steps of a job, kept so that an interrupted job goes on where it stopped."""

import copy
import os
import re
import tempfile
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

from xxhash import xxh3_128, xxh3_128_hexdigest

_KEPT_SECONDS = 7 * 24 * 3600
_DIGEST_BYTES = 16
_OUR_NAME = re.compile(r"[0-9a-f]{32}(\.\w{8})?")


@cache
def code_fingerprint() -> str:
    """Differs between two copies of the package that differ, even under one version number."""
    digest = xxh3_128()
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(path.read_bytes().replace(b"\r\n", b"\n"))
    return digest.hexdigest()


class Checkpoints:
    """One folder in the user's cache for each job. It only saves time, so failing to write is no error."""

    def __init__(self, *identity: object) -> None:
        root = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "tallwide"
        self._folder = root / _digest((code_fingerprint(), *identity))
        self._recalled: list[object] = []
        self._part: tuple[object, ...] = ()
        with suppress(OSError):
            for folder in root.iterdir():
                if _OUR_NAME.fullmatch(folder.name) and folder.lstat().st_mtime < time.time() - _KEPT_SECONDS:
                    _remove(folder)

    def within(self, *part: object) -> "Checkpoints":
        """For one part of the job, whose steps must not be taken for another's."""
        inner = copy.copy(self)
        inner._part = (*self._part, *part)
        return inner

    def read(self, *step: object) -> bytes | None:
        try:
            saved = (self._folder / _digest((*self._part, *step))).read_bytes()
        except OSError:
            return None
        # A damaged step is simply done again.
        if saved[:_DIGEST_BYTES] != xxh3_128(content := saved[_DIGEST_BYTES:]).digest():
            return None
        self._recalled.append(step)
        return content

    @property
    def recalled(self) -> int:
        return len(self._recalled)

    def write(self, content: bytes, *step: object) -> None:
        with suppress(OSError):
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            name = _digest((*self._part, *step))
            with tempfile.NamedTemporaryFile(dir=self._folder, prefix=f"{name}.", delete=False) as file:
                file.write(xxh3_128(content).digest() + content)
                file.flush()
                os.fsync(file.fileno())
            os.replace(file.name, self._folder / name)

    def discard(self) -> None:
        _remove(self._folder)


def _remove(folder: Path) -> None:
    with suppress(OSError):
        for file in [] if folder.is_symlink() else folder.iterdir():
            if _OUR_NAME.fullmatch(file.name):
                file.unlink()
        folder.rmdir()


def _digest(parts: tuple[object, ...]) -> str:
    return xxh3_128_hexdigest(repr(parts).encode(errors="backslashreplace"))
