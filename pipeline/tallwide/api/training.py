"""`train` and `compare`."""

import time
from importlib import import_module
from typing import TYPE_CHECKING, Any

from tallwide.api.job import Config, Job
from tallwide.output import Folder
from tallwide.results import Result
from tallwide.settings.schema import Settings

if TYPE_CHECKING:
    from tallwide.api.model import Model
    from tallwide.data.io.source import Source
    from tallwide.execution.workers import Workers
    from tallwide.training.train import Trained


class TrainResult(Result):
    """The result of `train` or `compare`, with the trained `model`."""

    model: "Model"


def train(
    data: Any = None, target: str | None = None, *, config: Config = None, **settings: Any
) -> TrainResult:
    """Train a model, test it, and save it if `out` is given.

    `data` is a Parquet file, folder, glob or URL, a pandas or Dask data frame, or an Arrow table.
    `config` is a job file. A setting is a flag's name (`drop=["id"]`, `workers=4`) or a section with
    a dict of its keys (`model={"rounds": 200}`).
    """
    return _run("train", Job.of(data, config, {"target": target, **settings}))


def compare(
    data: Any = None, target: str | None = None, *, config: Config = None, **settings: Any
) -> TrainResult:
    """Score `candidates` by resampling, then train and test the winner. Takes what `train` takes."""
    if "candidates" in settings:
        settings["compare.candidates"] = settings.pop("candidates")
    return _run("compare", Job.of(data, config, {"target": target, **settings}))


def _run(command: str, job: Job) -> TrainResult:
    started, settings = time.perf_counter(), job.settings

    # The heavy imports come after the cluster's start, and so run beside it.
    def check(source: "Source") -> None:
        from tallwide.training.checks import check_job, check_learner

        roles = check_job(source, settings, allows_uplift=command == "train")
        if command == "compare":
            from tallwide.experiments.candidates import candidates_of

            for candidate in candidates_of(settings):
                check_learner(candidate.settings, roles)

    def work(source: "Source", workers: "Workers") -> tuple["Trained", "Source"]:
        from tallwide.data.prepare import prepare
        from tallwide.training.checks import check_cluster

        check_cluster(source, settings, workers)
        prepared = prepare(source, settings, workers)
        if command == "compare":
            return import_module("tallwide.experiments.compare").compare(prepared, settings, started), source
        stages = import_module(f"tallwide.{'uplift' if settings.uplift.treatment else 'training'}.train")
        return stages.train(prepared, settings), source

    with job.output() as folder:
        trained, source = job.run(work, check)
        return save_trained(trained, source, settings, folder, job.out, started, command)


def save_trained(
    trained: "Trained",
    source: "Source",
    settings: Settings,
    folder: Folder | None,
    out: Folder | None,
    started: float,
    command: str = "train",
    others: dict[str, bytes] | None = None,
) -> TrainResult:
    """Writes to `folder`, if there is one, which will be known as `out`."""
    from tallwide.api.model import Model
    from tallwide.model.folder import save_model

    about = {"data": source.name, "out": out and str(out), "seconds": time.perf_counter() - started}
    result = TrainResult(command, trained.result | about)
    result.model = Model(trained.model, settings.public(), source.files, out)
    if folder:
        save_model(folder, trained.model, settings.public(), source.files, others)
        result.save(folder)
    trained.checkpoints.discard()
    return result
