"""Choosing by resampling."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import cross_val_score

import tallwide
from conftest import command_json, make_frame, prepared_from, write_parts
from tallwide import InputError
from tallwide.experiments import compare
from tallwide.experiments.candidates import candidates_of
from tallwide.experiments.resampling import resamples
from tallwide.settings.sources import job_settings


def losses(result):
    return {it["name"]: it["loss"] for it in result.candidates}


def test_the_winner_is_saved_and_differences_are_paired(tmp_path):
    listed = '["linear", {kind = "knn", neighbours = [1, 9]}, "additive"]'
    data = write_parts(make_frame(2500), tmp_path / "data", 2)
    result = command_json(
        "compare",
        data,
        "--target=y",
        "--set=train.folds=1",
        f"--set=compare.candidates={listed}",
        "--out",
        tmp_path / "m",
    )
    best, *others = result["candidates"]
    assert (result["winner"], best["chosen"], len(others)) == ("additive", True, 3)
    assert all(
        it["difference"]["low"] > 0 and it["fit_seconds"] > 0 and it["model_bytes"] > 0 for it in others
    )
    assert tallwide.load(tmp_path / "m").evaluate(make_frame(seed=1)).metrics["rmse"] < 0.45


@pytest.mark.parametrize("plan", [{}, {"repeats": 3}, {"resampling": "bootstrap"}])
def test_resampled_loss_agrees_with_scikit_learn(plan):
    frame = make_frame(1500).drop(columns="colour")
    ours = tallwide.compare(
        frame, "y", candidates=[{"kind": "linear", "penalty": 0}], compare=plan, split={"test": 0}
    )
    theirs = cross_val_score(
        LinearRegression(), frame.drop(columns="y"), frame.y, cv=10, scoring="neg_mean_squared_error"
    )
    assert ours.candidates[0]["loss"] == pytest.approx(np.sqrt(-theirs.mean()), rel=0.015)


@pytest.mark.parametrize("groups", [8, 150])
@pytest.mark.parametrize("plan", [{"repeats": 2}, {"resampling": "bootstrap"}])
def test_groups_stay_together(plan, groups):
    """The outcome is noise that a group shares, so only a leak can predict it."""
    draw = np.random.default_rng(0)
    frame = pd.DataFrame({"g": range(groups), "x": draw.random(groups), "y": draw.standard_normal(groups)})
    frame = frame.loc[frame.index.repeat(1200 // groups)].assign(
        x=lambda it: it.x + draw.random(len(it)) / 1e6
    )
    settings = {
        "candidates": [{"kind": "knn", "neighbours": 1}],
        "compare": plan | {"folds": 4},
        "train": {"predictors": "all"},
    }
    assert tallwide.compare(frame, "y", drop="g", **settings).candidates[0]["loss"] < 0.35
    assert tallwide.compare(frame, "y", group="g", **settings).candidates[0]["loss"] > 0.45


def test_time_folds_learn_only_from_the_past(cluster):
    frame = make_frame(1000).assign(day=np.arange(1000) // 10)
    prepared, settings = (
        prepared_from(frame, cluster, target="y", time_column="day"),
        job_settings(time_column="day"),
    )
    for fold in resamples(prepared, settings, settings.compare, 5):
        learned, stopping, assessed = (
            prepared.dataset.on_rows(lambda batch: batch["day"], [rows], ["day"])
            for rows in (*fold.rows.fold(0, 0.15), fold.assessment)
        )
        assert learned.max() < stopping.min() <= stopping.max() < assessed.min() <= assessed.max() < 80
    with pytest.raises(InputError, match="no bootstrap"):
        tallwide.compare(frame, "y", time_column="day", compare={"resampling": "bootstrap"})


def test_the_simplest_within_one_standard_error():
    frame = make_frame(1200).assign(
        y=lambda it: it.a + 0.12 * it.b**2 + np.random.default_rng(1).standard_normal(1200)
    )
    settings = {"candidates": ["additive", "linear"], "train": {"folds": 1, "predictors": "all"}}
    chosen = [
        tallwide.compare(frame, "y", compare={"choose": rule}, **settings).winner
        for rule in ("best", "simplest")
    ]
    assert chosen == ["additive", "linear"]


def test_a_race_drops_the_hopeless_and_keeps_a_late_starter():
    frame = make_frame(150_000).assign(y=lambda it: it.y + np.sin(3 * it.a) * np.sin(3 * it.idle) / 2)
    grid = {"kind": "boosted", "rounds": 30, "max_depth": [1, 3, 9], "learning_rate": [0.02, 0.4]}
    result = tallwide.compare(frame, "y", candidates=[grid, "linear"], model={"trend": False})
    assert result.winner == "boosted rounds=30 max_depth=9 learning_rate=0.4"
    assert sum(it["rows"] < 40_000 for it in result.candidates) >= 4 and "The race" in result.to_html()


@pytest.mark.parametrize(("rival", "folds"), [({"max_depth": 3}, 1), ({"params": {"gamma": 1e-9}}, 2)])
def test_only_close_finalists_get_more_resamples(rival, folds, monkeypatch):
    asked, final_round = [], compare._final_round

    def counted(runner, alive, drawn, blending):
        asked.append(len(drawn))
        return final_round(runner, alive, drawn, blending)

    monkeypatch.setattr(compare, "_race", lambda runner, alive, resample: (alive, []))
    monkeypatch.setattr(compare, "_final_round", counted)
    plain = {"rounds": 8, "trend": False, "crosses": []}
    tallwide.compare(
        make_frame(40_000), "y", candidates=["boosted", {"kind": "boosted", **rival}], model=plain
    )
    assert min(asked[-1], 2) == folds


def test_lists_make_candidates_unless_the_setting_takes_a_list():
    listed = [
        {"kind": "neural", "hidden": [8, 4]},
        {"kind": "neural", "name": "net", "hidden": [[8], [4]]},
        {"kind": "knn", "steps": [[], ["pca"]]},
    ]
    names = [it.name for it in candidates_of(job_settings(compare={"candidates": listed}))]
    assert names == ["neural hidden=8+4", "net hidden=8", "net hidden=4", "knn steps=none", "knn steps=pca"]


def test_the_default_panel_and_its_blend_ignore_test_rows():
    frame = make_frame(300).assign(side=["train", "train", "test"] * 100)
    first, second = (
        tallwide.compare(it, "y", split_column="side", compare={"folds": 2}, train={"folds": 1})
        for it in (frame, frame.assign(y=frame.y.where(frame.side == "train", 99)))
    )
    assert losses(first) == losses(second) and len(first.candidates) == 11
    pd.testing.assert_frame_equal(first.model.predict(frame), second.model.predict(frame))


def test_knn_on_principal_components_matches_the_published_accuracy(public):
    candidate = {"kind": "knn", "steps": ["yeo_johnson", "pca"]}
    result = tallwide.compare(
        public("segmentation"),
        "Class",
        drop="Cell",
        split_column="Case",
        candidates=[candidate],
        compare={"folds": 2},
        train={"folds": 1},
    )
    assert result.metrics["accuracy"] == pytest.approx(0.807, abs=0.02)
