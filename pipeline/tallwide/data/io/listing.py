"""What is at a path: Parquet files, CSV files, or a Delta or Iceberg table."""

import posixpath
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from tallwide import storage
from tallwide.data.io import hive
from tallwide.data.io.delta import LOG, delta_snapshot
from tallwide.data.io.files import File, is_csv, list_files, listed_files
from tallwide.data.io.filters import keys_match
from tallwide.data.io.iceberg import METADATA, iceberg_snapshot, latest_metadata
from tallwide.data.io.snapshot import Snapshot, reading_table
from tallwide.data.schema import Kind
from tallwide.errors import InputError
from tallwide.settings.schema import Settings

if TYPE_CHECKING:
    from tallwide.data.io.delimited import CsvFiles
    from tallwide.data.io.source import Source


@dataclass(frozen=True)
class Listing:
    root: str
    files: list[File]
    snapshot: Snapshot | None = None


def list_table(settings: Settings) -> Listing:
    location, options, version = str(settings.data.path), settings.storage, settings.data.version
    (filesystem, path), shown = storage.locate(location, options), storage.redact(location)
    path, snapshot = path.rstrip("/"), None
    with storage.listing_errors(location, options):
        is_folder = not path.startswith("http") and filesystem.isdir(path)
        is_delta = is_folder and filesystem.isdir(f"{path}/{LOG}")
        metadata = latest_metadata(filesystem, path) if is_folder else path if METADATA.search(path) else None
    if is_delta:
        with reading_table(shown, "a Delta Lake table", "delta", options):
            snapshot = delta_snapshot(filesystem, path, version)
    elif metadata:
        with reading_table(shown, "an Iceberg table", "iceberg", options):
            snapshot = iceberg_snapshot(filesystem, metadata, version)
    elif version is not None:
        raise InputError(f"data.version is for Delta and Iceberg tables, and {shown} is neither.")
    else:
        return Listing(*list_files(location, options))
    return Listing(path, listed_files(filesystem, [it.path for it in snapshot.files]), snapshot)


def open_path(
    settings: Settings,
    expected: Mapping[str, Kind],
    key_kinds: Mapping[str, Kind],
    excluded: Sequence[Mapping[str, Any]],
    is_wanted: Callable[[str], bool],
) -> "Source | CsvFiles":
    """`expected` holds the kinds of the columns that scoring needs. With `key_kinds`, it types hive keys."""
    from tallwide.data.io.delimited import CsvFile, CsvFiles
    from tallwide.data.io.parquet import ParquetContainer, open_parquet

    found, name, data = list_table(settings), storage.redact(str(settings.data.path)), settings.data
    if not found.files:
        raise InputError(f"{name} has no rows.")
    if not (files := [file for file in found.files if file.identity not in excluded]):
        raise InputError(f"Every file of {name} is excluded from this store.")
    if found.snapshot:
        by_path = {it.path: it for it in found.snapshot.files}
        containers = [ParquetContainer(it, by_path[it.path].keys, by_path[it.path].live) for it in files]
    else:
        # Pointing at one partition's folder must not hide that partition's key from a model that needs it.
        outer = {name: value for name, value in hive.written_keys(found.root).items() if name in expected}
        written = [outer | hive.written_keys(posixpath.dirname(it.path)[len(found.root) :]) for it in files]
        keys = hive.typed_keys(written, {**key_kinds, **expected})
        containers = [ParquetContainer(*pair) for pair in zip(files, keys, strict=True)]
    if not (containers := [each for each in containers if keys_match(data.filter, each.keys)]):
        raise InputError(f"No rows of {name} pass data.filter.")
    if data.format == "csv" or (data.format is None and all(is_csv(it.path) for it in files)):
        return CsvFiles(name, [CsvFile(it.file, it.keys, data.csv) for it in containers], is_wanted)
    return open_parquet(name, containers, settings, expected, found.snapshot)
