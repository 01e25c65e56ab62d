"""`study.size` and `study.noise`."""

import time
from importlib import import_module
from typing import TYPE_CHECKING, Any

from tallwide.api.job import Config, Job
from tallwide.errors import InputError
from tallwide.results import Result

if TYPE_CHECKING:
    from tallwide.data.source import Source
    from tallwide.team import Team


def size(data: Any = None, target: str | None = None, *, config: Config = None, **settings: Any) -> Result:
    """Would more rows or more predictors help? Measures both, forecasts the loss, and gives a verdict."""
    return _run("size", Job.of(data, config, {"target": target, **settings}))


def noise(data: Any = None, target: str | None = None, *, config: Config = None, **settings: Any) -> Result:
    """How much of the error is noise? Adds noise `on` the outcome or the predictors, or irrelevant predictors."""
    return _run("noise", Job.of(data, config, {"target": target, **settings}))


def _run(name: str, job: Job) -> Result:
    started, settings = time.perf_counter(), job.settings

    def check(source: "Source") -> None:
        from tallwide.training.checks import check_job

        roles = check_job(source, settings)
        if segment := settings.study.segment:
            source.schema.require(segment, "study.segment")
            if segment not in roles.kinds or segment == settings.split.column:
                raise InputError(
                    f"study.segment names {segment!r}, which is not read as a predictor or group."
                )

    def work(source: "Source", team: "Team") -> dict[str, Any]:
        from tallwide.data.prepare import prepare

        study = getattr(import_module(f"tallwide.studies.{name}"), f"study_{name}")
        return study(prepare(source, settings, team), settings, started) | {"data": source.name}

    with job.output() as folder:
        entries = job.run(work, check)
        result = Result(
            f"study {name}",
            entries | {"out": job.out and str(job.out), "seconds": time.perf_counter() - started},
        )
        if folder:
            result.save(folder)
    return result
