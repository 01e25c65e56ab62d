"""Asking `deltalake` which files and rows a version of a Delta table has."""

import os
import posixpath
import re
import tempfile
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
from fsspec import AbstractFileSystem

from tallwide import storage
from tallwide.data.io.snapshot import DataFile, Snapshot
from tallwide.errors import InputError, listing

LOG = "_delta_log"
_HONOURED = {
    *("columnMapping", "deletionVectors", "timestampNtz", "typeWidening", "typeWidening-preview"),
    *("v2Checkpoint", "vacuumProtocolCheck", "variantType", "variantType-preview"),
}


def delta_snapshot(filesystem: AbstractFileSystem, root: str, version: int | str | None) -> Snapshot:
    from deltalake import DeltaTable

    shown = storage.display(filesystem, root)
    if isinstance(version, str):
        raise InputError(f"data.version is {version!r}, but the versions of a Delta table are numbers.")
    with tempfile.TemporaryDirectory() as copy:
        # From a copy of the log, so that every URL and credential works as it does for plain Parquet.
        if is_remote := not storage.is_local(filesystem):
            _download(filesystem, root, _needed(filesystem.find(f"{root}/{LOG}"), version), copy)
        table = DeltaTable(copy if is_remote else root)
        if version is not None:
            if not 0 <= version <= table.version():
                raise InputError(f"{shown} has no version {version}; its latest is {table.version()}.")
            table.load_as_version(version)
        features = set(table.protocol().reader_features or [])
        if unknown := features - _HONOURED:
            raise InputError(
                f"{shown} uses the Delta feature {listing(sorted(unknown))}, which is not supported."
            )
        if table.metadata().configuration.get("delta.columnMapping.mode") == "id":
            raise InputError(f"{shown} uses Delta's column mapping by id, which is not supported.")
        live: dict[str, Any] = {}
        if "deletionVectors" in features:
            if is_remote:
                _download(filesystem, root, filesystem.glob(f"{root}/**/deletion_vector_*.bin"), copy)
            for path, kept in zip(*pa.table(table.deletion_vectors()).columns, strict=True):
                live[unquote(posixpath.basename(path.as_py()))] = kept.values
        actions, schema = pa.table(table.get_add_actions()), pa.schema(table.schema().to_arrow())
        keys = actions["partition"] if "partition" in actions.column_names else [{}] * len(actions)
        paths = (unquote(it) for it in actions["path"].to_pylist())
        files = [
            DataFile(
                filesystem._strip_protocol(path) if ":/" in path else f"{root}/{path}",
                {name: it[name] for name in it},
                live.get(posixpath.basename(path)),
            )
            for path, it in zip(paths, keys, strict=True)
        ]
        return Snapshot("delta", table.version(), schema, files)


def _needed(paths: list[str], version: int | None) -> list[str]:
    """Of the log's files, those from the last checkpoint but one, since the last may be half written."""
    numbers = {it: int(found[0]) for it in paths if (found := re.match(r"\d{20}", posixpath.basename(it)))}
    checkpoints = {
        at for it, at in numbers.items() if ".checkpoint." in it and (version is None or at <= version)
    }
    first = [0, 0, *sorted(checkpoints)][-2]
    return [it for it in paths if numbers.get(it, first) >= first and not it.endswith("_last_checkpoint")]


def _download(filesystem: AbstractFileSystem, root: str, paths: list[str], folder: str) -> None:
    if paths:
        filesystem.get(paths, [os.path.join(folder, posixpath.relpath(it, root)) for it in paths])
