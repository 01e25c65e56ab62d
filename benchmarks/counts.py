"""Claims with an exposure: the default `train` against early-stopped LightGBM with a log offset."""

import argparse
import time
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
from sklearn.metrics import mean_poisson_deviance

import tallwide
from measure import record


def by_lightgbm(frame: pd.DataFrame, leaves: int, rate: float) -> float:
    features = frame.drop(columns=["ClaimNb", "Exposure", "split"])
    features = features.astype(dict.fromkeys(features.select_dtypes(exclude="number"), "category"))
    test = (frame.split == "test").to_numpy()
    held = ~test & (np.random.default_rng(0).random(len(frame)) < 0.1)
    offsets = np.log(frame.Exposure * frame.ClaimNb[~test].sum() / frame.Exposure[~test].sum())
    train, validation = (
        lightgbm.Dataset(features[it], frame.ClaimNb[it], init_score=offsets[it])
        for it in (~test & ~held, held)
    )
    options = {"objective": "poisson", "num_leaves": leaves, "learning_rate": rate, "verbose": -1}
    stopping = [lightgbm.early_stopping(30, verbose=False)]
    model = lightgbm.train(options, train, 5_000, [validation], callbacks=stopping)
    means = np.exp(model.predict(features[test], raw_score=True) + offsets[test])
    return mean_poisson_deviance(frame.ClaimNb[test], means)


def by_tallwide(frame: pd.DataFrame, kind: str) -> float:
    result = tallwide.train(frame, "ClaimNb", exposure="Exposure", split_column="split", model=kind)
    return result.metrics["poisson_deviance"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("large", type=Path, help="holds fremtpl2freq.parquet")
    frame = pd.read_parquet(parser.parse_args().large / "fremtpl2freq.parquet").drop(columns="IDpol")
    runs = {f"tallwide {it}": (by_tallwide, it) for it in ("boosted", "linear", "additive")}
    runs |= {f"LightGBM {it}": (by_lightgbm, it, 0.1) for it in (31, 255)}
    # A policyholder often has several rows, which differ only in their exposure and claims.
    holders = frame.groupby(list(frame.columns.drop(["ClaimNb", "Exposure"])), observed=True).ngroup()
    rows = []
    for held_out, units in (("policyholders", holders), ("rows", np.arange(len(frame)))):
        frame["split"] = np.where(np.random.default_rng(1).random(len(frame))[units] < 0.2, "test", "train")
        for name, (function, *arguments) in runs.items():
            started, deviance = time.perf_counter(), function(frame, *arguments)
            seconds = time.perf_counter() - started
            rows.append({"held_out": held_out, "tool": name, "deviance": deviance, "seconds": seconds})
    record("counts", rows)
