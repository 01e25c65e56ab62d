"""Scoring one record, and many rows, against LightGBM. Both start from the raw values.

On a real table, LightGBM is cut at the first round that matches our test loss, or is left whole if none does.
"""

import argparse
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import lightgbm
import numpy as np
import pandas as pd

import tallwide
from measure import DEFAULT_FOLDER, record
from peers.in_memory import features_and_labels
from race import table_of
from tables import write_table

LEAVES = {"hflights": 31, "weather_aus": 31, "beijing_air": 255, "nyc_green_taxi": 255, "kdd99_10pct": 31}
LEAVES |= {"flights": 31, "military": 31, "online_retail": 31}
_RECORDS, _ROWS, _MOST_ROUNDS = 500, 200_000, 600
_SUITED = {"rounds": 300, "max_depth": 6, "learning_rate": 0.1}


def median_ms(score: Callable[[Any], object], items: Sequence[Any]) -> float:
    times = []
    for item in (items[0], *items):
        started = time.perf_counter()
        score(item)
        times.append(1e3 * (time.perf_counter() - started))
    return statistics.median(times[1:])


def peer(frame: pd.DataFrame, target: str, classify: bool, leaves: int, goal: float | None) -> tuple:
    """Its function from raw rows to predictions, and its test loss. With no goal, it has 300 trees."""
    features, labels, test = features_and_labels(frame, target, classify)
    classes, history = int(labels.max()) + 1 if classify else 0, {}
    options = {"num_leaves": leaves, "verbose": -1, "metric": "rmse"}
    if classes:
        options |= {"objective": "binary" if classes == 2 else "multiclass", "metric": ""}
        options |= {"num_class": classes, "max_delta_step": 2.0, "lambda_l2": 1.0} if classes > 2 else {}
    held = ~test & (np.random.default_rng(0).random(len(frame)) < 0.1)
    train, *judged = (lightgbm.Dataset(features[it], labels[it]) for it in (~test & ~held, held, test))
    callbacks = [
        lightgbm.record_evaluation(history),
        *[lightgbm.early_stopping(30, verbose=False)] * bool(goal),
    ]
    model = lightgbm.train(options, train, _MOST_ROUNDS if goal else 300, judged, callbacks=callbacks)
    (losses,) = history["valid_1"].values()
    losses = losses[: model.best_iteration or None]
    rounds = next((at for at, it in enumerate(losses, 1) if it <= (goal or 0)), len(losses))
    types = {name: it for name, it in features.dtypes.items() if it == "category"}
    times = list(frame.select_dtypes(["datetime", "datetimetz"]))

    def predict(rows: pd.DataFrame, threads: int = 0) -> np.ndarray:
        rows = rows.assign(**{name: rows[name].astype(it) for name, it in types.items()})
        for name in times:
            parts = {
                f"{name}_{it}": getattr(rows[name].dt, it)
                for it in ("month", "day_of_week", "day_of_year", "hour")
            }
            rows = rows.assign(**parts, **{name: rows[name].astype(frame[name].dtype).astype("int64")})
        return model.predict(rows[features.columns], num_iteration=rounds, num_threads=threads)

    return predict, losses[rounds - 1]


def onnx_ms(model: tallwide.Model, rows: pd.DataFrame) -> float:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    with tempfile.TemporaryDirectory() as folder:
        model.export(path := Path(folder) / "model.onnx")
        session, columns = onnxruntime.InferenceSession(path, options), {}
    for it in session.get_inputs():
        column = rows[it.name]
        if column.dtype.kind == "M":
            column = (column - pd.Timestamp(0, tz=column.dt.tz)).dt.total_seconds()
        columns[it.name] = column.to_numpy(object) if "string" in it.type else column.astype(float).to_numpy()
    fed = [{name: it[at : at + 1] for name, it in columns.items()} for at in range(len(rows))]
    return median_ms(lambda it: session.run(None, it), fed)


def timed(name: str, frame: pd.DataFrame, target: str, classify: bool, **settings: Any) -> dict[str, Any]:
    task = "classification" if classify else "regression"
    result = tallwide.train(frame, target, split_column="split", task=task, **settings)
    model, ours = result.model, next(iter(result.metrics.values()))
    predict, theirs = peer(frame, target, classify, LEAVES.get(name, 31), None if settings else ours)
    rows = frame.sample(_ROWS, replace=True, random_state=0).drop(columns=[target, "split"])
    records, started = rows[:_RECORDS].to_dict("records"), time.perf_counter()
    model.predict_one(records[0])
    return {
        "table": name,
        "first_call_seconds": time.perf_counter() - started,
        "predict_one_ms": median_ms(model.predict_one, records),
        "onnx_ms": onnx_ms(model, rows[:_RECORDS]),
        "lightgbm_ms": median_ms(lambda it: predict(pd.DataFrame([it]), 1), records[:100]),
        "rows_a_second": 1e3 * _ROWS / median_ms(model.predict, [rows]),
        "lightgbm_rows_a_second": 1e3 * _ROWS / median_ms(predict, [rows]),
        "loss_ratio": ours / theirs,
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", type=Path, help="holds the public tables, in data/ and large/")
    parser.add_argument("--tables", nargs="*", default=list(LEAVES))
    given = parser.parse_args()
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    mixed = pd.read_parquet(write_table("mixed", 100_000, DEFAULT_FOLDER / "mixed-100000"))
    found = [timed("50 columns, 300 trees", mixed, "y", False, model=_SUITED, train={"predictors": "all"})]
    for table in given.tables:
        path, target, classify = table_of(table, given.shared, DEFAULT_FOLDER, 2)
        found.append(timed(table, pd.read_parquet(path), target, classify))
    record("serving", found)
