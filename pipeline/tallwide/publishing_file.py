"""Writing a single file so that it appears whole or not at all, and replaces only what we wrote."""

import json
import os
import posixpath
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from tallwide.errors import InputError
from tallwide.output import Folder, marker_of


@contextmanager
def writing_file(out: Folder, overwrite: bool) -> Iterator[str]:
    """Yields a path in an empty local folder. The file there becomes `out` if the block ends well."""
    _check(out, overwrite)
    parent, name = posixpath.split(out.path)
    try:
        if out.local:
            os.makedirs(parent, exist_ok=True)
        staging = tempfile.TemporaryDirectory(prefix=f".{name}.partial-", dir=parent if out.local else None)
    except OSError as error:
        raise InputError(f"Cannot write to {out}: {error.strerror or error}.") from None
    with staging as folder:
        yield (path := os.path.join(folder, name))
        # The marker vouches for both files, in case this job dies between the two steps.
        sizes = [os.path.getsize(path), *_check(out, overwrite)]
        marker = posixpath.basename(marker_of(out.path))
        Folder(out.filesystem, parent).write(marker, json.dumps({"format": 1, "sizes": sizes}))
        with open(path, "r+b") as file:
            os.fsync(file.fileno())
        (os.replace if out.local else out.filesystem.put_file)(path, out.path)


def _check(out: Folder, overwrite: bool) -> list[int]:
    """The size of the file that is there, if any."""
    if not out.filesystem.exists(out.path):
        return []
    size, ours = out.filesystem.size(out.path), []
    with suppress(OSError, ValueError, KeyError, TypeError):
        ours = json.loads(out.filesystem.cat_file(marker_of(out.path)))["sizes"]
    if size not in ours:
        raise InputError(f"{out} already exists, and is not as tallwide wrote it. Choose another --out.")
    if not overwrite:
        raise InputError(f"{out} already exists. Pass --overwrite to replace it, or choose another --out.")
    return [size]
