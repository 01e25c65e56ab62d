"""Rows explained each second: the default model, and `shap.TreeExplainer` on LightGBM at an equal loss.

LightGBM is cut at the first round that matches our test loss, or is left whole if none does.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
import shap

import tallwide
from measure import DEFAULT_FOLDER, record
from peers.in_memory import features_and_labels
from race import table_of

_EXACT_ROWS, _APPROXIMATE_ROWS = 1_000, 30_000


def rate(explain: Callable[[pd.DataFrame], object], rows: pd.DataFrame) -> float:
    explain(rows[:2])
    started = time.perf_counter()
    explain(rows)
    return len(rows) / (time.perf_counter() - started)


def peer(frame: pd.DataFrame, target: str, leaves: int, goal: float) -> tuple[float, float]:
    """Its test RMSE, and its rows a second."""
    features, labels, test = features_and_labels(frame, target, False)
    held, history = ~test & (np.random.default_rng(0).random(len(frame)) < 0.1), {}
    train, *judged = (lightgbm.Dataset(features[it], labels[it]) for it in (~test & ~held, held, test))
    callbacks = [lightgbm.early_stopping(30, verbose=False), lightgbm.record_evaluation(history)]
    options = {"num_leaves": leaves, "metric": "rmse", "verbose": -1}
    model = lightgbm.train(options, train, 1_000, judged, callbacks=callbacks)
    losses = history["valid_1"]["rmse"][: model.best_iteration]
    rounds = next((at for at, it in enumerate(losses, 1) if it <= goal), len(losses))
    explain = partial(shap.TreeExplainer(model).shap_values, tree_limit=rounds, check_additivity=False)
    return losses[rounds - 1], rate(explain, features[:_EXACT_ROWS])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", type=Path, help="holds the public tables, in data/ and large/")
    given, rows = parser.parse_args(), []
    for name, leaves in (("hflights", 31), ("nyc_green_taxi", 255)):
        path, target, _ = table_of(name, given.shared, DEFAULT_FOLDER, 2)
        result, frame = tallwide.train(path, target, split_column="split"), pd.read_parquet(path)
        loss, theirs = peer(frame, target, leaves, result.metrics["rmse"])
        ours = {
            method: rate(partial(result.model.explain, method=method), frame[:size])
            for method, size in (("exact", _EXACT_ROWS), ("approximate", _APPROXIMATE_ROWS))
        }
        rows.append({"table": name, **ours, "shap": theirs, "loss_ratio": result.metrics["rmse"] / loss})
    record("explaining", rows)
