"""Curves, thresholds, confusions, lift, segments and saved test predictions."""

from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import tallwide
from conftest import QUICK, make_frame, write_parts
from tallwide import InputError


def test_thresholds_curves_and_segments_agree_with_the_predictions():
    frame = make_frame(3000).assign(y=lambda it: it.y > 1)
    model, new = tallwide.train(frame, "y", **QUICK).model, make_frame(2000, 1).assign(y=lambda it: it.y > 1)
    new["region"] = np.where(new.idle > 1, None, np.where(new.idle > 0, "<north>", "south"))
    result = model.evaluate(new, segment="region", predict={"threshold": 0.35})
    predicted = model.predict(new, predict={"threshold": 0.35})
    assert (predicted.prediction == (predicted.probability_True >= 0.35)).all()
    assert result.metrics["accuracy"] == pytest.approx((predicted.prediction == new.y).mean())
    for it in [*result.thresholds, *result.curves[::9]]:
        called = predicted.probability_True >= it["threshold"]
        assert it["recall"]["value"] == pytest.approx(called[new.y].mean())
        assert it["false_positive_rate"]["value"] == pytest.approx(called[~new.y].mean())
        assert not called.any() or it["precision"]["value"] == pytest.approx(new.y[called].mean())
    assert [it["segment"] for it in result.segments] == ["<north>", "south", "(null)"]
    for it, (_, rows) in zip(result.segments, new.groupby("region", dropna=False), strict=True):
        assert (
            it["low"]
            < it["loss"]
            == pytest.approx(metrics.log_loss(rows.y, predicted.probability_True[rows.index]))
        )
        assert (it["rows"], it["observed"]["value"]) == (len(rows), pytest.approx(rows.y.mean()))
    assert "0.35 (in use)" in (page := result.to_html()) and "<north>" not in page


def test_a_confusion_matrix_and_no_threshold_for_many_classes():
    frame = make_frame(1500).assign(y=lambda it: pd.qcut(it.y, 4, list("abcd")).astype(str))
    model = tallwide.train(frame[:1000], "y", **QUICK).model
    result, expected = (
        model.evaluate(frame[1000:]),
        pd.crosstab(frame.y[1000:], model.predict(frame[1000:]).prediction),
    )
    assert {(it["actual"], it["predicted"]): it["rows"] for it in result.confusion} == {
        at: it for at, it in expected.stack().items() if it
    }
    assert "Confusion matrix" in result.to_html()
    with pytest.raises(InputError, match="needs two classes"):
        model.predict(frame, predict={"threshold": 0.2})


@pytest.mark.parametrize("on_cluster", [False, True])
def test_saved_test_predictions_give_the_metrics_and_the_gini(tmp_path, shared_client, on_cluster):
    frame = make_frame(5000).assign(id=lambda it: "row " + it.index.astype(str))
    frame.loc[::7, "y"] = None
    settings = QUICK | {"train": {"folds": 1, "save_predictions": True}, "predict": {"keep": ["id", "idle"]}}
    settings |= {"drop": ["id", "idle"], "segment": "idle", "filter": "a > -2", "out": tmp_path / "m"}
    with shared_client.as_current() if on_cluster else nullcontext():
        result = tallwide.train(write_parts(frame, tmp_path / "t", 3), "y", **settings)
    saved = pd.read_parquet(tmp_path / "m" / "test_predictions")
    assert saved.id.str[4:].astype(int).is_monotonic_increasing and len(saved) == result.rows["test"]
    assert metrics.root_mean_squared_error(saved.y, saved.prediction) == pytest.approx(result.metrics["rmse"])
    gini = saved.y.cov(saved.prediction.rank()) / saved.y.cov(saved.y.rank())
    assert result.metrics["gini"] == pytest.approx(gini, abs=1e-3) and "idle" not in result.predictors
    assert sum(it["share"] * it["value"] for it in result.regression_lift) == pytest.approx(saved.y.mean())
    assert tallwide.train(tmp_path / "t", config=tmp_path / "m" / "plan.toml").metrics == pytest.approx(
        result.metrics
    )
    lowest = saved.nsmallest((first := result.segments[0])["rows"], "idle")
    assert len(result.segments) == 10 and first["segment"].startswith("under -1.")
    assert first["loss"] == pytest.approx(metrics.root_mean_squared_error(lowest.y, lowest.prediction))
