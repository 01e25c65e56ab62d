"""The checks that stand between new rows and the served model."""

import json
import shlex
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tallwide
from conftest import make_frame
from tallwide import InputError
from tallwide.cli.main import main
from tallwide.operations.distributions import Distribution

MODEL = {"rounds": 40, "learning_rate": 0.2, "max_depth": 4, "trend": False}


def month(index, rows=2500):
    frame, start = make_frame(rows, seed=index), pd.Timestamp("2023-10-01") + pd.DateOffset(months=index)
    miles = np.exp(frame.pop("a") / 2).round(2)
    at = start + pd.to_timedelta(np.linspace(0, 28, rows), "D")
    return frame.assign(miles=miles, y=frame.y + 3 * miles, at=at, year=start.year, month=start.month)


class Lake:
    def __init__(self, folder, snapshots, **settings):
        self.data, self.store, self.snapshots, self.months = folder / "lake", folder / "store", snapshots, {}
        self.settings = {"time_column": "at", "model": MODEL, "train": {"predictors": "all"}} | settings
        self.data.mkdir(parents=True)

    def land(self, index, change=lambda it: it):
        self.months[index] = change(month(index))
        if self.snapshots:
            pd.concat(self.months.values()).to_parquet(self.data / "all.parquet", index=False)
        else:
            self.months[index].to_parquet(self.data / f"2024-{index + 1:02}.parquet", index=False)
        return self

    def retrain(self, **settings):
        job = {"data.path": self.data, "target": "y", "store.path": self.store}
        return tallwide.retrain(**job, **self.settings | settings)


@pytest.fixture(scope="module", params=["appended", "snapshots"])
def served(request, tmp_path_factory, shared_client):
    lake = Lake(tmp_path_factory.mktemp("served"), request.param == "snapshots")
    with shared_client.as_current():
        lake.land(0).land(1).land(2).retrain()
    return lake, shutil.copytree(lake.store, lake.store.with_name("first"))


@pytest.fixture
def lake(served):
    """Three months, and the model of them."""
    lake, first = served
    shutil.rmtree(lake.store)
    shutil.copytree(first, lake.store)
    lake.months = {index: lake.months[index] for index in range(3)}
    for later in lake.data.glob("2024-0[4-9].parquet"):
        later.unlink()
    return lake


@pytest.mark.parametrize(
    ("change", "check", "opening"),
    [
        (lambda it: it.assign(miles=it.miles * 100), "unit", "'miles' had a median of"),
        (lambda it: it.assign(miles=(it.miles * 1.609).round(2)), "unit", "'miles' had a median of"),
        (lambda it: it.assign(y=it.y * 60), "unit", "'y' had a median of"),
        (lambda it: it.assign(y=it.y.to_numpy()[::-1]), "target", "'y' has come loose"),
        (lambda it: it.assign(miles=it.miles.mask(it.idle > 0)), "nulls", "'miles' is null in"),
        (lambda it: it.assign(miles=np.inf), "nulls", "'miles' is infinite in 100%"),
        (lambda it: it.assign(miles=0.0), "nulls", "'miles' is 0 in 100%"),
        (
            lambda it: it.assign(miles=it.idle, idle=it.miles),
            "swap",
            "'miles' and 'idle' have changed places",
        ),
        (lambda it: it.assign(colour=it.colour.str.upper()), "levels", "'colour' has new levels"),
        (lambda it: it[::3], "rows", ""),
    ],
)
def test_a_broken_month_is_named_and_the_model_kept(lake, change, check, opening):
    result = lake.land(3, change).retrain()
    assert (result.action, result.challenger, result.faults[0]["check"]) == ("kept", None, check), (
        result.reason
    )
    assert result.reason.startswith(opening)


@pytest.mark.parametrize(
    "change",
    [
        lambda it: it,
        lambda it: it.assign(miles=it.miles * 2, y=it.y + 3 * it.miles + np.log(4)),
        lambda it: it.assign(miles=(it.miles * 1.1).round(2)),
        lambda it: it.assign(y=it.y * 2),
    ],
    ids=["clean", "longer trips", "gradual", "dearer"],
)
def test_a_real_change_is_promoted_and_the_calendar_is_no_drift(lake, change):
    result = lake.land(3, change).retrain()
    assert result.action == "promoted", result.reason
    assert {it["column"] for it in result.columns} == {"y", "miles", "b", "idle", "colour"}


def test_the_served_model_learns_the_latest_rows_and_is_judged_on_later_ones(lake):
    def late_level(it):
        return it.assign(
            colour=it.colour.mask((it.index > 2000) & (it.idle > 0), "new"),
            y=it.y + 9 * ((it.index > 2000) & (it.idle > 0)),
        )

    result, model = lake.land(3, late_level).retrain(), tallwide.load(lake.store)
    assert result.rows_learned == 10_000 and result.comparison["rows"] == pytest.approx(1250, abs=2)
    latest = lake.months[3].query("colour == 'new'")
    assert (model.predict(latest).prediction - latest.y).abs().mean() < 1
    assert model.evaluate(lake.months[3]).by_origin["unseen"] is None
    assert not lake.retrain(seed=1).comparison["paired"]


def test_a_load_cut_short_is_noticed_once_a_usual_load_is_known(lake):
    for index in (3, 4) if lake.snapshots else ():
        assert lake.land(index).retrain().action == "promoted"
    assert "200 rows are new" in lake.land(len(lake.months), lambda it: it[:200]).retrain().reason


def run_command_in(reason, action):
    (line,) = (it for it in reason.split("`") if it.endswith(f" {action}"))
    assert main(shlex.split(line)[1:]) == 0


def test_an_accepted_fault_passes_and_no_other_does(lake):
    def kilometres(it):
        return it.assign(miles=it.miles * 1.609)

    run_command_in(lake.land(3, kilometres).retrain().reason, "accept")
    assert lake.land(3, lambda it: it.assign(miles=np.nan)).retrain().faults[0]["check"] == "nulls"
    assert "still looks broken" in lake.retrain().reason
    assert lake.land(3, kilometres).retrain().action == "promoted"
    assert not tallwide.models(lake.store).accepted and not lake.land(4, kilometres).retrain().faults


def test_an_excluded_file_stays_out_until_it_is_mended(lake):
    reason = lake.land(3, lambda it: it.assign(miles=it.miles * 100)).land(4).retrain().reason
    if lake.snapshots:
        assert "exclude" not in reason
        with pytest.raises(InputError, match="blamed no file"):
            tallwide.models(lake.store, "exclude")
        return
    run_command_in(reason, "exclude")
    result = lake.retrain()
    assert (result.action, result.rows_learned) == ("promoted", 10_000) and "2024-04" in result.notes[0]
    assert lake.land(3).retrain().rows_learned == 12_500


@pytest.mark.parametrize(
    ("change", "check"),
    [
        (lambda it: it.assign(y=it.y.to_numpy()[::-1]), "target"),
        (lambda it: it.assign(a=np.nan), "nulls"),
        (lambda it: it[:1000], "rows"),
        (lambda it: it[::-1], None),
    ],
)
def test_a_rewritten_table_is_judged_against_what_the_model_learned(tmp_path, change, check):
    job = {
        "data.path": tmp_path / "all.parquet",
        "target": "y",
        "store.path": tmp_path / "store",
        "model": MODEL,
    }
    make_frame(3000).to_parquet(job["data.path"])
    tallwide.retrain(**job)
    change(make_frame(3000)).to_parquet(job["data.path"], index=False)
    assert [it["check"] for it in tallwide.retrain(**job).faults[:1]] == ([check] if check else [])


def test_a_column_that_ticks_does_not_let_the_old_model_be_judged_on_rows_it_learned(tmp_path):
    frame = make_frame(6000).assign(tenure=np.arange(6000) % 900)
    job = {"data.path": tmp_path / "all.parquet", "target": "y", "store.path": tmp_path / "store"}
    frame.to_parquet(job["data.path"])
    memorising = tallwide.retrain(**job, model={"rounds": 60, "max_depth": 12, "learning_rate": 0.7})
    frame.assign(tenure=frame.tenure + 1).to_parquet(job["data.path"])
    result = tallwide.retrain(**job, model=MODEL)
    assert result.action == "promoted" and result.comparison["paired"]
    assert result.comparison["champion"] == pytest.approx(memorising.metrics["rmse"], rel=0.15)


def test_the_task_classes_and_event_change_only_when_the_job_says_so(tmp_path):
    lake = Lake(tmp_path, False, time_column=None)

    def labelled(share):
        return lambda it: it.assign(y=np.where(it.y > it.y.quantile(share), "high", "low"))

    def served():
        model = tallwide.load(lake.store)
        return model.classes, model.event

    lake.land(0, labelled(0.55)).retrain()
    result = lake.land(
        1, lambda it: labelled(0.4)(it).assign(y=lambda it: it.y.mask(it.index == 0, "?"))
    ).retrain()
    assert result.action == "promoted" and "Skipped 1 rows" in " ".join(result.notes)
    assert served() == (["high", "low"], "high")
    third = lake.land(
        2, lambda it: labelled(0.5)(it).assign(y=lambda it: it.y.mask(it.b > 1, "odd"))
    ).retrain()
    assert third.faults[0]["check"] == "classes" and "data.classes" in third.reason
    assert lake.retrain(**{"data.classes": ["high", "low", "odd"]}).action == "promoted"
    assert served() == (["high", "low", "odd"], None)


def test_a_stray_value_does_not_turn_a_classifier_into_a_regressor(tmp_path):
    lake = Lake(tmp_path, False, time_column=None)
    lake.land(0, lambda it: it.assign(y=1.0 * (it.y > 3))).retrain()
    lake.land(1, lambda it: it.assign(y=(1.0 * (it.y > 3)).mask(it.index < 2, 0.5))).retrain()
    assert tallwide.load(lake.store).classes == [0, 1] and len(tallwide.load(lake.store).files) == 2
    assert lake.retrain(task="regression").reason == "The job has changed the task."


def test_hive_keys_keep_their_kind_when_a_padded_one_arrives(tmp_path):
    job = {"data.path": tmp_path / "lake", "target": "y", "store.path": tmp_path / "store", "model": MODEL}
    for index, key in enumerate(["11", "12", "01"]):
        (folder := tmp_path / "lake" / f"month={key}").mkdir(parents=True)
        make_frame(1000, index).to_parquet(folder / "part.parquet")
        assert not index or tallwide.retrain(**job, train={"predictors": "all"}).action == "promoted"


def test_a_version_without_summaries_still_refuses_a_shuffled_snapshot(tmp_path):
    formats = Path(__file__).parent / "formats" / "1"
    store = shutil.copytree(formats / "store", tmp_path / "store")
    model = tallwide.load(store)
    rows = pd.DataFrame(json.loads((formats / "rows.json").read_text())).astype({"when": "datetime64[s]"})
    rows = rows.sample(2000, replace=True, random_state=0)[model.predictors]
    rows.assign(**{model.target: np.random.default_rng(0).standard_normal(2000)}).to_parquet(tmp_path / "all")
    result = tallwide.retrain(data={"path": tmp_path / "all", "target": model.target}, store={"path": store})
    assert (result.action, result.faults[0]["check"]) == ("kept", "target")


def test_a_stray_future_date_does_not_stop_later_rows_from_being_new(tmp_path):
    lake = Lake(tmp_path, False)
    lake.land(0).land(
        1, lambda it: it.assign(at=it["at"].mask(it.index == 0, pd.Timestamp("2099-01-01")))
    ).retrain()
    comparison = lake.land(2).retrain().comparison
    assert comparison["paired"] and comparison["rows"] == pytest.approx(1250, abs=3)


def test_the_stability_index_is_small_for_like_rows_and_large_for_others():
    def columns(seed):
        draw = np.random.default_rng(seed)
        yield from (
            draw.standard_normal(5000),
            draw.poisson(2, 5000) * 1.0,
            draw.integers(1, 9, 5000, np.uint64),
        )
        yield np.where(draw.random(5000) < 0.6, 0, draw.exponential(size=5000))
        yield np.where(draw.random(5000) < 0.3, np.nan, draw.normal(0, 30, 5000).round())

    for old, new in zip(columns(0), columns(1), strict=True):
        summary = Distribution.of(old)
        assert summary.stability_index(new) < 0.05 and summary.stability_index(np.sort(new)[:1500]) > 0.25


def test_two_faults_are_both_named_and_one_command_accepts_them(lake):
    result = lake.land(3, lambda it: it.assign(b=np.nan, miles=it.miles * 100)).retrain()
    assert [(it["check"], it["column"]) for it in result.faults] == [("nulls", "b"), ("unit", "miles")]
    tallwide.models(lake.store, "accept")
    assert not lake.retrain().faults


def test_a_day_whose_labels_have_not_arrived_is_broken(tmp_path):
    def day(index, late=False):
        at = pd.Timestamp("2024-01-01") + pd.Timedelta(days=index)
        return lambda it: it.assign(at=at, y=(it.y > 6) & (not late))

    lake = Lake(tmp_path, False)
    lake.land(0, day(0)).land(1, day(1)).land(2, day(2)).retrain()
    assert lake.land(3, day(3, late=True)).retrain().faults[0]["check"] == "target"
