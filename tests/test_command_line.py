"""The program, as a process."""

import json
import os
import signal
import socket
import ssl
import subprocess
import sys
import time
import urllib.request
from contextlib import suppress

import pandas as pd
import psutil
import pytest
from distributed import LocalCluster

from conftest import command, command_json, make_frame, write_parts


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_parts(make_frame(), tmp_path_factory.mktemp("data"), 3)


def test_train_predict_evaluate_on_a_running_cluster(data, tmp_path):
    with LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as running:
        on = ("--scheduler", running.scheduler_address)
        trained = command_json("train", data, "--target", "y", "--out", tmp_path / "m", *on)
        assert trained == json.loads((tmp_path / "m" / "result.json").read_text())
        assert (
            command_json("predict", tmp_path / "m", data, "--out", tmp_path / "p", "--keep", "y", *on)["rows"]
            == 2000
        )
        summary = command("evaluate", tmp_path / "m", data, *on)
        assert len(running.workers) == 2
    written = pd.read_parquet(tmp_path / "p")
    assert f"RMSE is {((written.y - written.prediction) ** 2).mean() ** 0.5:.4g}" in " ".join(
        summary.stdout.split()
    )
    assert "Dashboard" in summary.stderr


def test_bad_input_exits_with_2_and_writes_nothing(data, tmp_path):
    done = command(
        "train", data, "--target", "yy", "--out", tmp_path / "m", env=os.environ | {"TMPDIR": str(tmp_path)}
    )
    assert (done.returncode, done.stdout) == (2, "")
    assert "Did you mean 'y'?" in done.stderr and "Traceback" not in done.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_the_local_cluster_is_private_and_ends_with_the_job(data, tmp_path, stop):
    (tmp_path / "scratch").mkdir()
    line = [sys.executable, "-m", "tallwide", "train", data, "--target", "y", "--out", tmp_path / "m"]
    line += ["--set", "model.rounds=100000", "--set", "train.predictors=all", "--workers", "2"]
    environment = os.environ | {"TMPDIR": str(tmp_path / "scratch")}
    with psutil.Popen(line, stderr=subprocess.PIPE, text=True, env=environment) as process:
        next(line for line in process.stderr if line.startswith("Splitting"))
        family = process.children(recursive=True)
        listening = [it.laddr for each in family for it in each.net_connections() if it.status == "LISTEN"]
        assert {address.ip for address in listening} == {"127.0.0.1"}
        process.send_signal(stop)
        assert process.wait(10) == (130 if stop == signal.SIGINT else -stop)
    deadline = time.monotonic() + 10
    while any(each.is_running() and each.status() != psutil.STATUS_ZOMBIE for each in family):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    assert not list((tmp_path / "scratch").iterdir())
    assert not (tmp_path / "m").exists()
    assert stop == signal.SIGKILL or [path.name for path in tmp_path.iterdir()] == ["scratch"]


def test_growing_trees_on_a_local_cluster_listens_on_loopback_only(tmp_path):
    line = [sys.executable, "-m", "tallwide", "train", write_parts(make_frame(170_000), tmp_path / "d", 2)]
    line += [
        "--target=y",
        "--workers=2",
        "--set=model.rounds=75",
        "--set=model.trend=false",
        "--set=train.block_rows=70000",
    ]
    job, listening = psutil.Popen([*line, "--out", tmp_path / "m"]), set()
    while job.poll() is None:
        with suppress(psutil.Error):
            family = job.children(recursive=True)
            listening |= {
                it.laddr.ip for each in family for it in each.net_connections() if it.status == "LISTEN"
            }
        time.sleep(0.02)
    assert (job.returncode, listening) == (0, {"127.0.0.1"})


def test_the_local_scheduler_refuses_a_client_without_its_credentials(shared_client):
    host, port = shared_client.scheduler.address.removeprefix("tls://").split(":")
    stranger = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    stranger.check_hostname, stranger.verify_mode = False, ssl.CERT_NONE
    with socket.create_connection((host, port), 5) as plain, stranger.wrap_socket(plain) as connection:
        try:
            greeting = connection.recv(1)
        except (ssl.SSLError, ConnectionError):
            greeting = b""
    assert greeting == b""


def test_a_script_needs_no_main_guard(data, tmp_path):
    (tmp_path / "job.py").write_text(f"import tallwide\nprint(tallwide.train({str(data)!r}, 'y').task)\n")
    done = subprocess.run([sys.executable, tmp_path / "job.py"], capture_output=True, text=True, timeout=120)
    assert (done.stdout, done.stderr) == ("regression\n", "")


def test_help_imports_nothing_heavy():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "tallwide", "--help"], capture_output=True, text=True
    )
    assert "train" in done.stdout
    assert not any(name in done.stderr for name in ("numpy", "pyarrow", "pydantic", "distributed"))


def test_a_port_that_is_no_scheduler_is_refused(data, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        on = ("--scheduler", f"127.0.0.1:{silent.getsockname()[1]}", "--set=cluster.wait_seconds=1")
        done = command("train", data, "--target", "y", "--out", tmp_path / "m", *on)
    assert done.returncode == 2 and "does not answer as a scheduler" in done.stderr


def test_the_dashboard_link_opens(data, tmp_path):
    line = [sys.executable, "-m", "tallwide", "train", data, "--target=y", "--out", tmp_path / "m"]
    line += ["--set=model.rounds=100000", "--set=cluster.dashboard=true"]
    with subprocess.Popen(line, stderr=subprocess.PIPE, text=True) as process:
        try:
            link = next(it for it in process.stderr if it.startswith("Dashboard")).split()[1]
            page = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(link, timeout=60).read()
        finally:
            process.terminate()
    assert b"Bokeh" in page and b"Dask Diagnostic UI" in page
