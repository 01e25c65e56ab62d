"""Contributions add up, agree with `shap`, and are put in the user's own words."""

import numpy as np
import pandas as pd
import pytest

import tallwide
from conftest import QUICK, command_json, make_frame
from tallwide.learners.trees.predictor import load_booster
from test_losses import policies

LEAN = {"importance": {"columns": 0}}
FEW = {"rounds": 8, "max_depth": 3}


def total(explained):
    return explained.baseline + explained.filter(like="contribution_").sum(axis=1)


def test_plain_boosting_agrees_with_shap():
    import shap

    frame = make_frame(1000).drop(columns="colour")
    model = tallwide.train(frame, "y", **LEAN, model={"rounds": 30, "trend": False}).model
    (member,) = model._ensemble.members
    (segment,), features = member.predictor.segments, frame[["a", "b", "idle"]].to_numpy(np.float32)[:50]
    expected = shap.TreeExplainer(load_booster(segment)).shap_values(features) * member.predictor.link.scale
    np.testing.assert_allclose(model.explain(frame[:50]).filter(like="contribution_"), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("classes", "settings"),
    [
        (
            0,
            {
                "model": {"trend": True, "max_rounds": 20, "crosses": [{"colour": "value", "a": "range"}]},
                "train": {"folds": 2},
            },
        ),
        (0, {"model": {"kind": "additive", "penalty": 1}}),
        (0, {"model": {"kind": "pls"}, "preprocess": {"steps": ["pca"]}}),
        (0, {"model": FEW, "loss": {"quantile": 0.8}}),
        (0, {"model": {"kind": "knn"}, "train": {"folds": 1}}),
        (2, {"model": {"trend": True, "max_rounds": 20}, "train": {"folds": 2, "majority": 1}}),
        (2, {"model": {"kind": "forest", **FEW}}),
        (5, {"model": {"gradient_sampling": True, **FEW}}),
        (3, {"model": {"kind": "linear", "penalty": 1}}),
        (3, {"model": {"kind": "forest", **FEW}}),
    ],
    ids=range(10),
)
def test_contributions_add_up_to_the_output(classes, settings):
    frame = make_frame(800)
    frame.loc[::9, "b"] = None
    frame["y"] = pd.qcut(frame.y, classes, False) if classes > 2 else frame.y > 1 if classes else frame.y
    model = tallwide.train(
        frame, "y", task="classification" if classes else "regression", **LEAN, **settings
    ).model
    explained, predicted = model.explain(frame[:30]), model.predict(frame[:30])
    expected = predicted.prediction
    if classes:
        logs = np.log(predicted.filter(like="probability_").to_numpy())
        centred = logs - logs.mean(axis=1, keepdims=True)
        expected = logs[:, 1] - logs[:, 0] if classes == 2 else centred[np.arange(30), predicted.prediction]
    np.testing.assert_allclose(total(explained), expected, atol=1e-5)
    assert explained.prediction.equals(predicted.prediction)
    sizes = explained.filter(like="contribution_").abs().mean()
    assert "preprocess" in settings or sizes.contribution_idle < 0.35 * sizes.contribution_a
    assert classes > 2 or explained.baseline.nunique() == 1
    assert list(model.explain(frame[:0]).columns) == list(explained.columns)


def test_an_exposure_has_its_own_contribution():
    frame = policies(2000)[["age", "area", "years", "claims"]]
    model = tallwide.train(frame, "claims", exposure="years", **QUICK).model
    explained = model.explain(frame[:20], method="approximate")
    np.testing.assert_allclose(np.exp(total(explained)), model.predict(frame[:20]).prediction, rtol=1e-6)
    np.testing.assert_allclose(explained.contribution_years, np.log(frame.years[:20]))
    assert explained.reason_1.str.match(r"(age is [\d.]+|area is [ABC]), which multiplies").all()


def test_the_command_writes_reasons_effects_and_interactions(tmp_path):
    frame = make_frame(4000).assign(y=lambda it: it.y + 2 * it.a * (it.colour == "red"), id=range(4000))
    frame.to_parquet(tmp_path / "t.parquet")
    trained = tallwide.train(frame, "y", drop="id", out=tmp_path / "m", train={"folds": 1})
    result = command_json(
        "explain", tmp_path / "m", tmp_path / "t.parquet", "--keep", "id", "--out", tmp_path / "e"
    )
    rows = pd.read_parquet(tmp_path / "e")
    assert list(rows.id) == list(range(4000)) and result["method"] == "exact"
    blue = rows[(frame.colour == "blue") & (frame.a.abs() < 0.1) & (frame.b.abs() < 0.1)]
    assert len(blue) and blue.reason_1.str.match("colour is blue, which lowers the prediction by [01]").all()
    assert [it["column"] for it in result["importance"]][::3] == ["a", "idle"]
    first, second = result["interactions"][:2]
    assert set(first["columns"]) == {"a", "colour"} and first["share"] > 5 * second["share"]
    for effects in map(pd.DataFrame, (result["effects"], trained.effects)):
        levels, curve = (
            effects[effects.column == "colour"].set_index("label").value,
            effects[effects.column == "b"],
        )
        assert levels.black - levels.blue == pytest.approx(1.5, abs=0.15)
        assert np.corrcoef(curve.value, np.sin(2 * curve["at"]))[0, 1] > 0.98
    assert "Effects" in (tmp_path / "e" / "_report.html").read_text()
