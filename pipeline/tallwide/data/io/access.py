"""Checking that the workers can read the data."""

from functools import partial
from typing import Any

from tallwide.data.io.source import Source
from tallwide.errors import InputError
from tallwide.execution.workers import Workers


def check_access(workers: Workers, source: Source) -> None:
    """Every worker must see the first and the last file as the client does."""
    if source.files and source.spans:
        ends: list[Any] = [source.spans[0].container, source.spans[-1].container]
        workers.wait(
            workers.submit(partial(_can_read, address, ends), on=address) for address in workers.addresses
        )


def _can_read(address: str, containers: list[Any]) -> None:
    for container in containers:
        try:
            container.file.check_unchanged()
        except Exception as error:
            raise InputError(f"Worker {address} cannot read the data: {error}") from None
