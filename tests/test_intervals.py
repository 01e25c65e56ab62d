"""Intervals for metrics cover about 95% under each design, and `evaluate` knows learned rows."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy.special import expit

import tallwide
from conftest import QUICK, make_frame
from tallwide.data.batch import Batch
from tallwide.data.split import share_later
from tallwide.data.target import Target
from tallwide.hashing import uniform
from tallwide.model.ensemble import scores_of


def simulated(draw, design, classes, units, rows):
    """Each unit, a group or a day, shares a shock."""
    unit, x = np.repeat(np.arange(units), rows), draw.standard_normal(units * rows)
    shock = draw.standard_normal(units)[unit]
    target = Target.of("y", "number", None, pa.array([0, 1]) if classes else None)
    if classes:
        logits = x * (1 + 0.7 * shock) if design == "slopes" else x + shock
        y, chance = draw.random(len(x)) < expit(logits - 1), expit(0.85 * x - 0.85)
        predictions, constant = np.c_[1 - chance, chance], np.array([0.7, 0.3])
    else:
        y, predictions, constant = 2 * x + shock + draw.normal(0, 0.5, len(x)), 2 * x[:, None], np.zeros(1)
    times = unit + draw.random(len(x))
    coordinates = (
        share_later(np.sort(times), times) - 1 if design == "time" else uniform(unit.astype(np.uint64))
    )
    batch = Batch({"y": y.astype(np.float64)}, unit, coordinates)
    scores = scores_of(
        target.model_copy(update={"serial": design == "time"}), constant, predictions, batch, True
    )
    return {name: estimate for name, (estimate, _) in scores.metrics().items()}


@pytest.mark.parametrize(
    ("design", "classes", "units"),
    [
        ("groups", 0, 10),
        ("groups", 2, 10),
        ("groups", 0, 60),
        ("slopes", 2, 30),
        ("time", 0, 30),
        ("time", 2, 30),
    ],
)
def test_coverage(design, classes, units):
    draw = np.random.default_rng(0)
    truth = simulated(draw, design, classes, 100_000, 3)
    trials = [simulated(draw, design, classes, units, 60) for _ in range(300)]
    for name, true in truth.items():
        assert 0.9 <= np.mean([it[name].low <= true.value <= it[name].high for it in trials]) <= 0.99, name


def shocked(units, seed):
    frame, unit = make_frame(100 * units, seed), np.repeat(np.arange(units), 100)
    at = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(len(frame)) * 864, "s")
    return frame.assign(
        y=frame.y + np.random.default_rng(seed).standard_normal(units)[unit], unit=unit, at=at
    )


def width(result):
    return result.intervals["rmse"]["high"] - result.intervals["rmse"]["low"]


@pytest.mark.parametrize("split", [{"group": "unit", "drop": "at"}, {"time_column": "at", "drop": "unit"}])
def test_train_and_evaluate_allow_for_groups_and_time(cluster, split):
    result, new = tallwide.train(shocked(200, 0), "y", **split, **QUICK), shocked(40, 1)
    plain = tallwide.train(shocked(200, 0), "y", drop=["at", "unit"], **QUICK)
    row_by_row = width(plain.model.evaluate(new))
    named = {name: value for name, value in split.items() if name != "drop"}
    for judged in (result, result.model.evaluate(new), plain.model.evaluate(new, **named)):
        assert width(judged) > 4 * row_by_row


def test_too_few_groups_are_counted_and_get_no_interval(cluster):
    model = tallwide.train(shocked(50, 0), "y", group="unit", drop="at", **QUICK).model
    result = model.evaluate(shocked(3, 1))
    assert "only 3 groups" in result.notes[0] and "only 3 groups" in result.to_html()
    assert {bound for it in result.intervals.values() for bound in it.values()} == {None}


@pytest.mark.parametrize("rows", [3000, 150_000])
def test_evaluate_tells_learned_rows_from_unseen_ones(cluster, tmp_path, rows):
    frame = make_frame(rows)
    trained = tallwide.train(frame, "y", out=tmp_path / "m", model={"rounds": 30, "max_depth": 10})
    model = tallwide.load(tmp_path / "m")
    result = model.evaluate(frame.sample(frac=1, random_state=0).assign(extra=1))
    learned, unseen = result.by_origin["learned"], result.by_origin["unseen"]
    exact = {"rel": 1e-6 if rows < 50_000 else 0.03}
    assert unseen["rows"] == pytest.approx(trained.rows["test"], **exact)
    assert (
        unseen["loss"] == pytest.approx(trained.metrics["rmse"], **exact) and learned["loss"] < unseen["loss"]
    )
    assert repr(result).startswith("The model learned")
    assert model.evaluate(make_frame(3000, seed=1)).by_origin is None


def test_where_rows_repeat_by_nature_the_files_tell(cluster, tmp_path):
    for seed in (0, 1):
        make_frame(3000, seed).round().drop(columns="idle").to_parquet(tmp_path / f"{seed}.parquet")
    model = tallwide.train(tmp_path / "0.parquet", "y", task="regression", **QUICK).model
    same, new = (model.evaluate(tmp_path / f"{seed}.parquet") for seed in (0, 1))
    assert "trained on these files" in same.notes[0] and not new.notes and new.by_origin is None
