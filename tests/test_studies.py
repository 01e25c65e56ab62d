"""The size and noise studies, on planted cases."""

import numpy as np
import pandas as pd
import pytest

import tallwide
from conftest import make_frame
from tallwide import InputError
from tallwide.execution.checkpoints import Checkpoints
from tallwide.experiments.runner import TrialRunner

ROWS_ONLY = {"predictors": "all", "models": "boosted", "repeats": 1}


def planted(case, rows=8_000):
    draw = np.random.default_rng(0)
    x = draw.standard_normal((rows, 16))
    if case == "wiggly, with every column needed":
        x = x[:, :3]
    signal = {
        "many weak columns": lambda: 0.5 * x.sum(axis=1),
        "wiggly, with every column needed": lambda: (
            5 * np.sin(2.5 * x[:, 0] * x[:, 1]) + 5 * np.sin(3 * (x[:, 1] + x[:, 2]))
        ),
        "one plain column": lambda: 2 * x[:, 0],
        "pure noise": lambda: 0,
    }[case]()
    return pd.DataFrame(x).add_prefix("x").assign(y=signal + draw.standard_normal(rows))


@pytest.mark.parametrize(
    ("case", "verdict"),
    [
        ("many weak columns", "predictors"),
        ("wiggly, with every column needed", "rows"),
        ("one plain column", "neither"),
        ("pure noise", "neither"),
    ],
)
def test_verdict(case, verdict):
    result = tallwide.study.size(planted(case), "y", train={"folds": 1}, study={"repeats": 1})
    assert result.verdict == verdict, result.answer
    assert result.to_html().count("<img") == 2
    assert f"the {result.best_model} model" in result.answer
    assert result.doubling["predictors"]["at_rows"] == result.doubling["rows"]["to"] == result.available_rows


@pytest.mark.parametrize(("share", "verdict"), [(1 / 4, "rows"), (1 / 16, "cannot tell")])
def test_a_budget_that_cuts_the_best_learner_does_not_hand_the_verdict_to_another(
    share, verdict, monkeypatch
):
    def expected_seconds(runner, trial):
        return 1e9 * (trial.name[0] == "boosted" and trial.size > share * runner.available)

    monkeypatch.setattr(TrialRunner, "expected_seconds", expected_seconds)
    frame = planted("wiggly, with every column needed", 20_000)
    settings = {"repeats": 1, "max_seconds": 1e6}
    result = tallwide.study.size(frame, "y", train={"folds": 1}, study=settings)
    assert (result.best_model, result.verdict) == ("boosted", verdict), result.answer


def test_a_few_strong_predictors_are_no_reason_to_collect_more():
    frame = planted("pure noise")
    frame["y"] += 3 * frame.x0 + 2 * frame.x1
    result = tallwide.study.size(frame, "y", model="linear", loss={"metric": "mae"})
    assert result.verdict == "neither" and "of its MAE" in result.answer


def test_a_study_of_counts_goes_by_their_deviance():
    frame = planted("pure noise").assign(years=np.linspace(0.1, 3, 8_000))
    frame["y"] = np.random.default_rng(1).poisson(frame.years * np.exp(frame.x0))
    result = tallwide.study.size(frame, "y", exposure="years", model="linear")
    assert (result.metric, result.verdict) == ("poisson_deviance", "neither")
    assert result.all_predictors["loss"] == pytest.approx(1, abs=0.1)


def test_every_grid_is_scored_on_the_same_rows_and_test_rows_are_never_read():
    frame = make_frame(6000).assign(side=np.where(np.arange(6000) % 5, "train", "test"))
    spoiled = frame.assign(y=frame.y.where(frame.side == "train", 1e6))
    first = tallwide.study.size(frame, "y", split_column="side", study=ROWS_ONLY | {"rows": [200, 1000]})
    second = tallwide.study.size(
        spoiled, "y", split_column="side", study=ROWS_ONLY | {"max_rows": 2000, "forecast_rows": [16_000]}
    )
    assert [it["rows"] for it in first.points] == [200, 1000]
    assert first.points[1]["loss"] == pytest.approx(second.to_frame().set_index("rows").loss[1000], rel=0.03)
    assert first.assessment_rows == second.assessment_rows
    (forecast,) = second.forecast
    assert 0.25 < forecast["low"] <= forecast["loss"] <= forecast["high"] < second.points[0]["loss"]


def test_groups_and_segments():
    frame = make_frame(8000)
    frame["colour"] = np.where(np.arange(8000) % 40, "common", "rare")
    frame["y"] = (
        frame.a
        + np.where(frame.colour == "rare", 3 * frame.b, 0)
        + 0.3 * np.random.default_rng(1).standard_normal(8000)
    )
    groups = {"data.groups": {"useful": ["a"], "useless": ["idle"]}}
    result = tallwide.study.size(
        frame,
        "y",
        model="boosted",
        study={"segment": "colour", "predictors": "groups"},
        train={"folds": 1},
        **groups,
    )
    worth = {it["group"]: it["gain"] for it in result.groups}
    assert worth["useful"] > 0.5 and abs(worth["useless"]) < 0.05
    curves = pd.DataFrame(result.segments).groupby("segment").loss
    gained = curves.first() - curves.last()
    assert gained["rare"] > 5 * gained["common"]


def test_large_fits_run_across_the_cluster(cluster):
    result = tallwide.study.size(
        make_frame(420_000), "y", model="linear", study={"predictors": "all", "rows": [1000, 250_000]}
    )
    assert [(it["rows"], it["threads"]) for it in result.points] == [(1000, 1), (250_000, 2)]


def test_an_interrupted_study_resumes(monkeypatch):
    frame, settings = make_frame(3000), {"study": ROWS_ONLY, "train": {"folds": 1}}
    whole = tallwide.study.size(frame, "y", **settings)
    write, written = Checkpoints.write, []

    def interrupt_after_two(checkpoints, *step):
        """The first checkpoint is the plan."""
        write(checkpoints, *step)
        written.append(step)
        if len(written) == 3:
            raise KeyboardInterrupt

    monkeypatch.setattr(Checkpoints, "write", interrupt_after_two)
    with pytest.raises(KeyboardInterrupt):
        tallwide.study.size(frame, "y", **settings)
    resumed = tallwide.study.size(frame, "y", **settings)
    assert (whole.resumed_fits, resumed.resumed_fits) == (0, 2)
    assert resumed.to_frame().loss.tolist() == whole.to_frame().loss.tolist()


def test_a_time_budget_leaves_fits_out():
    result = tallwide.study.size(planted("many weak columns", 300_000), "y", study={"max_seconds": 4})
    assert result.skipped_fits > 0 and "max_seconds" in result.notes[0]
    assert result.points and result.to_html()


def test_outcome_noise_adds_in_squares_and_closes_the_gap():
    result = tallwide.study.noise(make_frame(6000), "y", study={"levels": [0, 1, 20]})
    loss = result.to_frame().set_index(["model", "level"]).loss
    assert set(loss.index.levels[0]) == {"linear", "tree", "forest", "boosted"}
    assert loss["boosted", 1] == pytest.approx(np.hypot(loss["boosted", 0], 1), rel=0.07)
    assert result.simple_model_catches_up == {"simple": "linear", "complex": "boosted", "level": 20}
    assert result.floor["source"] == "upper bound" and "rmse" not in result.floor
    assert "upper bound" in result.answer


def test_flipped_labels_cap_the_accuracy():
    frame = make_frame(6000).assign(y=lambda it: it.a > 0)
    result = tallwide.study.noise(frame, "y", model="tree", study={"levels": [0.2], "measurement_error": 0.1})
    assert result.points[0]["accuracy"] == pytest.approx(0.8, abs=0.04)
    assert (result.floor["source"], result.floor["accuracy"]) == ("declared", 0.9)
    with pytest.raises(InputError, match="from 0 to 1"):
        tallwide.study.noise(frame, "y", study={"levels": [2]})


def test_augmentation_helps_when_only_new_data_is_noisy():
    result = tallwide.study.noise(
        make_frame(6000), "y", on="predictors", model="boosted", study={"levels": [1]}
    )
    points = result.to_frame().set_index(["where", "augmented"]).sort_index()
    assert points.high["new data", True] < points.low["new data", False]
    assert len(points) == 6


def test_irrelevant_predictors_hurt_a_small_table():
    result = tallwide.study.noise(
        make_frame(700), "y", on="irrelevant", model="boosted", study={"levels": [0, 150]}
    )
    assert result.points[1]["loss"] > 1.1 * result.points[0]["loss"]


def test_replicates_give_the_floor():
    draw = np.random.default_rng(0)
    things = make_frame(2000).assign(thing=range(2000)).loc[np.arange(2000).repeat(3)]
    quick = {"model": "linear", "study": {"levels": [0]}}
    measured = things.assign(y=things.a + 0.7 * draw.standard_normal(6000))
    floor = tallwide.study.noise(measured, "y", drop="thing", **quick).floor
    assert floor["source"] == "replicates" and floor["low"] < 0.7 < floor["high"] < 0.75
    named = tallwide.study.noise(
        measured.assign(b=draw.random(6000)), "y", **quick, **{"study.replicates": "thing"}
    ).floor
    assert named["rmse"] == pytest.approx(0.7, abs=0.03)
    labelled = things.assign(y=(things.a > 0) ^ (draw.random(6000) < 0.15))
    assert tallwide.study.noise(labelled, "y", drop="thing", **quick).floor["accuracy"] == pytest.approx(
        0.85, abs=0.02
    )
    assert tallwide.study.noise(things, "y", drop="thing", **quick).floor["source"] == "upper bound"
