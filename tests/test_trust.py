"""The applicability domain and prediction intervals."""

import numpy as np
import pandas as pd
import pytest

import tallwide
from conftest import QUICK, make_frame


def ring(rows, seed, columns, shape="ring"):
    """The first two columns leave a hole in the middle; the others are independent."""
    draw = np.random.default_rng(seed)
    points = draw.uniform(-3, 3, (4 * rows, 2))
    radius = np.hypot(*points.T)
    points = points[(radius > 1.5) & ((radius < 3) | (shape == "square"))][:rows]
    frame = pd.DataFrame(np.c_[points, draw.standard_normal((rows, columns - 2))]).add_prefix("x")
    return frame.assign(y=frame.sum(axis=1) + 0.3 * draw.standard_normal(rows))


@pytest.mark.parametrize(
    ("rows", "columns", "shape"), [(1500, 2, "ring"), (5000, 8, "ring"), (20_000, 20, "square")]
)
def test_ordinary_rows_are_in_and_strange_ones_are_out(rows, columns, shape):
    model, new = (
        tallwide.train(ring(rows, 0, columns, shape), "y", **QUICK).model,
        ring(2000, 1, columns, shape),
    )
    ordinary = model.predict(new)
    assert ordinary.in_domain.mean() >= 0.93 and ordinary.domain.between(0, 1).all()
    assert (ordinary.domain_reason == "").equals(ordinary.in_domain)
    for strange, reason in [
        (new.assign(x0=new.x0 / 4, x1=new.x1 / 4), "unusual combination"),
        (new + 20, "beyond its training range"),
        (new.assign(x1=9.0), "x1 is beyond its training range"),
        (new.assign(x0=np.nan), "x0 is null"),
    ]:
        judged = model.predict(strange)
        assert judged.in_domain.mean() <= 0.05 and reason in judged.domain_reason.mode()[0]


def test_gaps_broken_correlations_and_new_levels_are_out_but_later_times_are_in():
    def rows(seed):
        frame = make_frame(3000, seed).assign(
            b=lambda it: it.b + 3 * np.sign(it.b), idle=lambda it: it.a + it.idle / 5
        )
        return frame.assign(
            when=pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(3000) + 3000 * seed, "h")
        )

    model, new = tallwide.train(rows(0), "y", time_column="when", **QUICK).model, rows(1)
    assert model.predict(new).in_domain.mean() >= 0.93
    for change, reason in [
        ({"b": 0.0}, "b is in a gap"),
        ({"colour": "violet"}, "colour has a level"),
        ({"a": 1.5, "idle": -1.5}, "principal"),
    ]:
        assert model.predict(new.assign(**change)).domain_reason.str.contains(reason).mean() > 0.95


def test_evaluate_splits_the_loss_by_domain():
    model, new = tallwide.train(make_frame(), "y", **QUICK).model, make_frame(1000, seed=1)
    new.loc[:199, ["a", "y"]] += 20
    result = model.evaluate(new)
    inside, outside = result.domain["inside"], result.domain["outside"]
    assert (
        inside["rows"] + outside["rows"] == 1000
        and outside["rows"] >= 200
        and outside["loss"] > 20 * inside["loss"]
    )
    assert result.domain["reasons"]["a is beyond its training range"] >= 200


@pytest.mark.parametrize(
    ("rows", "settings"),
    [
        (6000, {}),
        (6000, QUICK),
        (160_000, QUICK),
        (9000, {"model": "linear", "time_column": "idle"}),
    ],
)
def test_intervals_cover_nine_in_ten_and_widen_with_the_error(rows, settings):
    def uneven(rows, seed):
        frame = make_frame(rows, seed)
        return frame.assign(
            y=frame.a + np.where(frame.a > 0, 2, 0.2) * np.random.default_rng([seed, 1]).standard_normal(rows)
        )

    new = uneven(20_000, 1)
    predicted = tallwide.train(uneven(rows, 0), "y", **settings).model.predict(new)
    covered, width = new.y.between(predicted.lower, predicted.upper), predicted.upper - predicted.lower
    assert 0.87 <= covered.mean() <= 0.93 and covered.groupby(new.a > 0).mean().between(0.83, 0.97).all()
    assert width[new.a > 0].median() > 4 * width[new.a < 0].median()


def test_oil_unlike_the_training_oils_is_flagged(public):
    oil = public("oil")
    commonest = oil.oilType.value_counts().index[:2]
    known, others = oil[oil.oilType.isin(commonest)], oil[~oil.oilType.isin(commonest)]
    model = tallwide.train(known, "oilType", train={"predictors": "all"}).model
    assert model.predict(known).in_domain.mean() > 0.9 and model.predict(others).in_domain.mean() < 0.3


@pytest.mark.parametrize("split", [{"time_column": "at"}, {}, {"drop": "at"}])
def test_next_months_rows_are_inside(split):
    at = pd.Series(pd.date_range("2020-09-01", "2021-01-31", periods=5000))
    frame = make_frame(5000).assign(at=at, year=at.dt.year, month=at.dt.month, load=at.dt.strftime("%Y-%m"))
    later = at.dt.year == 2021
    frame.loc[:100, ["at", "year", "load"]] = [pd.Timestamp("2019-09-01"), 2019, "2019-09"]
    model = tallwide.train(frame[~later], "y", **split, **QUICK).model
    assert {"year", "month", "load"} <= set(model.predictors)
    assert model.predict(frame[later]).in_domain.mean() > 0.93


def test_stray_training_values_do_not_stretch_the_range_and_null_text_is_outside():
    frame = make_frame(8000).assign(a=lambda it: np.exp(it.a / 2))
    frame.loc[:20, "a"] = 50_000
    model, new = tallwide.train(frame, "y", **QUICK).model, frame[100:]
    assert model.predict(new).in_domain.mean() > 0.93
    for change, reason in (({"a": new.a * 100}, "a is beyond"), ({"colour": None}, "colour is null")):
        assert model.predict(new.assign(**change)).domain_reason.str.contains(reason).mean() > 0.95


@pytest.mark.parametrize(
    ("outcome", "low", "high"),
    [
        (lambda y: np.random.default_rng(0).poisson(0.2 * np.exp(y / 2)), 0, np.inf),
        (lambda y: np.exp(2 * y), 0, np.inf),
        (lambda y: (3 + y).round().clip(1, 5), 1, 5),
        (lambda y: 1 / (1 + np.exp(-3 * y)), 0, 1),
    ],
)
def test_intervals_stay_within_the_targets_range(outcome, low, high):
    frame, new = (make_frame(4000, seed).assign(y=lambda it: outcome(it.y)) for seed in (0, 1))
    predicted = tallwide.train(frame, "y", task="regression", **QUICK).model.predict(new)
    assert predicted.lower.min() >= low and predicted.upper.max() <= high
    assert new.y.between(predicted.lower, predicted.upper).mean() > 0.87
