"""Workers, clients and schedulers that die or hang. benchmarks/faults.py runs many more."""

import os
import resource
import shutil
import signal
from pathlib import Path

import pandas as pd
import pytest

import faults
import tallwide
from conftest import command, command_json, make_frame, write_parts
from hosts import Hosts, free_port
from servers import until


@pytest.fixture(scope="module")
def hosts(tmp_path_factory):
    with Hosts(tmp_path_factory.mktemp("hosts"), 2) as running:
        yield running


@pytest.fixture(scope="module")
def job(hosts, tmp_path_factory):
    job = faults.write_job(tmp_path_factory.mktemp("job"), rounds=60)
    faults.finish(faults.start(job, job.parent / "calm", hosts))
    return job


@pytest.mark.parametrize(
    ("victim", "blow"),
    [
        ("worker", signal.SIGKILL),
        ("worker", signal.SIGSTOP),
        ("client", signal.SIGKILL),
    ],
)
def test_the_job_resumes_to_the_same_model(job, hosts, tmp_path, victim, blow):
    def two_checkpoints():
        until(lambda: len(list(tmp_path.glob("store-cache/tallwide/*/*"))) >= 2, 120)

    hosts.wait_for_workers()
    printed = faults.disturbed(job, tmp_path / "store", hosts, victim, blow, two_checkpoints)
    assert "Resumed from a checkpoint" in " ".join(printed.split())
    pd.testing.assert_series_equal(
        *(faults.predictions(job, it) for it in (tmp_path / "store", job.parent / "calm")), check_exact=True
    )
    assert not list(tmp_path.glob("store-cache/tallwide/*"))


def test_two_jobs_share_a_cluster_and_its_fixed_ports(job, hosts, tmp_path):
    hosts.wait_for_workers()
    twin = job.with_name("twin.toml")
    twin.write_text(job.read_text().replace("rounds = 60", "rounds = 20") + f"tracker_port = {free_port()}\n")
    for client in [faults.start(twin, tmp_path / name, hosts) for name in "ab"]:
        assert "checkpoint" not in faults.finish(client)
    pd.testing.assert_series_equal(*(faults.predictions(job, tmp_path / name) for name in "ab"))


def test_a_detached_job_outlives_its_terminal_and_can_be_cancelled(job, hosts, tmp_path):
    def submit(out, rounds):
        return command_json(
            "submit",
            job,
            "--detach",
            "--out",
            out,
            f"--set=model.rounds={rounds}",
            *hosts.flags,
            cwd=tmp_path,
        )["job"]

    def ask(action, name):
        return tallwide.jobs(action, name, cluster=hosts.settings)

    endless, short = submit("endless", 100_000), submit("short", 5)
    until(lambda: ask("status", short).state != "running", 120)
    assert ask("status", short).state == "done", ask("log", short).log
    assert ask("status", short).result["learner"]["rounds"] == 5
    assert "Training" in command("jobs", "log", short, *hosts.flags).stdout
    assert ask("cancel", endless).state == "cancelled"
    assert [it["state"] for it in ask("list", None).jobs] == ["cancelled", "done"]
    assert [path.name for path in tmp_path.iterdir()] == ["short"]


def test_a_worker_with_other_code_is_refused(job, hosts, tmp_path):
    copy = shutil.copytree(Path(tallwide.__file__).parent, tmp_path / "tallwide")
    (copy / "hashing.py").write_text((copy / "hashing.py").read_text() + "\n# An older copy.\n")
    stranger = hosts.add_worker(2, env=os.environ | {"PYTHONPATH": str(tmp_path)})
    hosts.wait_for_workers(3)
    done = command("submit", job, "--out", tmp_path / "m", *hosts.flags)
    stranger.kill()
    assert done.returncode == 2 and "does not run the same software: tallwide" in done.stderr


def test_waiting_for_workers_has_a_limit(job, hosts, tmp_path):
    done = command(
        "submit", job, "--out", tmp_path / "m", "--workers", 9, "--set=cluster.wait_seconds=2", *hosts.flags
    )
    assert done.returncode == 1 and "of 9 workers came" in done.stderr


def test_a_full_disk_is_named_and_damages_nothing(tmp_path):
    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, 300_000))

    data = write_parts(make_frame(100_000), tmp_path / "data", 1)
    done = command("train", data, "--target", "y", "--out", tmp_path / "m", preexec_fn=small_disk)
    assert done.returncode == 1 and "scratch disk is full" in done.stderr and "Traceback" not in done.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["data"]
