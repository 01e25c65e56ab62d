"""One contract for every learner, and the linear one against scikit-learn."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression, Ridge

import tallwide
from conftest import make_frame
from tallwide.settings import catalogue

ALL = {"predictors": "all", "rows": "all"}


def frame_with(classes, rows, seed=0):
    frame = make_frame(rows, seed).assign(
        when=pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(rows) % 99, "h")
    )
    frame.loc[::7, "b"] = np.nan
    frame.loc[3, "a"] = np.inf
    return frame.assign(y=pd.qcut(frame.y, classes, labels=False)) if classes else frame


@pytest.mark.parametrize("kind", catalogue.names(catalogue.LEARNERS))
@pytest.mark.parametrize("classes", [0, 3])
def test_learns_saves_loads_and_repeats_its_plan(kind, classes, tmp_path):
    result = tallwide.train(
        frame_with(classes, 1500), "y", model=kind, out=tmp_path / "m", train=ALL | {"folds": 1}
    )
    metric = next(iter(result.metrics))
    assert result.metrics[metric] < 0.75 * result.baseline[metric]
    assert result.importance[0]["name"] == "a"
    new = frame_with(classes, 100, seed=1).assign(colour="violet", idle=np.nan)
    predictions = tallwide.load(tmp_path / "m").predict(new)
    pd.testing.assert_frame_equal(predictions, result.model.predict(new))
    replayed = tallwide.train(
        frame_with(classes, 1500), config=tmp_path / "m" / "plan.toml", importance={"columns": 0}
    )
    pd.testing.assert_frame_equal(predictions, replayed.model.predict(new), atol=1e-7)
    assert np.isfinite(predictions.select_dtypes("number").to_numpy(float)).all()


@pytest.mark.parametrize(("kind", "classes"), [("linear", 3), ("tree", 0), ("pls", 2), ("neural", 2)])
def test_across_the_cluster_any_order_of_rows_gives_one_model(cluster, kind, classes):
    frame = frame_with(classes, 155_000)
    settings = {
        "model": {"kind": kind}
        | ({"rounds": 4} if kind == "forest" else {"params": {"visits": 4}} if kind == "neural" else {}),
        "train": ALL | {"block_rows": 70_000},
    }
    first, second = (
        tallwide.train(it, "y", **settings).model.predict(frame[:500])
        for it in (frame, frame.sort_values("y"))
    )
    pd.testing.assert_frame_equal(first, second, atol=1e-5)


@pytest.mark.parametrize("classes", [0, 2, 3])
def test_linear_models_match_scikit_learn(classes):
    frame = make_frame(800).drop(columns="colour")
    frame["y"] = (
        pd.qcut(frame.y, classes, labels=["a", "b", "c"][:classes]).astype(str) if classes else frame.y
    )
    ours = tallwide.train(
        frame, "y", model={"kind": "linear", "penalty": 30}, split={"test": 0}, train=ALL
    ).model.predict(frame)
    scaled = frame.drop(columns="y").pipe(lambda it: (it - it.mean()) / it.std(ddof=0))
    if classes:
        expected = LogisticRegression(C=1 / 30, tol=1e-10).fit(scaled, frame.y).predict_proba(scaled)
        np.testing.assert_allclose(ours.filter(like="probability"), expected, atol=1e-4)
    else:
        np.testing.assert_allclose(ours.prediction, Ridge(30).fit(scaled, frame.y).predict(scaled), atol=1e-4)


def test_importance_is_right_on_sorted_rows_and_by_group():
    draw = np.random.default_rng(0)
    frame = pd.DataFrame(draw.standard_normal((20_000, 3)), columns=["big", "small", "idle"])
    frame["y"] = 2 * frame.big + frame.small + draw.standard_normal(20_000)
    result = tallwide.train(
        frame.sort_values("big"), "y", model="linear", train=ALL, **{"data.groups": {"both": ["big", "s*"]}}
    )
    # Shuffling a predictor with slope b adds 2 b^2 to the squared error.
    for entry in result.importance:
        expected = np.sqrt(1 + 2 * {"both": 5, "big": 4, "small": 1, "idle": 0}[entry["name"]]) - 1
        assert entry["value"] == pytest.approx(expected, abs=0.08)
        assert entry["low"] <= entry["value"] <= entry["high"]
    assert len(result.importance) == 4


def test_a_time_limit_keeps_the_trees_so_far():
    result = tallwide.train(
        make_frame(160_000), "y", model={"rounds": 100_000}, train=ALL | {"max_seconds": 1.5}
    )
    assert result.learner["rounds"] < 5000 and "max_seconds" in result.notes[0]


def test_a_bounded_learner_says_how_many_rows_it_used():
    result = tallwide.train(make_frame(40_000), "y", model="svm", train=ALL | {"folds": 1})
    assert result.rows_used == 20_000 and "as many as the svm learner takes" in result.notes[0]
    assert result.metrics["rmse"] < 0.34


def test_options_are_checked_by_their_learner():
    for model, message in [
        ({"kind": "knn", "params": {"neighbors": 3}}, "Did you mean 'neighbours'"),
        ({"kind": "svm", "params": {"cost": -1}}, "greater than 0"),
        ({"kind": "pls", "rounds": 3}, "is for trees"),
        ({"kind": "svn"}, "Did you mean 'svm'"),
    ]:
        with pytest.raises(tallwide.InputError, match=message):
            tallwide.train(make_frame(100), "y", model=model)


@pytest.mark.parametrize("kind", catalogue.names(catalogue.LEARNERS))
def test_a_tiny_table_with_a_rare_class(kind):
    frame = make_frame(24).assign(y=["rare"] + ["p", "q"] * 11 + ["p"])
    probabilities = (
        tallwide.train(frame, "y", model=kind, train={"folds": 2}).model.predict(frame).filter(like="prob")
    )
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
