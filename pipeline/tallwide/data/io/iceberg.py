"""Asking `pyiceberg` which files a snapshot of an Iceberg table has."""

import posixpath
import re
from contextlib import suppress
from typing import Any

import pyarrow as pa
from fsspec import AbstractFileSystem

from tallwide import storage
from tallwide.data.io.snapshot import STORED_NAME, DataFile, Snapshot
from tallwide.errors import InputError, listing

METADATA = re.compile(r"(^|/)metadata/v?(\d*)[^/]*\.metadata\.json(\.gz)?$")


def latest_metadata(filesystem: AbstractFileSystem, root: str) -> str | None:
    """Without a catalog, the highest number says which file is current."""
    if not filesystem.isdir(folder := f"{root}/metadata"):
        return None
    found = {it: match for it in filesystem.ls(folder, detail=False) if (match := METADATA.search(it))}
    numbers = {it: int(match[2] or 0) for it, match in found.items()}
    latest = [it for it in numbers if numbers[it] == max(numbers.values())]
    if len(latest) > 1:
        raise InputError(
            f"{listing(map(posixpath.basename, latest))} each may be the current metadata of "
            f"{storage.display(filesystem, root)}. Give the path of the one that its catalog names."
        )
    return latest[0] if latest else None


def iceberg_snapshot(filesystem: AbstractFileSystem, path: str, version: int | str | None) -> Snapshot:
    from pyiceberg.catalog.noop import NoopCatalog
    from pyiceberg.io.fsspec import FsspecFileIO, FsspecInputFile
    from pyiceberg.io.pyarrow import schema_to_pyarrow
    from pyiceberg.serializers import FromInputFile
    from pyiceberg.table import StaticTable

    root = posixpath.dirname(posixpath.dirname(path))
    shown, metadata = (
        storage.display(filesystem, root),
        FromInputFile.table_metadata(FsspecInputFile(path, filesystem)),
    )

    def here(location: str) -> str:
        """Paths are absolute, and the table may have been copied since."""
        inside = location.removeprefix(metadata.location.rstrip("/") + "/")
        return filesystem._strip_protocol(location) if inside == location else f"{root}/{inside}"

    class Files(FsspecFileIO):
        def new_input(self, location: str) -> Any:
            return FsspecInputFile(here(location), filesystem)

    table = StaticTable(("table",), metadata, path, Files({}), NoopCatalog("none"))
    snapshot = table.current_snapshot()
    if version is not None:
        snapshot = (
            table.snapshot_by_name(version) if isinstance(version, str) else table.snapshot_by_id(version)
        )
        if snapshot is None:
            raise InputError(f"{shown} has no snapshot, tag or branch {version!r}.")
    scan = table.scan(snapshot_id=snapshot.snapshot_id if snapshot and version is not None else None)
    fields = scan.projection()
    if defaults := [it.name for it in fields.fields if it.initial_default is not None]:
        raise InputError(f"{shown} gives {listing(defaults)} a default value, which is not supported.")
    # Files that were added from elsewhere have no field ids, and know a column by its first name.
    first_names = {
        it.field_id: it.names[0] for it in getattr(metadata.name_mapping(), "root", []) if it.names
    }
    schema = pa.schema(
        it.with_metadata(it.metadata | {STORED_NAME: first_names.get(field.field_id, it.name)})
        for it, field in zip(schema_to_pyarrow(fields), fields.fields, strict=True)
    )
    files = []
    for task in scan.plan_files():
        if task.delete_files:
            raise InputError(
                f"{shown} has delete files (merge-on-read), which are not supported. Compact it first, "
                "or pass `table.scan().to_arrow_batch_reader()` from Python."
            )
        if task.file.file_format != "PARQUET":
            raise InputError(
                f"{shown} has {task.file.file_format.name} data files; only Parquet is supported."
            )
        keys = {}
        for position, part in enumerate(metadata.specs()[task.file.spec_id].fields):
            name = fields.find_column_name(part.source_id) or ""
            if str(part.transform) == "identity" and name in schema.names:
                with suppress(pa.ArrowException, TypeError):
                    keys[name] = pa.scalar(task.file.partition[position], schema.field(name).type)
        files.append(DataFile(here(task.file.file_path), keys))
    return Snapshot("iceberg", snapshot.snapshot_id if snapshot else None, schema, files)
