"""`train` and `compare`."""

import time
from typing import TYPE_CHECKING, Any

from tallwide.api.job import Config, Job
from tallwide.api.keywords import with_keywords
from tallwide.api.tracking import check_tracking, tracked
from tallwide.errors import InputError
from tallwide.output import Folder
from tallwide.results import Result
from tallwide.settings.schema import Settings

if TYPE_CHECKING:
    from tallwide.api.model import Model
    from tallwide.data.io.source import Source
    from tallwide.data.schema import Schema
    from tallwide.execution.workers import Workers
    from tallwide.training.train import Trained


class TrainResult(Result):
    """The result of `train` or `compare`, with the trained `model`."""

    model: "Model"
    schema: "Schema"
    """Of the table that it was trained on."""


@with_keywords
def train(
    data: Any = None, target: str | None = None, *, config: Config = None, **settings: Any
) -> TrainResult:
    """Train a model, test it, and save it if `out` is given.

    `data` is the path or URL of Parquet or CSV files or of a Delta or Iceberg table; a pandas, Polars or Dask
    frame; a DuckDB relation; or an Arrow table or stream.

    Example:
        result = tallwide.train("events/", "churned", drop=["customer_id"], model={"max_depth": 4})
        print(result.metrics, result.plan)
        predictions = result.model.predict("new_events/")
    """
    return run_training("train", Job.of(data, config, {"target": target, **settings}))


@with_keywords
def compare(
    data: Any = None,
    target: str | None = None,
    *,
    candidates: list[Any] | None = None,
    config: Config = None,
    **settings: Any,
) -> TrainResult:
    """Score `candidates` by resampling, then train and test the winner.

    Example:
        tallwide.compare("events/", "churned", candidates=["linear", {"max_depth": [3, 6]}])
    """
    listed = {"compare.candidates": candidates} if candidates else {}
    return run_training("compare", Job.of(data, config, {"target": target, **settings, **listed}))


def run_training(command: str, job: Job) -> TrainResult:
    started, settings = time.perf_counter(), job.settings
    if settings.train.save_predictions and not job.out:
        raise InputError("train.save_predictions needs a folder to write. Give `out`.")
    check_tracking(settings)

    # The heavy imports come after the cluster's start, and so run beside it.
    def check(source: "Source") -> None:
        from tallwide.experiments.candidates import candidates_of
        from tallwide.training.checks import check_job, check_learner

        roles = check_job(source, settings, command)
        if settings.train.save_predictions:
            from tallwide.data.roles import expand

            expand(source.schema, settings.predict.keep, "predict.keep")
        for candidate in candidates_of(settings) if command == "compare" else []:
            check_learner(candidate.settings, roles)

    def work(source: "Source", workers: "Workers") -> tuple["Trained", "Source"]:
        from tallwide.data.prepare import prepare
        from tallwide.experiments.compare import compare
        from tallwide.operations.reference import with_reference
        from tallwide.training.checks import check_cluster
        from tallwide.training.level_names import with_level_names
        from tallwide.training.train import learn_test_rows, train
        from tallwide.uplift.train import train_uplift

        check_cluster(source, settings, workers)
        prepared = prepare(source, settings, workers)
        if command == "compare":
            trained = compare(prepared, settings, started)
        else:
            trained = (train_uplift if settings.uplift.treatment else train)(prepared, settings)
        trained = with_reference(trained, prepared, settings)
        if folder and settings.train.save_predictions:
            from tallwide.training.test_predictions import save_test_predictions

            save_test_predictions(trained.model, prepared, settings.predict.keep, folder)
        trained = learn_test_rows(trained, prepared) if settings.train.learn_test_rows else trained
        return with_level_names(trained, prepared), source

    with job.output() as folder:
        trained, source = job.run(work, check)
        result = save_trained(trained, source, settings, folder, job.out, started, command)
    return result.with_entries(tracked(result, settings, result))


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

    about = {
        "data": source.name,
        "snapshot": source.snapshot,
        "out": out and str(out),
        "seconds": time.perf_counter() - started,
    }
    result = TrainResult(command, trained.result | about)
    origin = {
        "settings": settings.public(),
        "files": source.files,
        "snapshot": source.snapshot,
        "reference": trained.reference,
        "levels": trained.levels,
        "plan": trained.plan.to_toml(trained.settings),
    }
    result.model, result.schema = Model(trained.model, origin, out), source.schema
    if folder:
        save_model(folder, trained.model, origin, others)
        result.save(folder)
    trained.checkpoints.discard()
    return result
