"""What all jobs share: their settings, their data, their cluster and their output."""

import gc
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from typing import TYPE_CHECKING, Any, TypeVar

from tallwide import progress
from tallwide.data.io.libraries import is_dask, library_of
from tallwide.errors import InputError, TallwideError, WorkerLost
from tallwide.execution import imports
from tallwide.execution.memory import more_memory
from tallwide.execution.session import Session
from tallwide.output import Folder
from tallwide.publishing import check_destination, writing
from tallwide.settings.schema import Settings
from tallwide.settings.sources import job_settings
from tallwide.sizes import IN_PROCESS_CELLS

if TYPE_CHECKING:
    from tallwide.data.io.columns import Wanted
    from tallwide.data.io.delimited import CsvFiles
    from tallwide.data.io.source import Source
    from tallwide.data.schema import Kind
    from tallwide.execution.workers import Workers

T = TypeVar("T")
Config = str | os.PathLike[str] | None


@dataclass(frozen=True)
class Job:
    settings: Settings
    frame: Any = None
    """The data, unless it is at `settings.data.path`."""
    key_kinds: Mapping[str, "Kind"] = field(default_factory=dict)
    """What an earlier model found in its columns, which settles how text and hive keys are read."""
    readings: Mapping[str, str] = field(default_factory=dict)
    """How it read those that were not stored as what they stand for."""
    excluded: Sequence[Mapping[str, Any]] = ()
    """Files to pass over, each for as long as it stays unchanged."""

    @classmethod
    def of(cls, data: Any, config: Config, overrides: Mapping[str, Any]) -> "Job":
        if isinstance(data, Mapping):
            # The `data` section of the settings.
            data, overrides = None, {"data": data, **overrides}
        data, overrides = _table_location(data, overrides)
        is_path = isinstance(data, str | os.PathLike)
        settings = job_settings(config, **({"data.path": data} if is_path else {}), **overrides)
        if data is None and settings.data.path is None:
            raise InputError("Name the data: a file, folder, glob or URL (data.path).")
        if data is None or is_path:
            return cls(settings)
        from tallwide.data.io.frames import as_frame

        return cls(settings, as_frame(data))

    @property
    def out(self) -> Folder | None:
        return Folder.at(self.settings.out, self.settings.storage) if self.settings.out else None

    def open(
        self, expected: Mapping[str, "Kind"] | None = None, columns: list[str] | None = None
    ) -> "Source":
        """To be read in this process."""
        wanted = self._wanted(expected, columns)
        return self._source(self._stored(wanted), wanted, None)

    def _wanted(self, expected: Mapping[str, "Kind"] | None, columns: list[str] | None) -> "Wanted":
        from tallwide.data.io.columns import Wanted

        return Wanted(self.settings, expected or {}, self.key_kinds, self.readings, columns)

    def _stored(self, wanted: "Wanted") -> "Source | CsvFiles":
        """As much as can be known without workers."""
        if self.frame is None:
            from tallwide.data.io.listing import open_path

            return open_path(self.settings, wanted.expected, self.key_kinds, self.excluded, wanted.is_read)
        from tallwide.data.io.frames import open_frame

        return open_frame(self.frame, wanted.columns, self.settings.unread)

    def _source(
        self, stored: "Source | CsvFiles | None", wanted: "Wanted", workers: "Workers | None"
    ) -> "Source":
        from tallwide.data.io.columns import ColumnReader
        from tallwide.data.io.frames import open_dask
        from tallwide.data.io.source import Source
        from tallwide.data.io.staging import sent_to

        if stored is None:
            assert workers
            stored = open_dask(self.frame, wanted.columns, self.settings.unread, workers)
        elif not isinstance(stored, Source):
            stored = stored.staged(workers)
        return ColumnReader(sent_to(workers, stored) if workers else stored, wanted).read(workers)

    @contextmanager
    def output(self, *inputs: Folder) -> Iterator[Folder | None]:
        """The folder to fill, if the job has one. It becomes `out` when the block ends well."""
        out = self.out
        if out is None:
            yield None
            return
        if self.frame is None:
            inputs += (Folder.at(str(self.settings.data.path), self.settings.storage),)
        check_destination(out, self.settings.overwrite, inputs)
        with writing(out, self.settings.overwrite) as folder:
            yield folder

    def run(
        self,
        work: Callable[["Source", "Workers"], T],
        check: Callable[["Source"], object],
        expected: Mapping[str, "Kind"] | None = None,
        columns: list[str] | None = None,
    ) -> T:
        """Work that loses a worker is tried again."""
        settings = self.settings.cluster
        wanted = cache(lambda: self._wanted(expected, columns))
        stored = cache(lambda: None if is_dask(self.frame) else self._stored(wanted()))

        def is_small() -> bool:
            return (table := stored()) is not None and table.cells <= IN_PROCESS_CELLS

        with progress.shown(in_logs=False), Session(settings, is_small) as session:
            if imports.process_is_ours and expected is None:
                imports.import_xgboost_lightly()
            from tallwide.data.io.access import check_access
            from tallwide.data.io.columns import ColumnReader

            # What is wrong with the job may show in the first rows, while a cluster is still starting.
            if not session.in_process and (table := stored()) and (head := table.head()):
                check(ColumnReader(head, wanted()).read(quickly=True))
            from tallwide.report.html import load_plotting

            for _ in range(1 + settings.retries):
                try:
                    workers = session.workers()
                    check_access(workers, stored())
                    check(source := self._source(stored(), wanted(), workers))
                    with ThreadPoolExecutor(1) as meanwhile:
                        if self.out and expected is None:
                            meanwhile.submit(load_plotting)
                        return work(source, workers)
                except WorkerLost as error:
                    progress.say(f"{(loss := str(error))} Going on from the last checkpoint.")
                # The failed attempt's futures hold the workers' memory and disk until they are collected.
                gc.collect()
        raise TallwideError(
            f"{loss} Gave up after {settings.retries} retries (cluster.retries). "
            f"If workers run out of memory, {more_memory(session.is_local)} or lower train.block_rows."
        )


def _table_location(data: Any, overrides: Mapping[str, Any]) -> tuple[Any, Mapping[str, Any]]:
    """A table opened by `deltalake` or `pyiceberg` stands for its path, at the version that it shows."""
    library = library_of(data)
    if library == "deltalake":
        return data.table_uri, {"data.version": data.version(), **overrides}
    return getattr(data, "metadata_location", data) if library == "pyiceberg" else data, overrides
