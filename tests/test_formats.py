"""What an earlier release saved must open, and predict what it did then. Never regenerate these files."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import tallwide
from conftest import make_frame
from tallwide.operations.champion import Champion
from tallwide.operations.profile import Profile
from tallwide.operations.store import model_folder
from tallwide.output import Folder
from tallwide.settings.schema import Settings

FORMATS = Path(__file__).parent / "formats"


@pytest.mark.parametrize(
    "saved", sorted(FORMATS.glob("*/*.csv")), ids=lambda path: f"{path.parent.name}-{path.stem}"
)
def test_predictions_are_unchanged(saved):
    rows = pd.DataFrame(json.loads((saved.parent / "rows.json").read_text())).astype(
        {"when": "datetime64[s]"}
    )
    expected = pd.read_csv(saved, dtype={"contact": str}).select_dtypes(["number", "bool"]).dropna(axis=1)
    predicted = tallwide.load(saved.with_suffix("")).predict(rows)
    pd.testing.assert_frame_equal(predicted[expected.columns], expected, check_dtype=False, atol=1e-5)


@pytest.mark.parametrize("store", sorted(FORMATS.glob("*/store")), ids=lambda path: path.parent.name)
def test_a_store_can_still_be_changed(store, tmp_path):
    copy = shutil.copytree(store, tmp_path / "store")
    first, second = (it["version"] for it in tallwide.models(copy).versions)
    assert (tallwide.models(copy).current, tallwide.models(copy, "rollback").current) == (second, first)
    saved = json.loads((copy / "versions" / first / "result.json").read_text())
    assert "RMSE" in tallwide.Result(saved["command"], saved).to_html()


def test_a_saved_event_and_a_stores_summaries_and_exclusions_still_open():
    model, store = tallwide.load(FORMATS / "3" / "event"), FORMATS / "3" / "store"
    assert (model.classes, model.event) == (["fraud", "ok"], "fraud")
    listed = tallwide.models(store)
    assert listed.excluded == ["/srv/example/nights/2.parquet"]
    champion = Champion.load(Folder.at(store / "versions" / listed.current, {}))
    profile = Profile.model_validate_json(champion.profile)
    assert (profile.clock, profile.nights[0].rows, len(champion.model.provenance.learned.hashes)) == (
        "when",
        300,
        600,
    )


def test_settings_that_came_after_a_stores_release_do_not_count_as_changes():
    old = Folder.at(FORMATS / "3" / "store", {})
    champion = Champion.load(model_folder(old))
    assert "entity" not in champion.manifest["settings"]["split"]
    assert champion.settings["split"].keys() == Settings().public()["split"].keys()


def test_a_saved_summary_of_the_training_rows_still_serves_monitor():
    rows = pd.DataFrame(json.loads((FORMATS / "5" / "rows.json").read_text())).astype(
        {"when": "datetime64[s]"}
    )
    moved = pd.concat([rows] * 10).assign(price="5000,5")
    assert tallwide.load(FORMATS / "5" / "counts").monitor(moved).drift[0]["column"] == "price"


@pytest.mark.parametrize(
    "saved", sorted(FORMATS.glob("*/*.csv")), ids=lambda it: f"{it.parent.name}-{it.stem}"
)
def test_one_record_is_predicted_as_it_was(saved):
    record = json.loads((saved.parent / "rows.json").read_text())[0]
    expected = pd.read_csv(saved).select_dtypes("float").dropna(axis=1).iloc[0].to_dict()
    found = tallwide.load(saved.with_suffix("")).predict_one(record)
    assert {name: found[name] for name in expected} == pytest.approx(expected, abs=1e-5)


def test_saved_levels_still_serve_export(tmp_path):
    inputs = tallwide.load(FORMATS / "6" / "levels").export(tmp_path / "model.onnx").inputs
    assert [it["holds"] for it in inputs] == ["double", "string", "double", "seconds since 1970"]


def test_a_plan_with_retired_choices_still_runs(tmp_path):
    stages = "schedule = [{rounds = 3, max_depth = 2, refit_leaves = true}, {rounds = 2}]"
    (tmp_path / "plan.toml").write_text(f"[model]\nrefit_leaves = true\nwarmup_rounds = 3\n{stages}\n")
    assert tallwide.train(make_frame(300), "y", config=tmp_path / "plan.toml").learner["rounds"] == 5
