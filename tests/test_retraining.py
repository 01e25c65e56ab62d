"""Nights of retraining, and the store that they fill."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import tallwide
from conftest import command, make_frame
from tallwide import InputError
from tallwide.operations.store import Store
from tallwide.output import Folder

JOB = """
[data]
path = "nights"
target = "y"
[model]
rounds = 40
learning_rate = 0.2
max_depth = 4
trend = false
[train]
predictors = "all"
[store]
path = "store"
"""


class Nights:
    def __init__(self, folder):
        self.job, self.store, self.data = folder / "job.toml", folder / "store", folder / "nights"
        self.job.write_text(JOB)
        self.data.mkdir()

    def add(self, change=lambda frame: frame, rows=3000, **settings):
        night = len(list(self.data.iterdir()))
        frame = make_frame(rows, seed=night).assign(day=pd.Timestamp("2024-01-01") + pd.Timedelta(days=night))
        change(frame).to_parquet(self.data / f"{night}.parquet")
        return tallwide.retrain(self.job, **settings)


@pytest.fixture
def nights(tmp_path):
    return Nights(tmp_path)


def test_promote_then_unchanged_then_roll_back(nights):
    first, second = nights.add(), nights.add()
    assert (first.action, second.action) == ("promoted", "promoted")
    assert second.comparison["paired"] and second.comparison["rows"] == second.rows["test"]
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "tallwide", "retrain", nights.job, "--json"],
        capture_output=True,
        text=True,
    )
    assert (json.loads(done.stdout)["action"], json.loads(done.stdout)["version"]) == (
        "unchanged",
        second.version,
    )
    assert " distributed" not in done.stderr and "matplotlib" not in done.stderr
    assert len(list(nights.store.glob("runs/*/report.html"))) == 3

    assert len(tallwide.load(nights.store).files) == 2
    assert tallwide.models(nights.store, "rollback").current == first.version
    assert len(tallwide.load(nights.store).files) == 1
    assert tallwide.retrain(nights.job).action == "unchanged"
    with pytest.raises(InputError, match="nothing to roll back"):
        tallwide.models(nights.store, "rollback")
    assert command("models", nights.store, "promote", second.version).returncode == 0
    assert [it["current"] for it in tallwide.models(nights.store).versions] == [False, True]


@pytest.mark.parametrize(
    ("change", "action", "cause", "classify"),
    [
        (lambda it: it.assign(y=it.y.to_numpy()[::-1]), "kept", "come loose", True),
        (lambda it: it.assign(a=np.nan), "kept", "'a' is null", False),
        (lambda it: it.drop(columns="colour"), "kept", "'colour' is null", True),
        (lambda it: it.assign(idle=np.nan), "promoted", "", False),
        (lambda it: it.assign(y=-it.y), "promoted", "better", True),
        (lambda it: it.assign(y=it.y - it.a - np.sin(2 * it.b) + 3 * it.idle), "promoted", "better", False),
    ],
)
def test_a_real_change_is_learned_and_a_broken_night_is_not(nights, change, action, cause, classify):
    finish = (lambda it: it.assign(y=it.y > 0)) if classify else (lambda it: it)
    champion = nights.add(finish).version
    result = nights.add(lambda it: finish(change(it)))
    assert (result.action, cause in result.reason) == (action, True), result.reason
    assert (result.version == champion) == (action == "kept")


def test_a_good_night_does_not_hide_a_broken_one(nights):
    nights.add()
    nights.add(lambda it: it.assign(y=it.y.to_numpy()[::-1]), rows=600)
    assert "1.parquet" in nights.add(rows=6000).reason
    (nights.data / "1.parquet").unlink()
    assert tallwide.retrain(nights.job).action == "promoted"


def test_a_worse_model_is_kept_and_the_operator_is_told(nights, tmp_path):
    nights.add()
    told = tmp_path / "told; $(true).json"
    hook = [sys.executable, "-c", "import sys; open(sys.argv[1], 'w').write(sys.stdin.read())", str(told)]
    done = command(
        "retrain",
        nights.job,
        "--set=model.rounds=1",
        "--set=retrain.kept_exit_code=3",
        f"--set=retrain.notify={json.dumps(hook)}",
    )
    assert done.returncode == 3 and "worse" in done.stdout
    assert json.loads(told.read_text())["action"] == "kept"
    (nights.data / "cut.parquet").write_bytes(b"PAR1")
    with pytest.raises(InputError, match=r"cut\.parquet"):
        tallwide.retrain(nights.job, retrain={"notify": hook})
    assert json.loads(told.read_text())["action"] == "failed"


def test_a_changed_split_is_compared_only_on_rows_new_to_both(nights):
    nights.add()
    result = nights.add(seed=1)
    assert result.comparison["paired"] and result.comparison["rows"] < 0.6 * result.rows["test"]
    again = tallwide.retrain(nights.job, seed=2)
    assert again.comparison["paired"] and again.comparison["rows"] < 0.3 * again.rows["test"]


def test_rolling_window_and_retention(nights):
    settings = {"retrain": {"window": "2d", "window_column": "day"}, "store": {"keep": 1}}
    results = [nights.add(**settings) for _ in range(4)]
    assert sum(results[-1].rows.values()) == 6000
    assert sorted(path.name for path in (nights.store / "versions").iterdir()) == sorted(
        it.version for it in results[-2:]
    )


@pytest.mark.parametrize("where", ["disk", "s3"])
def test_overlapping_changes_lose_nothing(where, tmp_path, s3):
    store = Store(Folder.at(tmp_path, {}) if where == "disk" else Folder.at(s3.url, s3.options))

    def publish(name):
        store.change(lambda state: replace(state, versions=state.versions | {name: {}}).promoting(name))

    names = [f"v{index}" for index in range(24)]
    with ThreadPoolExecutor(6) as threads:
        list(threads.map(publish, names))
    assert sorted(store.state().served) == sorted(names)


def test_a_run_yields_to_one_that_finished_first(nights, monkeypatch):
    from tallwide.api import retraining

    nights.add()
    decide, rival = retraining._decide, []

    def overtaken(*arguments):
        monkeypatch.undo()
        rival.append(tallwide.retrain(nights.job))
        return decide(*arguments)

    monkeypatch.setattr(retraining, "_decide", overtaken)
    result = nights.add()
    assert (result.action, result.version) == ("kept", rival[0].version)
