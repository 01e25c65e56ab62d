"""One version of a Delta or Iceberg table: its schema, and the Parquet files that hold its rows."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from tallwide import storage
from tallwide.data.schema import has_fields
from tallwide.errors import InputError

FIELD_ID, STORED_NAME = b"PARQUET:field_id", b"delta.columnMapping.physicalName"


@dataclass(frozen=True)
class DataFile:
    path: str
    keys: Mapping[str, pa.Scalar]
    live: pa.Array | None = None
    """For its first rows, whether each has not been deleted."""


@dataclass(frozen=True)
class Snapshot:
    format: str
    version: int | None
    schema: pa.Schema
    """A field's metadata says how the files know it."""
    files: list[DataFile]


def stored_names(declared: Iterable[pa.Field], stored: Iterable[pa.Field]) -> Iterator[tuple[str, str]]:
    """Each column that a file holds: its name now, and its name there."""
    by_id = {(it.metadata or {}).get(FIELD_ID): it for it in stored}
    by_name = {it.name.encode(): it for it in stored}
    for field in declared:
        about = field.metadata or {}
        if FIELD_ID in about and None not in by_id:
            found = by_id.get(about[FIELD_ID])
        else:
            found = by_name.get(about.get(STORED_NAME, field.name.encode()))
        if found and has_fields(field.type):
            inner = stored_names(field.type, found.type)
            yield from ((f"{field.name}.{now}", f"{found.name}.{there}") for now, there in inner)
        elif found:
            yield field.name, found.name


@contextmanager
def reading_table(shown: str, kind: str, extra: str, options: Mapping[str, Any]) -> Iterator[None]:
    try:
        yield
    except ImportError:
        raise InputError(f"{shown} is {kind}. To read it, install tallwide's {extra!r} extra.") from None
    except InputError:
        raise
    except Exception as error:  # Each library has errors of its own.
        reason = str(error).strip().partition("\n")[0][:400]
        raise InputError(storage.redact(f"{shown} cannot be read as {kind}: {reason}", options)) from None
