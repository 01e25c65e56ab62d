"""Tree sizes on a large table: large trees for deep interactions, and refitted leaves for sharp rules."""

import numpy as np
import pandas as pd

import tallwide
from conftest import write_parts
from tables import write_table

ONE_FIT = {"train": {"predictors": "all", "folds": 1}, "importance": {"columns": 0}}


def refits(result):
    return sum("refit_leaves" in stage for stage in result.plan["model.schedule"]["value"])


def test_refitted_leaves_beat_boosting_alone_and_are_replayed_anywhere(shared_client, tmp_path):
    frame = pd.read_parquet(write_table("rules", 330_000, tmp_path / "rules")).drop(columns="split")
    with shared_client.as_current():
        found = tallwide.train(
            frame, "y", split={"test": 0.05}, model={"max_rounds": 100}, out=tmp_path / "m", **ONE_FIT
        )
        plain = tallwide.train(frame, config=tmp_path / "m/plan.toml", model={"refit_leaves": False})
    assert refits(found) and found.metrics["rmse"] < 0.99 * plain.metrics["rmse"]
    files = write_parts(frame.sort_values("y"), tmp_path / "sorted", 3)
    alone = tallwide.train(files, config=tmp_path / "m/plan.toml", workers=1)
    pd.testing.assert_frame_equal(
        *(it.model.predict(frame[:2000]) for it in (found, alone)), check_exact=True
    )


def test_deep_interactions_get_deep_trees_unless_the_depth_is_set(cluster):
    draw = np.random.default_rng(0)
    flags = draw.integers(0, 2, (90_000, 9))
    # Each combination of the flags has a mean of its own.
    signal = draw.standard_normal(512)[flags @ 2 ** np.arange(9)]
    frame = pd.DataFrame(flags).add_prefix("x").assign(y=signal + draw.standard_normal(90_000))
    free, capped = (
        tallwide.train(frame, "y", model=it, **ONE_FIT) for it in ({}, {"max_depth": 3, "max_rounds": 40})
    )
    assert free.learner["max_depth"] == 10 and free.metrics["rmse"] < 1.02
    assert (capped.learner["max_depth"], capped.learner["rounds"]) == (3, 40)


def test_leaves_are_refitted_on_smooth_interactions_only_if_asked(cluster, tmp_path):
    data, model = write_table("dense", 90_000, tmp_path), {"trend": False, "max_rounds": 130}
    chosen, asked = (
        tallwide.train(data, "y", split_column="split", model=model | it, **ONE_FIT)
        for it in ({}, {"refit_leaves": True})
    )
    assert chosen.plan["model.refit_leaves"] == {"value": False, "reason": "the signal looks smooth"}
    assert not refits(chosen) and refits(asked)


def test_a_time_split_refits_with_the_schedule_that_it_found(cluster, tmp_path):
    frame = pd.read_parquet(write_table("rules", 120_000, tmp_path / "rules")).drop(columns="split")
    frame = frame.assign(day=np.arange(len(frame)) // 100, y=frame.y > frame.y.median())
    refitted = tallwide.train(
        frame, "y", time_column="day", model={"max_rounds": 100}, out=tmp_path / "m", **ONE_FIT
    )
    schedule = refitted.plan["model.schedule"]["value"]
    # The same stages on the same rows, with none held out.
    direct = tallwide.train(frame, config=tmp_path / "m/plan.toml", split={"validation": 0})
    assert len(schedule) > 1 and refitted.rows_used == refitted.rows["train"] + refitted.rows["validation"]
    assert direct.rows["validation"] == 0
    np.testing.assert_array_equal(*(it.model.predict(frame[:2000]).iloc[:, 1] for it in (refitted, direct)))
