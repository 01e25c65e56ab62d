"""Retrain while a worker, the client or the scheduler is killed or stopped at a random moment."""

import argparse
import itertools
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import pandas as pd

import tallwide
from hosts import Hosts
from measure import record
from tables import write_table

FAULTS = list(itertools.product(["worker", "client", "scheduler"], [signal.SIGKILL, signal.SIGSTOP]))
_JOB = """
[data]
path = "data"
target = "y"
[split]
column = "split"
[model]
rounds = {rounds}
max_depth = 4
trend = false
crosses = []
[train]
predictors = "all"
block_rows = 80_000
[cluster]
hang_seconds = 4
tree_workers = 3
"""


def write_job(folder: Path, rounds: int) -> Path:
    write_table("mixed", 200_000, folder / "data")
    (folder / "job.toml").write_text(_JOB.format(rounds=rounds))
    return folder / "job.toml"


def start(job: Path, store: Path, hosts: Hosts) -> subprocess.Popen:
    line = [sys.executable, "-m", "tallwide", "retrain", str(job), f"--set=store.path={store}", *hosts.flags]
    environment = os.environ | {"XDG_CACHE_HOME": f"{store}-cache"}
    return subprocess.Popen(
        line, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, env=environment
    )


def finish(client: subprocess.Popen) -> str:
    printed = client.communicate(timeout=300)[0]
    assert client.returncode == 0, printed
    return printed


def disturbed(
    job: Path, store: Path, hosts: Hosts, victim: str, blow: signal.Signals, wait: Callable[[], object]
) -> str:
    """Runs the job to its end, again if the client or the scheduler went. Leaves the cluster whole."""
    client = start(job, store, hosts)
    wait()
    {"worker": hosts.workers[0], "client": client, "scheduler": hosts.scheduler}[victim].send_signal(blow)
    if victim == "worker":
        printed = finish(client)
        hosts.workers[0].kill()
        hosts.workers[0] = hosts.add_worker(0)
        return printed
    if victim == "scheduler":
        printed = client.communicate(timeout=300)[0]
        assert client.returncode == 0 or ("scheduler" in printed and "Traceback" not in printed), printed
        hosts.__exit__()
        hosts.__enter__()
    # A stopped client is still connected while the job runs again.
    printed = finish(start(job, store, hosts))
    client.kill()
    client.communicate()
    return printed


def predictions(job: Path, store: Path) -> pd.Series:
    return tallwide.load(store).predict(pd.read_parquet(job.parent / "data")[:5000]).prediction


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=30)
    parser.add_argument("--rounds", type=int, default=200)
    given = parser.parse_args()
    moments, rows = random.Random(0), []
    with tempfile.TemporaryDirectory() as scratch, Hosts(Path(scratch) / "hosts", 3) as hosts:
        folder = Path(scratch)
        job = write_job(folder, given.rounds)
        for calm in ("warming", "calm"):
            started = time.perf_counter()
            finish(start(job, folder / calm, hosts))
            undisturbed = time.perf_counter() - started
        for run, (victim, blow) in zip(range(given.runs), itertools.cycle(FAULTS)):
            hosts.wait_for_workers()
            moment, store, started = moments.uniform(0.1, 0.9), folder / f"store-{run}", time.perf_counter()
            disturbed(
                job, store, hosts, victim, blow, lambda seconds=moment * undisturbed: time.sleep(seconds)
            )
            slowdown = (time.perf_counter() - started) / undisturbed
            difference = (predictions(job, store) - predictions(job, folder / "calm")).abs().max()
            rows.append(
                {
                    "victim": victim,
                    "signal": blow.name,
                    "moment": moment,
                    "slowdown": slowdown,
                    "difference": difference,
                }
            )
            print(rows[-1], flush=True)
    record("faults", rows)
    assert all(row["difference"] < 1e-4 for row in rows)
