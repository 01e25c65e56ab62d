"""Checking that the workers can read the data."""

from functools import partial

from tallwide.data.io.delimited import CsvFiles
from tallwide.data.io.files import File
from tallwide.data.io.parquet import ParquetContainer
from tallwide.data.io.source import Source
from tallwide.errors import InputError
from tallwide.execution.workers import Workers


def check_access(workers: Workers, table: Source | CsvFiles | None) -> None:
    """Every worker must see the first and the last file as the client does."""
    if isinstance(table, CsvFiles):
        files = [it.file for it in table.files]
    else:
        files = [
            it.container.file
            for it in (table.spans if table else [])
            if isinstance(it.container, ParquetContainer)
        ]
    if files:
        ends = [files[0], files[-1]]
        workers.wait(workers.submit(partial(_can_read, it, ends), on=it) for it in workers.addresses)


def _can_read(address: str, files: list[File]) -> None:
    for file in files:
        try:
            file.check_unchanged()
        except Exception as error:
            raise InputError(f"Worker {address} cannot read the data: {error}") from None
