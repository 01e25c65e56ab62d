"""A plan holds every choice, fits the same model again with no pilot, and can be edited line by line."""

import inspect
import json
import pydoc
import tomllib

import numpy as np
import pandas as pd
import pytest
import xgboost
from hypothesis import given
from hypothesis import strategies as st

import tallwide
from conftest import make_frame
from tallwide import InputError
from tallwide.cli.main import main
from tallwide.data.batch import Selection
from tallwide.learners.trees import schedule
from tallwide.planning.pilots import Pilots

NO_IMPORTANCE = {"importance": {"columns": 0}}


@pytest.fixture
def again(monkeypatch):
    """Trains from a model folder's plan, where any pilot is an error."""

    def train(data, folder, **changes):
        with monkeypatch.context() as patch:
            patch.setattr(Pilots, "runner", property(lambda self: pytest.fail("a pilot ran")))
            return tallwide.train(data, config=folder / "plan.toml", **changes)

    return train


def assert_same(first, second, frame):
    pd.testing.assert_frame_equal(first.predict(frame[:500]), second.predict(frame[:500]), check_exact=True)


def with_days(frame, per_day):
    return frame.assign(
        at=pd.Timestamp("2023-01-01") + pd.to_timedelta(np.arange(len(frame)) // per_day, "D")
    )


def tree_depths(folder):
    boosters = (xgboost.Booster(model_file=it) for it in sorted(folder.glob("member-*/trees-*.ubj")))
    return [max(line.count("\t") for line in tree.splitlines()) for it in boosters for tree in it.get_dump()]


def values(result):
    return {key: it["value"] for key, it in result.plan.items()}


def test_the_plan_is_shown_saved_and_edited_from_the_command_line(tmp_path, capsys):
    make_frame(3000).rename(columns={"b": 'b "é"\n# x.y'}).to_parquet(data := tmp_path / "data")
    assert main(["train", str(data), "--target=y", f"--out={tmp_path / 'first'}"]) == 0
    summary, plan = capsys.readouterr().out, tmp_path / "first" / "plan.toml"
    choices = json.loads((tmp_path / "first" / "result.json").read_text())["plan"]
    saved = tomllib.loads(plan.read_text())
    assert {"model.trend", "train.predictors", "train.folds", "model.params"} <= set(choices)
    for key, choice in choices.items():
        section, name = key.split(".")
        assert saved[section][name] == choice["value"] and key in summary
        assert choice["reason"] in summary and choice["reason"] in plan.read_text()

    plan.write_text(plan.read_text().replace("max_depth = 6", "max_depth = 2"))
    assert main(["train", str(data), f"--config={plan}", f"--out={tmp_path / 'second'}"]) == 0
    assert max(tree_depths(tmp_path / "second")) == 2 < max(tree_depths(tmp_path / "first"))
    # The edit does not damage the model, which still knows the plan that made it.
    tallwide.load(tmp_path / "first").save(tmp_path / "copy")
    assert tomllib.loads((tmp_path / "copy" / "plan.toml").read_text()) == saved


@pytest.mark.parametrize(
    ("rows", "classes", "settings"),
    [
        (8, 0, {}),
        (3000, 3, {"augment": {"noise": 0.1, "copies": 1}, "filter": "idle < 2", "seed": 3}),
        (3000, 0, {"time_column": "at"}),
        (3000, 0, {"time_column": "at", "train": {"learn_test_rows": True, "folds": 2}}),
        (3000, 2, {"train": {"majority": 1, "max_rows": 900}, "preprocess": {"steps": ["yeo_johnson"]}}),
        (3000, 0, {"model": {"objective": "reg:absoluteerror"}, "train": {"max_seconds": 0.05}}),
        (90_000, 0, {"time_column": "at", "model": {"trend": False}, "train": {"block_rows": 25_000}}),
    ],
)
def test_a_plan_gives_the_same_model_with_no_pilot(rows, classes, settings, again, tmp_path):
    frame = with_days(make_frame(rows), max(rows // 500, 1))
    frame["y"] = pd.cut(frame.y, classes, labels=False).astype(str) if classes else frame.y
    first = tallwide.train(frame, "y", out=tmp_path / "first", **settings)
    second = again(frame.sample(frac=1, random_state=0), tmp_path / "first", out=tmp_path / "second")
    assert_same(first.model, second.model, frame)
    assert ("refitted on all" in " ".join(str(second).split())) == ("learn_test_rows" in str(settings))
    assert (first.metrics, first.rows, second.plan) == (pytest.approx(second.metrics), second.rows, {})
    assert tomllib.loads((tmp_path / "first/plan.toml").read_text()) == tomllib.loads(
        (tmp_path / "second/plan.toml").read_text()
    )


def test_an_entity_is_recorded(again, tmp_path):
    people = make_frame(600).loc[np.arange(600).repeat(5)].reset_index(drop=True)
    frame = people.assign(idle=np.random.default_rng(0).random(3000))
    first = tallwide.train(frame, "y", out=tmp_path / "m", **NO_IMPORTANCE)
    assert values(first)["split.entity"] == first.grouped_by != []
    assert_same(first.model, again(frame, tmp_path / "m").model, frame)
    changed = again(frame, tmp_path / "m", split={"entity": []}, drop="idle")
    assert (changed.grouped_by, "idle" in changed.predictors) == ([], False) and first.rows["test"] % 5 == 0


def test_a_blend_and_an_uplift_model_have_plans_too(again, tmp_path):
    frame = make_frame(900).assign(arm=["sent", "none"] * 450)
    others = [{"model": {"kind": "knn"}}, {"model": {"kind": "linear"}, "preprocess": {"steps": ["pca"]}}]
    blend = tallwide.train(frame, "y", blend=others, out=tmp_path / "blend", train={"folds": 2})
    assert blend.learner == {"kind": "boosted + knn + linear", "members": 12}
    assert_same(blend.model, again(frame, tmp_path / "blend").model, frame)
    uplift = tallwide.train(
        frame, "y", treatment="arm", control="none", train={"folds": 2}, out=tmp_path / "uplift"
    )
    assert values(uplift)["model.trend"]
    assert_same(uplift.model, again(frame, tmp_path / "uplift").model, frame)


def test_a_retrained_version_is_fitted_again_from_its_plan(again, tmp_path):
    frame, data = with_days(make_frame(4000), 10), tmp_path / "data"
    data.mkdir()
    job = {
        "data": {"path": data, "target": "y"},
        "time_column": "at",
        "retrain": {"window": "300 days", "tolerance": 1},
    }
    for name, rows in (("old", frame[:3700]), ("new", frame[3700:])):
        rows.to_parquet(data / f"{name}.parquet")
        result = tallwide.retrain(store={"path": tmp_path / "store"}, **job)
    assert result.action == "promoted"
    version = tmp_path / "store" / "versions" / result.version
    assert_same(tallwide.load(version), again(data, version).model, frame)


def test_one_setting_leaves_the_pilots_choices_alone():
    frame = make_frame(3000).join(pd.DataFrame(np.random.default_rng(1).random((3000, 26))).add_prefix("x"))
    free = values(tallwide.train(frame, "y", **NO_IMPORTANCE))
    assert free["model.trend"] and len(free["train.predictors"]) < 20
    for key, value in {
        "model.max_depth": 3,
        "model.params.gamma": 0.1,
        "train.folds": 2,
        "model.rounds": 9,
    }.items():
        fixed = values(tallwide.train(frame, "y", **NO_IMPORTANCE, **{key: value}))
        assert all(fixed[it] == free[it] for it in ("model.trend", "train.predictors", "model.crosses"))
        assert key not in fixed


def test_parameters_leave_downsampling_on():
    draw = np.random.default_rng(0)
    frame = pd.DataFrame({"x": draw.random(560_000), "y": draw.random(560_000) < 0.01})
    model = {"rounds": 2, "trend": False, "params": {"gamma": 0.1}}
    result = tallwide.train(frame, "y", model=model, **NO_IMPORTANCE)
    assert result.rows_used == pytest.approx(254_500, rel=0.01) and values(result)["train.majority"] > 15
    assert result.model.predict(frame[:1000]).iloc[:, 2].mean() == pytest.approx(0.01, rel=0.05)


def test_a_schedule_is_followed_and_the_other_settings_override_it(tmp_path):
    stages = [
        {"rounds": 3, "max_depth": 1},
        {"rounds": 2, "learning_rate": 0.5},
        {"rounds": 2, "max_depth": 3},
    ]
    for more, depths in [
        ({}, [1] * 5 + [3] * 2),
        ({"rounds": 4}, [1] * 4),
        ({"rounds": 8, "max_depth": 2}, [2] * 8),
    ]:
        model = {"schedule": stages, "trend": False} | more
        tallwide.train(
            make_frame(), "y", model=model, train={"predictors": "all"}, out=tmp_path / "m", overwrite=True
        )
        assert tree_depths(tmp_path / "m") == depths


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"train": {"predictors": ["a", "color"]}}, "Did you mean 'colour'"),
        ({"train": {"date_parts": {"a": ["hour"]}}}, "train.date_parts names 'a'"),
        ({"model": {"schedule": [{"rounds": 2, "max_dept": 2}]}}, "model.schedule.max_dept"),
        ({"model": {"schedule": [{"max_depth": 2}]}}, "model.schedule.rounds"),
        ({"model": {"kind": "forest", "schedule": [{"rounds": 2}]}}, "for the boosted learner"),
        ({"model": {"members": [{"params": {"max_dept": 2}}]}}, "max_dept"),
        ({"model": {"crosses": [{"color": "value"}]}}, "Did you mean 'colour'"),
        ({"model": {"crosses": [{"colour": "day"}]}}, "can only be by 'value'"),
        (
            {"model": {"crosses": [{"a": "range"}], "params": {"monotone_constraints": {"a": 1}}}},
            "constraints",
        ),
        ({"model": {"gradient_sampling": True}}, "three or more classes"),
    ],
)
def test_a_bad_edit_is_named(settings, message):
    with pytest.raises(InputError, match=message):
        tallwide.train(make_frame(100), "y", **settings)


def test_studies_and_compare_score_the_model_that_train_gives():
    """The signal is smooth, so a fit that skipped the pilots would lack the trend and do far worse."""
    draw = np.random.default_rng(0)
    frame = pd.DataFrame(draw.standard_normal((16_000, 8))).add_prefix("x")
    frame["y"] = frame.x0 * frame.x1 + np.sin(frame.iloc[:, 2:6]).sum(axis=1) + draw.normal(0, 0.3, 16_000)
    one = {"train": {"folds": 1}, "split": {"test": 0}}
    (point,) = tallwide.study.size(
        frame, "y", model="boosted", study={"rows": [6000], "repeats": 1, "predictors": "all"}, **one
    ).points
    (candidate,) = tallwide.compare(
        frame[:12_000], "y", model="boosted", compare={"folds": 2}, **one
    ).candidates
    trained, plain = (
        tallwide.train(frame[:6000], "y", model=it, **one).model.evaluate(frame[6000:]).metrics["rmse"]
        for it in ({}, {"trend": False})
    )
    assert [point["loss"], candidate["loss"]] == pytest.approx(
        [trained] * 2, rel=0.03
    ) and plain > 1.15 * trained


def test_help_shows_the_keywords_with_their_types():
    keywords, text = inspect.signature(tallwide.train).parameters, pydoc.render_doc(tallwide.train)
    assert keywords["drop"].annotation == list[str] | None and keywords["workers"].annotation == int | None
    assert "time_column: test on the latest rows" in text and "Example" in text
    assert "segment" in inspect.signature(tallwide.study.size).parameters


STAGES = st.lists(
    st.fixed_dictionaries({"rounds": st.integers(1, 9), "max_depth": st.integers(1, 3)}),
    min_size=1,
)


@given(STAGES, st.integers(1, 40))
def test_a_schedule_survives_being_cut_and_abridged(stages, cut):
    def each_round(stages):
        return [it["max_depth"] for it in stages for _ in range(it["rounds"])]

    assert schedule.expanded(schedule.abridged(stages), None) == stages
    assert each_round(schedule.between(stages, 0, cut) + schedule.between(stages, cut, 10**6)) == each_round(
        stages
    )


@given(st.lists(st.integers(0, 20), min_size=2, unique=True), st.integers(2, 10))
def test_folds_share_out_any_selection_evenly(edges, folds):
    rows = Selection(
        tuple((low / 20, high / 20) for low, high in zip(*[iter(sorted(edges))] * 2, strict=False))
    )
    keys, coordinates = np.arange(4000, dtype=np.uint64), (np.arange(4000) + 0.5) / 4000
    whole, parts = (
        rows.positions(keys, coordinates),
        [rows.fold(it / folds, (it + 1) / folds) for it in range(folds)],
    )
    inside = [held.positions(keys, coordinates) for _, held in parts]
    assert np.concatenate(inside).tolist() == whole.tolist() and np.ptp(list(map(len, inside))) <= 1
    assert np.union1d(parts[1][0].positions(keys, coordinates), inside[1]).tolist() == whole.tolist()
