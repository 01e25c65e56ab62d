"""`monitor` reports what matters to the model, and little else."""

import numpy as np
import pandas as pd
import pytest

import tallwide
from conftest import command, make_frame
from tallwide import InputError
from test_formats import FORMATS

LEAN = {"train": {"folds": 1}, "importance": {"columns": 0}}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    return tallwide.train(make_frame(5000), "y", out=tmp_path_factory.mktemp("m") / "m", **LEAN).out


def moved(result):
    return [it["column"] for it in result.drift]


def test_clean_batches_are_quiet(saved):
    model = tallwide.load(saved)
    batches = (make_frame(rows, seed) for seed, rows in enumerate([40, 200, 1000, 5000] * 5, 1))
    assert sum(model.monitor(it.drop(columns=["y"] * (at % 2))).alert for at, it in enumerate(batches)) <= 1


def test_moves_that_matter_are_listed_worst_first(saved):
    model, new = tallwide.load(saved), make_frame(2000, 1).drop(columns="y")
    assert not model.monitor(new.assign(idle=new.idle * 100 + 500)).alert
    result = model.monitor(new.assign(a=new.a + 1, b=new.b.where(new.idle > -0.8)))
    assert moved(result) == ["a", "b"] and result.loss is None
    assert result.drift[0]["median_after"] - result.drift[0]["median_before"] == pytest.approx(1, abs=0.1)
    assert result.predictions["after"] - result.predictions["before"] == pytest.approx(1, abs=0.3)
    assert "21% null" in result.drift[1]["after"] and result.outside_domain["after"] > 0.2
    (recoded,) = model.monitor(new.assign(colour=new.colour.str.upper())).drift
    assert "new levels in 100%" in recoded["finding"]
    assert moved(model.monitor(new[new.colour != "red"])) == ["colour"]


def test_labels_add_the_loss_and_a_scheduler_gets_its_exit_code(saved, tmp_path):
    new = make_frame(2000, 1).assign(y=lambda it: it.y + it.idle)
    result = tallwide.load(saved).monitor(new)
    assert (result.drift, result.alert, result.loss["worse"]) == ([], True, True)
    assert result.loss["after"] == pytest.approx(np.hypot(result.loss["before"], 1), rel=0.06)
    new.assign(a=new.a * 5).to_csv(tmp_path / "new.csv", index=False)
    done = command("monitor", saved, tmp_path / "new.csv", "--exit-code", 3, "--out", tmp_path / "r")
    assert done.returncode == 3 and "'a' moved" in done.stdout and (tmp_path / "r" / "report.html").exists()


def test_a_season_that_training_saw_is_no_drift():
    days = np.arange(12_000) / 12
    frame = make_frame(12_000).assign(at=pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D"))
    warmth = 2 * np.sin(days / 365 * 2 * np.pi)
    frame = frame.assign(a=frame.a + warmth, y=frame.y + warmth)
    model = tallwide.train(frame[days < 800], "y", time_column="at", model={"rounds": 30}, **LEAN).model
    summer = frame[(days > 805) & (days < 835)].drop(columns="y")
    assert moved(model.monitor(summer)) == [] and moved(model.monitor(summer.assign(b=summer.b + 2))) == ["b"]


def test_an_older_model_says_what_it_lacks():
    with pytest.raises(InputError, match="Train it again"):
        tallwide.load(FORMATS / "4" / "crosses").monitor(make_frame(10))
