"""`inspect`."""

from typing import Any

from tallwide.api.job import Config, Job
from tallwide.api.keywords import with_keywords
from tallwide.data.io.libraries import is_dask
from tallwide.results import Result


@with_keywords
def inspect(data: Any = None, *, config: Config = None, **settings: Any) -> Result:
    """A table's rows, files and columns, and the role each column would have. Needs no cluster."""
    from tallwide.data.inspection import inspect_source

    job = Job.of(data, config, settings)
    if not is_dask(job.frame):
        return Result("inspect", inspect_source(job.open(), job.settings))
    first = Job(job.settings, job.frame.get_partition(0).compute())
    return Result("inspect", inspect_source(first.open(), job.settings, rows=len(job.frame)))
