"""Paths and URLs, and keeping credentials out of anything that is shown or saved."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tallwide.errors import InputError

if TYPE_CHECKING:
    from fsspec import AbstractFileSystem

_USER_INFO = re.compile(r"(?<=://)[^/\s]*@")
_CREDENTIAL = re.compile("pass|secret|token|key|auth|credential|connection", re.IGNORECASE)
_QUERY = re.compile(r"(://[^\s?]*)\?[^\s'\"]*=[^\s'\"]*")


def is_url(location: str) -> bool:
    return "://" in location


def redact(text: str, secrets: Mapping[str, Any] | None = None) -> str:
    """`text` without the passwords and signed queries of its URLs, or the credentials among some options."""
    for name, value in (secrets or {}).items():
        if isinstance(value, Mapping):
            text = redact(text, value)
        elif isinstance(value, str) and len(value) > 3 and _CREDENTIAL.search(name):
            text = text.replace(value, "***")
    return _QUERY.sub(r"\1", _USER_INFO.sub("", text))


def locate(location: str | os.PathLike[str], options: Mapping[str, Any]) -> tuple["AbstractFileSystem", str]:
    import fsspec

    location = os.fspath(location)
    if not is_url(location):
        return fsspec.filesystem("file"), Path(os.path.abspath(os.path.expanduser(location))).as_posix()
    try:
        if location.startswith(("sftp://", "ssh://")):
            from tallwide.sftp import open_url

            return open_url(location, options)
        # A cached listing would hide files that were added or changed.
        return fsspec.url_to_fs(location, **{"use_listings_cache": False, **options})
    except Exception as error:  # Some back ends connect at once, and have errors of their own.
        raise InputError(redact(f"Cannot open {location}: {error}", options)) from None


@contextmanager
def listing_errors(location: str, options: Mapping[str, Any]) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # Each fsspec back end has errors of its own.
        raise InputError(redact(f"Cannot list {location}: {error}", options)) from None


def is_local(filesystem: "AbstractFileSystem") -> bool:
    return "file" in filesystem.protocol


def display(filesystem: "AbstractFileSystem", path: str) -> str:
    return path if is_local(filesystem) else redact(filesystem.unstrip_protocol(path))
