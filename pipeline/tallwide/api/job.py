"""What all jobs share: their settings, their data, their cluster and their output."""

import gc
import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, partial
from typing import TYPE_CHECKING, Any, TypeVar

from tallwide import progress
from tallwide.errors import InputError, TallwideError, WorkerLost
from tallwide.execution import imports
from tallwide.execution.session import Session
from tallwide.output import Folder
from tallwide.publishing import check_destination, writing
from tallwide.settings.schema import Settings
from tallwide.settings.sources import job_settings
from tallwide.sizes import IN_PROCESS_CELLS

if TYPE_CHECKING:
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
    """What an earlier model found in its columns, which settles how hive keys are read."""
    excluded: Sequence[Mapping[str, Any]] = ()
    """Files to pass over, each for as long as it stays unchanged."""

    @classmethod
    def of(cls, data: Any, config: Config, overrides: Mapping[str, Any]) -> "Job":
        if isinstance(data, Mapping):
            # The `data` section of the settings.
            data, overrides = None, {"data": data, **overrides}
        is_path = isinstance(data, str | os.PathLike)
        settings = job_settings(config, **({"data.path": data} if is_path else {}), **overrides)
        if data is None and settings.data.path is None:
            raise InputError("Name the data: a Parquet file, folder, glob or URL (data.path).")
        return cls(settings, None if is_path else data)

    @property
    def out(self) -> Folder | None:
        return Folder.at(self.settings.out, self.settings.storage) if self.settings.out else None

    def open(
        self,
        workers: "Workers | None" = None,
        expected: Mapping[str, "Kind"] | None = None,
        columns: list[str] | None = None,
    ) -> "Source":
        if self.frame is None:
            from tallwide.data.io.parquet import open_parquet

            return open_parquet(
                str(self.settings.data.path), self.settings, expected, self.key_kinds, self.excluded
            )
        from tallwide.data.io.frames import open_frame

        return open_frame(self.frame, self.settings, workers, columns)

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

    def _is_small(self, opened: Callable[[], "Source"]) -> bool:
        if self.frame is None:
            return opened().rows * len(opened().schema.types) <= IN_PROCESS_CELLS
        is_lazy = hasattr(self.frame, "to_delayed")
        return not is_lazy and math.prod(getattr(self.frame, "shape", ())) <= IN_PROCESS_CELLS

    def run(
        self,
        work: Callable[["Source", "Workers"], T],
        check: Callable[["Source"], object],
        expected: Mapping[str, "Kind"] | None = None,
        columns: list[str] | None = None,
    ) -> T:
        """Work that loses a worker is tried again."""
        settings, opened = self.settings.cluster, cache(partial(self.open, expected=expected))
        with progress.shown(in_logs=False), Session(settings, partial(self._is_small, opened)) as session:
            if imports.process_is_ours and expected is None:
                imports.import_xgboost_lightly()
            if self.frame is None:
                check(source := opened())
            from tallwide.data.io.access import check_access
            from tallwide.report.html import load_plotting

            for _ in range(1 + settings.retries):
                try:
                    workers = session.workers()
                    if self.frame is not None:
                        check(source := self.open(workers, columns=columns))
                    check_access(workers, source)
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
            "If workers run out of memory, "
            "raise cluster.memory_limit (--memory-limit) or lower train.block_rows."
        )
