"""Studies of a table. Each takes data and settings as `train` does, and runs the fits in `experiments/`."""

import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import tomlkit

from tallwide.api.job import Config, Job
from tallwide.api.keywords import with_keywords
from tallwide.errors import InputError
from tallwide.results import Result

if TYPE_CHECKING:
    from tallwide.data.io.source import Source
    from tallwide.execution.workers import Workers

__all__ = ["bins", "local", "noise", "size", "variance"]


@with_keywords
def size(data: Any = None, target: str | None = None, *, config: Config = None, **settings: Any) -> Result:
    """Would more rows or more predictors help? Measures both, forecasts the loss, and gives a verdict."""
    return _run("size", Job.of(data, config, {"target": target, **settings}))


@with_keywords
def noise(data: Any = None, target: str | None = None, *, config: Config = None, **settings: Any) -> Result:
    """How much of the error is noise? Adds it `on` the outcome or the predictors, or as irrelevant ones."""
    return _run("noise", Job.of(data, config, {"target": target, **settings}))


@with_keywords
def bins(data: Any = None, target: str | None = None, *, config: Config = None, **settings: Any) -> Result:
    """What does cutting a continuous outcome into classes cost, and is the outcome really bimodal?"""
    given = {"target": target, **settings}
    if Job.of(data, config, given).settings.data.task == "classification":
        raise InputError("study bins needs a numeric outcome to cut, so the task cannot be classification.")
    return _run("bins", Job.of(data, config, given | {"data.task": "regression"}))


@with_keywords
def local(data: Any = None, target: str | None = None, *, config: Config = None, **settings: Any) -> Result:
    """Does a model for each `segment`, or for each cluster, beat one model for all?"""
    return _run("local", Job.of(data, config, {"target": target, **settings}))


@with_keywords
def variance(
    data: Any = None, target: str | None = None, *, config: Config = None, **settings: Any
) -> Result:
    """Split a measurement's variance among the columns in `factor`, and the residual."""
    settings["study.factors"] = settings.pop("factors", settings.get("study.factors"))
    job = Job.of(data, config, {"target": target, **settings})

    def check(source: "Source") -> None:
        from tallwide.experiments.variance import design_of

        design_of(source, job.settings)

    def work(source: "Source", workers: "Workers") -> dict[str, Any]:
        from tallwide.experiments.variance import study_variance

        return study_variance(source, job.settings, workers)

    return _finish("variance", job, work, check, time.perf_counter())


def _run(name: str, job: Job) -> Result:
    started, settings = time.perf_counter(), job.settings

    def check(source: "Source") -> None:
        from tallwide.training.checks import check_job

        roles = check_job(source, settings, "study")
        if segment := settings.study.segment:
            source.schema.require(segment, "study.segment")
            if segment not in roles.kinds or segment == settings.split.column:
                raise InputError(
                    f"study.segment names {segment!r}, which is not read as a predictor or group."
                )

    def work(source: "Source", workers: "Workers") -> dict[str, Any]:
        from tallwide.data.prepare import prepare
        from tallwide.experiments.bins import study_bins
        from tallwide.experiments.local import study_local
        from tallwide.experiments.noise import study_noise
        from tallwide.experiments.size import study_size

        study = {"size": study_size, "noise": study_noise, "bins": study_bins, "local": study_local}[name]
        return study(prepare(source, settings, workers), settings, started)

    return _finish(name, job, work, check, started)


def _finish(
    name: str,
    job: Job,
    work: Callable[["Source", "Workers"], dict[str, Any]],
    check: Callable[["Source"], None],
    started: float,
) -> Result:
    with job.output() as folder:
        entries = job.run(lambda source, workers: work(source, workers) | {"data": source.name}, check)
        result = Result(
            f"study {name}",
            entries | {"out": job.out and str(job.out), "seconds": time.perf_counter() - started},
        )
        if folder:
            result.save(folder)
            if "settings" in result:
                folder.write("noise.toml", tomlkit.dumps(result.settings))
    return result
