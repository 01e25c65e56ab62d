"""Folders on a disk or an object store, and the record of which files in them are ours."""

import json
import os
import posixpath
import shutil
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tallwide import storage
from tallwide.errors import InputError

if TYPE_CHECKING:
    from fsspec import AbstractFileSystem

# Lists what this program wrote, and is empty until that is known. Parquet readers skip dot files.
MARKER = ".tallwide"
# Stands in a folder while its files are replaced one by one. Any Parquet reader takes it up, and fails.
INCOMPLETE = "part-incomplete.parquet"


def marker_of(path: str) -> str:
    """For a single file that we wrote, the marker beside it."""
    folder, name = posixpath.split(path)
    return f"{folder}/.{name}{MARKER}"


@dataclass(frozen=True)
class Folder:
    filesystem: "AbstractFileSystem"
    path: str

    @classmethod
    def at(cls, location: str | os.PathLike[str], options: Mapping[str, Any]) -> "Folder":
        filesystem, path = storage.locate(location, options)
        return cls(
            filesystem, Path(path).resolve().as_posix() if storage.is_local(filesystem) else path.rstrip("/")
        )

    def __truediv__(self, name: str) -> "Folder":
        return Folder(self.filesystem, f"{self.path}/{name}")

    def __str__(self) -> str:
        return storage.display(self.filesystem, self.path)

    @property
    def local(self) -> bool:
        return storage.is_local(self.filesystem)

    @property
    def has_directories(self) -> bool:
        """An object store has only prefixes."""
        return self.local or "sftp" in self.filesystem.protocol

    def has(self, name: str) -> bool:
        return self.filesystem.exists(f"{self.path}/{name}")

    def read(self, name: str) -> bytes:
        return self.filesystem.cat_file(f"{self.path}/{name}")

    def write(self, name: str, content: bytes | str) -> None:
        path = f"{self.path}/{name}"
        content = content.encode(errors="backslashreplace") if isinstance(content, str) else content
        if not self.local:
            if self.has_directories:
                self.filesystem.makedirs(posixpath.dirname(path), exist_ok=True)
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

    def names(self) -> list[str]:
        """Of the files and folders directly inside."""
        try:
            paths = self.filesystem.ls(self.path, detail=False)
        except (FileNotFoundError, NotADirectoryError):
            return []
        return [path.rstrip("/").rpartition("/")[2] for path in paths if path.rstrip("/") != self.path]

    def files(self) -> list[str]:
        return sorted(posixpath.relpath(path, self.path) for path in self.filesystem.find(self.path))

    def mark(self, names: Iterable[str]) -> None:
        self.write(MARKER, json.dumps({"format": 1, "files": sorted({MARKER, *names})}))

    def marked(self) -> set[str] | None:
        """The files that we wrote here, or `None` if no readable marker says."""
        try:
            return {MARKER, *json.loads(self.read(MARKER))["files"]}
        except (OSError, ValueError, KeyError, TypeError):
            return None

    @property
    def unfinished(self) -> bool:
        """We made this folder, and never got as far as listing its files."""
        try:
            return not self.read(MARKER)
        except OSError:
            return False

    def check_complete(self) -> None:
        if self.has(INCOMPLETE):
            raise InputError(
                f"{self} is only half written. Wait for the job that writes it, or run it again."
            )

    def remove(self, names: Iterable[str]) -> None:
        """These files, and the folders that this leaves empty. The caller has proof that they are ours."""
        doomed = set(names) & set(self.files())
        # The marker goes last, since it is the proof for the rest.
        for name in sorted(doomed, key=lambda name: name == MARKER):
            with suppress(FileNotFoundError):
                self.filesystem.rm_file((self / name).path)
        parents = {name.rsplit("/", depth + 1)[0] for name in doomed for depth in range(name.count("/"))}
        for parent in sorted(parents, reverse=True):
            (self / parent).remove_if_empty()

    def remove_if_empty(self) -> None:
        if self.has_directories:
            with suppress(OSError):
                self.filesystem.rmdir(self.path)

    def discard(self) -> None:
        """All of a folder that we made for our own use."""
        if self.local:
            shutil.rmtree(self.path, ignore_errors=True)
        else:
            self.remove(self.files())
            self.remove_if_empty()
