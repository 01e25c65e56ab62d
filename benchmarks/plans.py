"""On real tables: a plan gives its model again, and the size study's largest point is what `train` gets."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import tallwide
from measure import record
from tallwide.api.job import Job
from tallwide.data.batch import NOT_TEST
from tallwide.data.prepare import prepare

TABLES = {
    "data/churn": ("churn", []),
    "data/adult": ("income", ["fnlwgt", "split"]),
    "large/hflights": (
        "ArrDelay",
        ["DepTime", "ArrTime", "ActualElapsedTime", "AirTime", "DepDelay", "TaxiIn", "TaxiOut"],
    ),
    "large/weather_aus": ("RainTomorrow", ["RISK_MM"]),
    "large/beijing_air": ("PM25", ["PM10"]),
}


def assessed_rows(frame: pd.DataFrame, settings: dict, count: int) -> np.ndarray:
    """The `row_id`s of the rows that the study scores on, which have the lowest fold coordinates."""
    job = Job.of(frame, None, settings)

    def lowest(batch):
        return batch["row_id"][np.argsort(batch.coordinates)[:count]]

    def work(source, workers):
        return prepare(source, job.settings, workers).dataset.on_rows(lowest, [NOT_TEST], ["row_id"])

    return job.run(work, lambda source: None)


def check(frame: pd.DataFrame, target: str, seed: int) -> dict[str, object]:
    frame = frame.assign(row_id=np.arange(len(frame)))
    settings = {"target": target, "seed": seed, "split": {"test": 0, "group": False}}
    study = tallwide.study.size(
        frame, model="boosted", study={"predictors": "all", "rows": [len(frame)]}, **settings
    )
    assessed = frame.row_id.isin(assessed_rows(frame, settings, study.assessment_rows))
    frame["side"] = np.where(assessed, "test", "train")
    with tempfile.TemporaryDirectory() as folder:
        trained = tallwide.train(
            frame, target, split={"column": "side", "group": False}, out=f"{folder}/model"
        )
        again = tallwide.train(frame, config=f"{folder}/model/plan.toml")
    return {
        "rows": study.points[-1]["rows"],
        "study_over_train": study.points[-1]["loss"] / trained.metrics[study.metric],
        "same_predictions": trained.model.predict(frame[assessed]).equals(
            again.model.predict(frame[assessed])
        ),
        "train_seconds": trained.seconds,
        "plan_seconds": again.seconds,
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", type=Path, help="holds the public tables in data/ and large/")
    folder, rows = parser.parse_args().tables, []
    for name, (target, dropped) in TABLES.items():
        frame = pd.read_parquet(folder / f"{name}.parquet").drop(columns=dropped).dropna(subset=target)
        # On few rows, which rows fall in which fold moves the loss by several percent.
        seeds = range(8 if len(frame) < 10_000 else 1)
        rows += [{"table": Path(name).name, "seed": it, **check(frame, target, it)} for it in seeds]
        record("plans", rows)
