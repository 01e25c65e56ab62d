"""Logging to a real MLflow server, and serving what was logged."""

import json
import os
import sys
import time
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

import pandas as pd
import pytest

import tallwide
from conftest import QUICK, make_frame, write_parts
from hosts import free_port
from servers import running

mlflow = pytest.importorskip("mlflow")


@contextmanager
def serving(folder, *arguments, **environment):
    port, path = free_port(), f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    line = [sys.executable, "-m", "mlflow", *arguments, "--host", "127.0.0.1", "--port", port, "--workers", 1]
    with running(line, cwd=folder, env=os.environ | environment | {"PATH": path}) as process:
        for _ in range(600):
            assert process.poll() is None
            with suppress(OSError), urllib.request.urlopen(f"http://127.0.0.1:{port}/health"):
                break
            time.sleep(0.2)
        yield f"http://127.0.0.1:{port}"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder, store = tmp_path_factory.mktemp("mlflow"), "--backend-store-uri=sqlite:///runs.db"
    with serving(folder, "server", store, MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false") as url:
        yield url


def test_a_run_holds_the_plan_metrics_report_and_a_model_that_is_served(server, tmp_path):
    frame = make_frame(600).assign(count=lambda it: (it.y * 2).astype(int))
    frame["when"] = pd.Timestamp("2024-01-01", tz="Asia/Tokyo") + pd.to_timedelta(frame.index, "h")
    frame["place"] = [{"height": it} for it in frame.pop("idle")]
    frame.loc[::3, ["b", "colour"]] = None
    secret = server.replace("//", "//someone:hunter2@")
    result = tallwide.train(
        frame, "y", mlflow={"experiment": "prices", "tracking_uri": secret}, out=tmp_path / "model", **QUICK
    )
    assert result.mlflow, result.notes
    client = mlflow.MlflowClient(server)
    run = client.get_run(result.mlflow["run_id"])
    assert (run.info.status, run.data.metrics["rmse"]) == ("FINISHED", result.metrics["rmse"])
    assert run.data.params["train.folds"] == "1"
    assert {it.path for it in client.list_artifacts(run.info.run_id)} >= {"plan.toml", "report.html"}
    assert not any(b"hunter2" in it.read_bytes() for it in (tmp_path / "model").rglob("*.*"))
    assert "hunter2" not in result.to_json() + str(run)

    new = frame[:6].drop(columns="y").assign(count=[1, 2.7, None, 3, 4, 5])
    body = f'{{"dataframe_records": {new.to_json(orient="records", date_format="iso", double_precision=15)}}}'
    arguments = ("models", "serve", "-m", result.mlflow["model_uri"], "--env-manager", "local")
    with serving(tmp_path, *arguments, MLFLOW_TRACKING_URI=server) as url:
        request = urllib.request.Request(
            f"{url}/invocations", body.encode(), {"Content-Type": "application/json"}
        )
        with urllib.request.urlopen(request) as reply:
            served = pd.DataFrame(json.load(reply)["predictions"])
    pd.testing.assert_frame_equal(served, result.model.predict(new))


def test_each_retrain_is_a_run(server, tmp_path):
    write_parts(make_frame(600), tmp_path / "data", 1)
    job = {"data.path": tmp_path / "data", "target": "y", "store.path": tmp_path / "store", **QUICK}
    job["mlflow"] = {"experiment": "nightly", "tracking_uri": server}
    first, second = tallwide.retrain(**job), tallwide.retrain(**job)
    assert first.mlflow["model_uri"] and not second.mlflow["model_uri"]
    runs = [mlflow.MlflowClient(server).get_run(it.mlflow["run_id"]) for it in (first, second)]
    assert [it.data.tags["tallwide.action"] for it in runs] == ["promoted", "unchanged"]


def test_a_server_that_is_down_loses_no_model(tmp_path):
    down = {"experiment": "prices", "tracking_uri": f"http://someone:hunter2@127.0.0.1:{free_port()}"}
    result = tallwide.compare(
        make_frame(200), "y", candidates=["linear"], compare={"folds": 2}, mlflow=down, out=tmp_path / "model"
    )
    assert result.mlflow is None and "MLflow did not take this run" in repr(result)
    assert "hunter2" not in result.to_json()
    assert tallwide.load(tmp_path / "model").predictors == result.model.predictors
