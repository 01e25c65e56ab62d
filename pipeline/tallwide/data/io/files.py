"""Finding a table's files, and noticing when one changes."""

import glob
import posixpath
import re
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from fsspec import AbstractFileSystem

from tallwide import storage
from tallwide.errors import InputError
from tallwide.output import INCOMPLETE, MARKER, Folder, marker_of

_VERSION_FIELDS = ("ETag", "etag", "generation", "mtime", "LastModified", "last_modified", "created")
_TABLE_FORMATS = {
    "a Delta Lake table": re.compile(r"(^|/)_delta_log/"),
    "an Iceberg table": re.compile(r"(^|/)metadata/[^/]*\.metadata\.json(\.gz)?$"),
    "a Hudi table": re.compile(r"(^|/)\.hoodie/"),
}
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_READ_BUFFER = 1 << 16
_CSV = re.compile(r"\.(csv|tsv|tab|psv|txt)(\.gz|\.zst)?$", re.IGNORECASE)
REMOTE_REQUESTS = 32


@dataclass(frozen=True)
class File:
    filesystem: AbstractFileSystem
    path: str
    size: int
    version: str

    def __str__(self) -> str:
        return storage.display(self.filesystem, self.path)

    @property
    def identity(self) -> dict[str, Any]:
        return {"path": str(self), "size": self.size, "version": self.version}

    @contextmanager
    def parquet(self) -> Iterator[pq.ParquetFile]:
        """The open file. Whatever goes wrong with it in the block is reported under its name."""
        local = storage.is_local(self.filesystem)
        try:
            with pa.OSFile(self.path) if local else self._open_remote() as handle:
                yield pq.ParquetFile(
                    handle,
                    buffer_size=_READ_BUFFER,
                    pre_buffer=not local,
                    coerce_int96_timestamp_unit="us",
                    page_checksum_verification=True,
                )
        except MemoryError:
            raise
        except (OSError, pa.ArrowException) as error:
            self.check_unchanged()
            raise InputError(
                storage.redact(f"{self} cannot be read as Parquet: {str(error).strip()}\n")
                + "Convert or repair it, move it away, or select the other files with a glob."
            ) from None

    def _open_remote(self) -> Any:
        return self.filesystem.open(self.path, "rb", cache_type="none")

    def check_unchanged(self) -> None:
        try:
            now = _file(self.filesystem, self.path, self.filesystem.info(self.path))
        except FileNotFoundError:
            raise InputError(
                f"{self} vanished during the run, or a worker cannot reach it. "
                "Every worker must see the data at the same path."
            ) from None
        if (now.size, now.version) != (self.size, self.version):
            raise InputError(f"{self} changed during the run. Run again once it is no longer being written.")


def list_files(location: str, options: Mapping[str, Any]) -> tuple[str, list[File]]:
    """The folder that hive keys are relative to, and the data files in natural order."""
    filesystem, path = storage.locate(location, options)
    shown = storage.redact(location)
    with storage.listing_errors(location, options):
        root, found = _expand(filesystem, path)
        _refuse_table_formats(filesystem, root, found, shown)
    if path not in found:
        ours = tuple(name.removesuffix(MARKER) for name in found if name.endswith(f"/{MARKER}"))
        ours = tuple(folder for folder in ours if folder != f"{root}/")
        found = {
            name: info
            for name, info in found.items()
            if _is_data(name[len(root) :]) and not name.startswith(ours) and marker_of(name) not in found
        }
    torn = {posixpath.dirname(name) for name in found if name.endswith(f"/{INCOMPLETE}")}
    # A file or a glob does not show whether the folder that it is in is whole.
    for folder in torn | (set() if root.startswith("http") else {root}):
        with suppress(PermissionError):
            Folder(filesystem, folder).check_complete()
    files = [_file(filesystem, name, found[name]) for name in sorted(found, key=_natural_order)]
    # Hadoop and some S3 tools leave files of no bytes, which hold no rows.
    if not (files := [file for file in files if file.size]):
        raise InputError(f"No data files found at {shown}. Give a file, folder, glob or URL.")
    return root, files


def listed_files(filesystem: AbstractFileSystem, paths: list[str]) -> list[File]:
    """Those that a table's log names, in natural order."""

    def look_up(path: str) -> File:
        try:
            return _file(filesystem, path, filesystem.info(path))
        except OSError:
            shown = storage.display(filesystem, path)
            raise InputError(f"The table needs {shown}, which is gone. Was this version vacuumed?") from None

    with ThreadPoolExecutor(1 if storage.is_local(filesystem) else REMOTE_REQUESTS) as threads:
        return list(threads.map(look_up, sorted(paths, key=_natural_order)))


def is_csv(path: str) -> bool:
    return bool(_CSV.search(_without_query(path)))


def codec_of(path: str) -> str | None:
    return {".gz": "gzip", ".zst": "zstd"}.get(posixpath.splitext(_without_query(path))[1].lower())


def _without_query(path: str) -> str:
    return path.partition("?")[0] if storage.is_url(path) else path


def _expand(filesystem: AbstractFileSystem, path: str) -> tuple[str, dict[str, dict[str, Any]]]:
    if filesystem.isfile(path):
        return posixpath.dirname(path), {path: filesystem.info(path)}
    if glob.has_magic(path) and not filesystem.isdir(path):
        root = posixpath.dirname(re.split(r"[*?\[]", path)[0])
        matches = filesystem.glob(path, detail=True)
    else:
        root = path.rstrip("/")
        matches = {root: {"type": "directory"}}
    found: dict[str, dict[str, Any]] = {}
    pending = dict(matches)
    while pending:
        name, info = pending.popitem()
        if info.get("islink"):
            info = filesystem.info(name) | {"type": "directory" if filesystem.isdir(name) else "file"}
        if info["type"] == "directory":
            pending |= {
                inner: it for inner, it in filesystem.find(name, detail=True).items() if inner != name
            }
        else:
            found[name] = info
    return root, found


def _refuse_table_formats(
    filesystem: AbstractFileSystem, root: str, found: Mapping[str, Any], shown: str
) -> None:
    names = [name[len(root) :] for name in found]
    # A glob or a partition's folder does not show the table's log, which lies above it.
    above = re.sub(r"(/[^/=]+=[^/]*)+$", "", root)
    # On a store, that is outside what the job was given. So it takes the names that such tables give their
    # files, and a policy may still forbid it.
    if storage.is_local(filesystem) or (not root.startswith("http") and any(map(_UUID.search, names))):
        with suppress(PermissionError):
            names += ["_delta_log/"] * filesystem.isdir(f"{above}/_delta_log")
        with suppress(PermissionError):
            if filesystem.isdir(metadata := f"{above.removesuffix('/data')}/metadata"):
                names += filesystem.ls(metadata, detail=False)
    for kind, pattern in _TABLE_FORMATS.items():
        if any(pattern.search(name) for name in names):
            raise InputError(
                f"{shown} belongs to {kind}, whose files may hold deleted or replaced rows. "
                + (
                    "Export a snapshot to plain Parquet."
                    if "Hudi" in kind
                    else "Give the table's own folder, and choose rows with --filter."
                )
            )


def _is_data(relative: str) -> bool:
    *folders, name = relative.strip("/").split("/")
    hidden = any(
        folder.startswith(".") or (folder.startswith("_") and "=" not in folder) for folder in folders
    )
    return not (hidden or name.startswith((".", "_")) or name.endswith((".crc", "_$folder$")))


def _natural_order(path: str) -> tuple[list[Any], str]:
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"([0-9]+)", path))], path


def _file(filesystem: AbstractFileSystem, path: str, info: Mapping[str, Any]) -> File:
    version = next((str(info[field]) for field in _VERSION_FIELDS if info.get(field)), "")
    return File(filesystem, path, info["size"], version)
