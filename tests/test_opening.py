"""The first run of trees on a large table: deep trees for deep interactions, refitted leaves for rules."""

import numpy as np
import pandas as pd
import pytest

import tallwide
from conftest import slow, write_parts
from tables import write_table

PLAIN = {"model": {"trend": False}, "train": {"predictors": "all", "folds": 1}, "importance": {"columns": 0}}


@pytest.fixture(scope="module")
def rules(tmp_path_factory):
    return pd.read_parquet(write_table("rules", 330_000, tmp_path_factory.mktemp("rules"))).drop(
        columns="split"
    )


@pytest.mark.parametrize("classes", [0, slow(2)])
def test_refitted_leaves_beat_boosting_alone_and_are_the_same_anywhere(
    rules, classes, shared_client, tmp_path
):
    frame = rules.assign(y=rules.y > rules.y.median()) if classes else rules
    settings = PLAIN | {"model": {}, "split": {"test": 0.05}}
    # Small trees, in the same number, with no refit.
    small = {"grow_policy": "lossguide", "max_leaves": 10}
    with shared_client.as_current():
        shared = tallwide.train(frame, "y", **settings)
        model = {"rounds": shared.learner["rounds"], "learning_rate": 0.3, "params": small}
        plain = tallwide.train(frame, "y", **settings | {"model": model})
    metric = next(iter(plain.metrics))
    assert shared.learner["refitted_rounds"] and shared.metrics[metric] < 0.99 * plain.metrics[metric]
    alone = tallwide.train(write_parts(frame.sort_values("y"), tmp_path, 3), "y", workers=1, **settings)
    pd.testing.assert_frame_equal(
        *(it.model.predict(frame[:2000]) for it in (shared, alone)), check_exact=True
    )


def test_deep_interactions_get_deep_trees(cluster):
    draw = np.random.default_rng(0)
    flags = draw.integers(0, 2, (90_000, 9))
    # Each combination of the flags has a mean of its own.
    signal = draw.standard_normal(512)[flags @ 2 ** np.arange(9)]
    frame = pd.DataFrame(flags).add_prefix("x").assign(y=signal + draw.standard_normal(90_000))
    result = tallwide.train(frame, "y", **PLAIN)
    assert result.learner["max_depth"] == 10 and result.metrics["rmse"] < 1.02


def test_leaves_are_not_refitted_on_smooth_interactions(cluster, tmp_path):
    result = tallwide.train(write_table("dense", 90_000, tmp_path), "y", split_column="split", **PLAIN)
    assert result.learner["small_rounds"] > 100 and not result.learner["refitted_rounds"]
