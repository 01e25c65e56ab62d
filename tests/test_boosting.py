"""Boosting on a large table: tree sizes, gradient sampling and duplicates."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tallwide
from conftest import write_parts
from tables import write_table
from tallwide.learners.trees import matrix
from tallwide.learners.trees.duplicates import in_powers_of_two
from tallwide.learners.trees.search import Budget, TreeSearch, Trial

ONE_FIT = {"train": {"predictors": "all", "folds": 1}, "importance": {"columns": 0}}


def searched(gain, effort=1):
    """The sizes that a search grows, if eight rounds take `gain(size, rounds so far)` off the loss."""
    grown, loss = [], 1.0

    def grow(parameters, usual):
        nonlocal loss
        loss -= gain(parameters["size"], 8 * len(grown))
        grown.append(parameters["size"])
        return Trial(8, loss, {"small": 0.1, "medium": 0.2, "large": 0.3}[parameters["size"]])

    budget = Budget.of(100_000, 0, effort)
    TreeSearch({it: {"size": it} for it in ("small", "medium", "large")}, grow, 3.0, budget).run("small")
    return grown


def test_larger_trees_take_over_once_they_gain_more_for_their_work():
    def gain(size, rounds):
        return 0.01 * 0.99**rounds * (1 if rounds < 60 else {"small": 0.3, "medium": 1.5, "large": 4}[size])

    grown = searched(gain)
    assert grown[:7].count("small") >= 6 and grown[-3:] == ["large"] * 3


def test_larger_trees_get_a_turn_when_small_ones_find_nothing():
    grown = searched(lambda size, rounds: 0.01 * 0.98**rounds * (size != "small"))
    assert grown[:3] == ["small", "small", "medium"] and grown.count("medium") > 10


def test_boosting_ends_when_gains_are_not_worth_the_work_and_later_with_more_effort():
    quick, patient = (len(searched(lambda size, rounds: 0.01 * 0.98**rounds, it)) for it in (1, 10))
    # Small trees must gain 0.001 of a loss of 0.93 for each unit of work, and a stage is 0.1 units.
    # Then larger trees and a lower rate get a stage each.
    assert (
        quick - 2 == pytest.approx(np.log(0.93e-4 / 0.01) / np.log(0.98) / 8, abs=2) and patient > quick + 10
    )


def test_deep_interactions_get_large_trees_unless_the_depth_is_set():
    draw = np.random.default_rng(0)
    flags = draw.integers(0, 2, (90_000, 9))
    # Each combination of the flags has a mean of its own.
    signal = draw.standard_normal(512)[flags @ 2 ** np.arange(9)]
    frame = pd.DataFrame(flags).add_prefix("x").assign(y=signal + draw.standard_normal(90_000))
    free, capped = (
        tallwide.train(frame, "y", model=it, **ONE_FIT) for it in ({}, {"max_depth": 3, "max_rounds": 40})
    )
    assert free.learner["max_leaves"] > 100 and free.metrics["rmse"] < 1.02
    assert capped.learner["rounds"] <= 40 and capped.metrics["rmse"] > 1.3


def many_classes(rows, classes, decimals):
    draw = np.random.default_rng(0)
    y = (classes * draw.random(rows) ** 2).astype(int)
    x = draw.normal(0, 2, (classes, 3))[y] + draw.normal(0, 0.6, (rows, 3))
    return pd.DataFrame(x.round(decimals)).add_prefix("x").assign(y=y.astype(str))


def test_gradient_sampling_loses_nothing_and_is_replayed_exactly(tmp_path):
    frame = many_classes(70_000, 8, 3)
    sampled = tallwide.train(frame, "y", out=tmp_path / "m", **ONE_FIT)
    whole = tallwide.train(frame, "y", model={"gradient_sampling": False}, **ONE_FIT)
    again = tallwide.train(frame, config=tmp_path / "m/plan.toml")
    assert sampled.plan["model.gradient_sampling"]["value"]
    assert sampled.metrics["log_loss"] < 1.02 * whole.metrics["log_loss"]
    pd.testing.assert_frame_equal(
        *(it.predict(frame[:2000]) for it in (tallwide.load(tmp_path / "m"), again.model)), check_exact=True
    )


@pytest.mark.parametrize(("classes", "sampled"), [(2, False), (30, True)])
def test_duplicates_and_samples_give_the_same_trees_on_any_workers(
    classes, sampled, shared_client, tmp_path, monkeypatch
):
    frame = many_classes(40_000, classes, 0).assign(w=lambda it: 1 + it.x0 % 2 / 3)
    model = {"rounds": 6, "gradient_sampling": sampled, "trend": False, "params": {"subsample": 1}}
    job = {"model": model, "weight": "w", "importance": {"columns": 0}, "split": {"group": False}}
    job["train"] = {"block_rows": 20_000}
    merged = tallwide.train(frame, "y", **job)
    with shared_client.as_current():
        # Past this many rows, and with two blocks, two workers grow the trees together.
        monkeypatch.setattr("tallwide.fitting.runner.gathered_rows", lambda columns: 100)
        shared = tallwide.train(write_parts(frame.sort_values("y"), tmp_path, 3), "y", **job)
    monkeypatch.setattr(matrix, "find_duplicates", lambda *rows: None)
    apart = tallwide.train(frame, "y", **job)
    for other in (shared, apart):
        pd.testing.assert_frame_equal(
            *(it.model.predict(frame[:2000]) for it in (merged, other)), check_exact=True
        )


@given(st.lists(st.integers(0, 10**7), min_size=1))
def test_counts_are_sums_of_powers_of_two(counts):
    rows, powers = in_powers_of_two(np.array(counts))
    assert np.bincount(rows, powers, len(counts)).tolist() == counts and not (np.log2(powers) % 1).any()


def test_a_time_split_refits_with_the_schedule_that_it_found(tmp_path):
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
