"""The smooth start for boosting, and the pilots that decide on it."""

import numpy as np
import pandas as pd
import pytest

import tallwide


def smooth(rows, seed=0):
    draw = np.random.default_rng(seed)
    frame = pd.DataFrame(draw.standard_normal((rows, 12))).add_prefix("x")
    frame.loc[draw.random(rows) < 0.1, "x0"] = np.nan
    signal = (
        frame.x0.fillna(2)
        + np.sin(2 * frame.x1)
        + frame.x2 * frame.x3
        + 0.3 * frame.iloc[:, 4:10].sum(axis=1)
    )
    return frame.assign(y=signal + draw.standard_normal(rows))


@pytest.mark.parametrize("classes", [0, 2, 3])
def test_a_smooth_signal_gets_a_trend_that_beats_plain_trees(classes, tmp_path):
    frame = smooth(12_000)
    frame["y"] = pd.qcut(frame.y, classes, labels=False) if classes else frame.y
    chosen = tallwide.train(frame, "y", out=tmp_path / "m", train={"folds": 1})
    plain = tallwide.train(frame, "y", model={"trend": False}, train={"folds": 1})
    metric = next(iter(plain.metrics))
    assert chosen.learner["trend"] and chosen.metrics[metric] < 0.98 * plain.metrics[metric]
    pd.testing.assert_frame_equal(tallwide.load(tmp_path / "m").predict(frame), chosen.model.predict(frame))


def test_pairs_with_no_linear_part_are_found():
    frame = smooth(25_000).assign(y=lambda it: it.y + 2 * np.cos(it.x4) * it.x5)
    result = tallwide.train(frame, "y", model={"trend": True, "rounds": 1}, train={"predictors": "all"})
    assert result.metrics["rmse"] < 1.06


def test_sharp_rules_get_none():
    frame = smooth(8000).assign(y=lambda it: 0.5 + ((it.x1 > 0) & (it.x2 > 0) & (it.x3 < 0.5)))
    assert not tallwide.train(frame, "y", train={"folds": 1}).learner["trend"]


def test_rotating_blocks_keep_the_trend_and_one_row_scores_as_in_a_batch():
    frame, new = smooth(150_000), smooth(600, 1)
    settings = {"model": {"trend": True}, "train": {"block_rows": 40_000, "rows": "all"}}
    first, second = (tallwide.train(it, "y", **settings) for it in (frame, frame.sort_values("y")))
    assert first.learner["blocks"] == 3 and first.metrics["rmse"] < 1.02
    whole = first.model.predict(new)
    pd.testing.assert_frame_equal(whole, second.model.predict(new))
    pd.testing.assert_frame_equal(whole[5:6], first.model.predict(new[5:6]), check_dtype=False)
    assert whole.prediction[5] == first.model.predict(new[5:6]).prediction.item()


def test_a_weak_predictor_that_the_pilot_misses_is_kept():
    draw = np.random.default_rng(0)
    frame = pd.DataFrame(draw.standard_normal((300_000, 30), np.float32)).add_prefix("x")
    result = tallwide.train(frame.assign(y=frame.x0 + 0.02 * frame.x1 + draw.standard_normal(300_000)), "y")
    assert "x1" in result.predictors and len(result.left_out) >= 12
