"""Output folders that appear whole or not at all."""

import json
import os
import posixpath
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from tallwide import storage
from tallwide.errors import InputError, listing

if TYPE_CHECKING:
    from fsspec import AbstractFileSystem

# Lists what this program wrote, so that --overwrite removes nothing else. Parquet readers skip dot files.
MARKER = ".tallwide"


@dataclass(frozen=True)
class Folder:
    filesystem: "AbstractFileSystem"
    path: str

    @classmethod
    def at(cls, location: str | os.PathLike[str], options: Mapping[str, Any]) -> "Folder":
        filesystem, path = storage.locate(location, options)
        return cls(filesystem, os.path.realpath(path) if storage.is_local(filesystem) else path.rstrip("/"))

    def __truediv__(self, name: str) -> "Folder":
        return Folder(self.filesystem, f"{self.path}/{name}")

    def __str__(self) -> str:
        return storage.display(self.filesystem, self.path)

    @property
    def local(self) -> bool:
        return storage.is_local(self.filesystem)

    def has(self, name: str) -> bool:
        return self.filesystem.exists(f"{self.path}/{name}")

    def read(self, name: str) -> bytes:
        return self.filesystem.cat_file(f"{self.path}/{name}")

    def write(self, name: str, content: bytes | str) -> None:
        path = f"{self.path}/{name}"
        content = content.encode(errors="backslashreplace") if isinstance(content, str) else content
        if not self.local:
            self.filesystem.pipe_file(path, content)
            return
        try:
            os.makedirs(posixpath.dirname(path), exist_ok=True)
            with open(path, "wb") as file:
                file.write(content)
                file.flush()
                # On the disk before anything points at it, in case the power fails.
                os.fsync(file.fileno())
        except OSError as error:
            raise OSError(error.errno, error.strerror, path) from None

    def files(self) -> list[str]:
        return sorted(posixpath.relpath(path, self.path) for path in self.filesystem.find(self.path))

    def remove(self) -> None:
        with suppress(FileNotFoundError):
            self.filesystem.rm(self.path, recursive=True)


def check_destination(out: Folder, overwrite: bool, inputs: Iterable[Folder] = ()) -> None:
    """Refuse a destination that holds anything we may not replace."""
    for source in inputs:
        if f"{source}/".startswith(f"{out}/"):
            raise InputError(f"{out} holds this job's input. Choose another --out.")
    if out.filesystem.isfile(out.path):
        raise InputError(f"{out} is a file that tallwide did not write. Choose another --out.")
    present = out.files()
    if not present:
        return
    if MARKER not in present:
        raise InputError(f"{out} already exists and tallwide did not write it. Choose another --out.")
    if not overwrite:
        raise InputError(f"{out} already exists. Pass --overwrite to replace it, or choose another --out.")
    if foreign := set(present) - {MARKER, ".DS_Store", *json.loads(out.read(MARKER))["files"]}:
        raise InputError(
            f"{out} holds {listing(sorted(foreign))}, which tallwide did not write. "
            "Move that away, or choose another --out."
        )


@contextmanager
def writing(out: Folder, overwrite: bool) -> Iterator[Folder]:
    """Yields a hidden folder, which takes the place of `out` if the block ends well."""
    check_destination(out, overwrite)
    parent, name = posixpath.split(out.path)
    staging = Folder(out.filesystem, f"{parent}/.{name}.partial-{uuid.uuid4().hex[:8]}")
    try:
        staging.write(MARKER, "")
    except OSError as error:
        raise InputError(f"Cannot write to {out}: {error.strerror or error}.") from None
    try:
        yield staging
        staging.write(MARKER, json.dumps({"format": 1, "files": staging.files()}))
        check_destination(out, overwrite)
        (_swap_folders if out.local else _copy_objects)(staging, out)
    finally:
        staging.remove()


def _swap_folders(staging: Folder, out: Folder) -> None:
    old = Folder(out.filesystem, staging.path + "-old")
    try:
        with suppress(FileNotFoundError):
            os.rename(out.path, old.path)
        os.rename(staging.path, out.path)
    finally:
        if os.path.exists(old.path) and not os.path.exists(out.path):
            os.rename(old.path, out.path)
    old.remove()


def _copy_objects(staging: Folder, out: Folder) -> None:
    # Object stores cannot rename a folder. The marker goes first, so that a rerun may replace a torn copy.
    names = staging.files()
    stale = set(out.files()) - set(names)
    out.write(MARKER, json.dumps({"format": 1, "files": [*names, *stale]}))
    for name in names:
        if name != MARKER:
            out.filesystem.cp_file((staging / name).path, (out / name).path)
    for name in stale:
        out.filesystem.rm_file((out / name).path)
