"""Writing a file only if no one else has, on disks and on stores whose replies may be lost."""

import errno
import os
import tempfile
import time
from contextlib import suppress

from tallwide.output import Folder

_PAUSES = (0.1, 0.3, 1, 3, 5)
_NO_LINKS = (errno.EPERM, errno.ENOSYS, errno.ENOTSUP, errno.EINVAL, errno.EMLINK)


def create_once(folder: Folder, name: str, content: bytes) -> bool:
    """Whether this call's content is now there. No other writer's may be the same.

    The file decides, and no error: a write whose reply was lost is sent again, and then meets itself.
    """
    for pause in (*_PAUSES, None):
        try:
            _create(folder, name, content)
            return True
        except Exception as error:  # Each fsspec back end has errors of its own.
            with suppress(OSError):
                return read_whole(folder, name) == content
            # Another write may be under way, or this one may yet arrive.
            if pause is None or folder.local or isinstance(error, PermissionError):
                raise
            time.sleep(pause)
    return False


def read_whole(folder: Folder, name: str) -> bytes:
    """Where a file cannot appear all at once, its JSON may be a moment from whole."""
    for pause in _PAUSES[:3]:
        if (content := folder.read(name)).rstrip().endswith(b"\n}"):
            return content
        time.sleep(pause)
    return folder.read(name)


def _create(folder: Folder, name: str, content: bytes) -> None:
    path = (folder / name).path
    if folder.has_directories:
        folder.filesystem.makedirs(os.path.dirname(path), exist_ok=True)
    if folder.local:
        # A link appears whole, and fails if the name is taken.
        with tempfile.TemporaryDirectory(prefix=".", dir=os.path.dirname(path)) as hidden:
            Folder(folder.filesystem, hidden).write("entry", content)
            try:
                return os.link(os.path.join(hidden, "entry"), path)
            except OSError as error:
                if error.errno not in _NO_LINKS:
                    raise
    if folder.has_directories:
        with folder.filesystem.open(path, "xb") as file:
            file.write(content)
    else:
        folder.filesystem.pipe_file(path, content, mode="create")
