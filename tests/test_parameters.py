"""Settings for trees do what they say, or are refused."""

import numpy as np
import pandas as pd
import pytest
import xgboost

import tallwide
from conftest import make_frame, write_parts
from tallwide import InputError

ONE_FIT = {"train": {"predictors": "all", "folds": 1}, "importance": {"columns": 0}}


@pytest.mark.parametrize(
    ("classify", "more"),
    [
        (False, {}),
        (False, {"gamma": 4e5, "reg_alpha": 900.0, "max_delta_step": 300.0, "base_score": 4000.0}),
        (False, {"objective": "reg:pseudohubererror", "huber_slope": 1000.0}),
        (True, {}),
        (True, {"scale_pos_weight": 3.0}),
    ],
)
def test_plain_boosting_is_xgboosts(classify, more):
    draw = np.random.default_rng(0)
    # Few values, so that both have the same bins.
    x = pd.DataFrame(draw.integers(0, 30, (4000, 4))).add_prefix("x")
    y = 5000 + 40 * x.x0 + x.x1 * x.x2 + draw.normal(0, 200, 4000)
    y = (y > y.quantile(0.7)).astype(int) if classify else y
    shared = {
        "max_depth": 4,
        "learning_rate": 0.2,
        "min_child_weight": 5,
        "reg_lambda": 2,
        "subsample": 1,
    } | more
    model = {"rounds": 15, "trend": False, "params": shared}
    ours = tallwide.train(x.assign(y=y), "y", model=model, split={"test": 0}, **ONE_FIT).model.predict(x)
    start = {"objective": "binary:logistic" if classify else "reg:squarederror", "base_score": y.mean()}
    theirs = xgboost.train(start | shared, matrix := xgboost.DMatrix(x, y), 15).predict(matrix)
    np.testing.assert_allclose(ours.probability_1 if classify else ours.prediction, theirs, rtol=2e-4)


@pytest.mark.parametrize(
    ("params", "unit"),
    [({"eval_metric": "rmse"}, 1e-9), ({"eval_metric": "mape"}, 1e9), ({"gamma": 0.0}, 1e-9)],
)
def test_the_targets_unit_does_not_matter(params, unit):
    frame = make_frame(3000).assign(y=lambda it: it.y + 10, side=["train", "train", "test"] * 1000)
    plain, scaled = (
        tallwide.train(
            frame.assign(y=frame.y * it), "y", model={"params": params}, split_column="side", **ONE_FIT
        )
        for it in (1, unit)
    )
    assert plain.metrics["rmse"] < 0.36 and scaled.metrics["rmse"] == pytest.approx(
        unit * plain.metrics["rmse"], rel=0.02
    )


def test_a_metric_that_the_target_does_not_allow_is_refused():
    frame = make_frame(1000).assign(y=lambda it: it.y.clip(0))
    with pytest.raises(InputError, match="mape is inf"):
        tallwide.train(frame, "y", model={"params": {"eval_metric": "mape"}}, **ONE_FIT)


def test_a_quantile_is_that_of_all_the_workers_rows(cluster, tmp_path):
    frame = make_frame(150_000)
    model = {
        "rounds": 40,
        "learning_rate": 0.4,
        "objective": "reg:quantileerror",
        "params": {"quantile_alpha": 0.9},
    }
    train = {"predictors": "all", "block_rows": 70_000}
    trained = tallwide.train(write_parts(frame.sort_values("y"), tmp_path, 2), "y", model=model, train=train)
    assert (trained.model.predict(frame).prediction > frame.y).mean() == pytest.approx(0.9, abs=0.01)


@pytest.mark.parametrize(
    ("model", "classes", "named"),
    [
        ({"kind": "forest", "objective": "count:poisson"}, 0, "model.objective"),
        ({"kind": "forest", "learning_rate": 0.1}, 0, "model.learning_rate"),
        ({"kind": "tree", "params": {"eval_metric": "mae"}}, 0, "eval_metric"),
        ({"kind": "tree", "rounds": 5}, 0, "model.rounds"),
        ({"kind": "boosted", "penalty": 1}, 0, "model.penalty"),
        ({"params": {"scale_pos_weight": 2}}, 0, "scale_pos_weight"),
        ({"params": {"monotone_constraints": {"a": 1}}}, 3, "monotone_constraints"),
    ],
)
def test_a_setting_that_would_be_ignored_is_refused(model, classes, named):
    frame = make_frame(300)
    with pytest.raises(InputError, match=named):
        tallwide.train(frame.assign(y=frame.colour) if classes else frame, "y", model=model, **ONE_FIT)


def test_rare_classes_do_not_make_boosting_diverge():
    counts = [28_000, 10_000, 9_000, 220, 150, 120, 100, 26, 23, 5, 3, 2, 2]
    draw = np.random.default_rng(5)
    labels = np.repeat(np.arange(len(counts)), counts)
    x = 3 * draw.standard_normal((len(counts), 6))[labels] + draw.normal(0, 0.01, (len(labels), 6))
    frame = pd.DataFrame(x).add_prefix("x").assign(y=labels.astype(str))
    model = {"rounds": 20, "learning_rate": 0.5}
    capped, free = (
        tallwide.train(frame, "y", model=model | {"params": cap}, **ONE_FIT).metrics["log_loss"]
        for cap in ({}, {"max_delta_step": 0})
    )
    assert capped < 0.003 and free > 3 * capped


def test_the_note_on_unused_rows_gives_the_true_cause():
    frame = make_frame(140_000).assign(y=np.random.default_rng(1).standard_normal(140_000))
    train = {"predictors": "all", "block_rows": 10_000}
    assert "early stopping came before" in tallwide.train(frame, "y", train=train).notes[-1]
    assert "Raise model.rounds" in tallwide.train(frame, "y", model={"rounds": 2}, train=train).notes[-1]
    staged = tallwide.train(frame, "y", model={"schedule": [{"rounds": 14}]}, train=train | {"rows": "all"})
    assert staged.rows_used == staged.rows["train"]
    with pytest.raises(InputError, match="a tree for each of 12 blocks"):
        tallwide.train(frame, "y", model={"rounds": 2}, train=train | {"rows": "all"})
