import os

# Tests run side by side, where spinning threads would starve each other.
os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", GOMP_SPINCOUNT="1000")

import atexit
import json
import shutil
import subprocess
import sys
import tempfile
import uuid
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import fsspec
import numpy as np
import pandas as pd
import pytest
from hypothesis import settings

import tallwide
from tallwide.execution.local import LocalCluster
from tallwide.settings.schema import ClusterSettings

settings.register_profile("quick", max_examples=40, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")

# No cloud client may look for credentials, or reach anything but a server that a test started.
os.environ.update(
    AWS_ACCESS_KEY_ID="dummy",
    AWS_SECRET_ACCESS_KEY="dummy",
    AWS_DEFAULT_REGION="us-east-1",
    AWS_EC2_METADATA_DISABLED="true",
    AWS_ENDPOINT_URL="http://127.0.0.1:9",
)

os.environ.update(ORT_DISABLE_TELEMETRY="1", MLFLOW_DISABLE_TELEMETRY="true")

os.environ["XDG_CACHE_HOME"] = tempfile.mkdtemp(prefix="cache-")
atexit.register(shutil.rmtree, os.environ["XDG_CACHE_HOME"])


QUICK = {
    "model": {"rounds": 20, "learning_rate": 0.3, "max_depth": 4, "trend": False},
    "train": {"predictors": "all"},
    "importance": {"columns": 0},
}


@pytest.fixture(scope="session")
def shared_client():
    cluster = LocalCluster(ClusterSettings(workers=2, threads=1, dashboard=False))
    with cluster.connect() as client:
        client.wait_for_workers(2)
        yield client
    cluster.close()


@pytest.fixture(scope="module", autouse=True)
def blank_plots_in_saved_reports(request):
    """Drawing is most of a small job's time. `to_html`, commands and these two files still draw."""
    save = tallwide.Result.save

    def without_drawing(result, folder):
        with mock.patch("tallwide.report.html.as_svg", return_value=b""):
            save(result, folder)

    draws = request.path.stem in ("test_reports", "test_docs")
    with mock.patch.object(tallwide.Result, "save", save if draws else without_drawing):
        yield


@pytest.fixture
def cluster(shared_client):
    """Two real worker processes, which the public functions find as the caller's client.

    Their network counts as free, so that they grow trees together even on a small table.
    """
    free = {"_STEP_SECONDS": 0, "_BYTES_A_SECOND": float("inf")}
    with shared_client.as_current(), mock.patch.multiple("tallwide.learners.trees.growers", **free):
        yield shared_client


@pytest.fixture(scope="session")
def shared_files():
    folder = os.environ.get("TALLWIDE_SHARED")
    if not folder:
        pytest.skip("set TALLWIDE_SHARED to the folder that holds data/ and parquet-testing/")
    return Path(folder)


@pytest.fixture(scope="session")
def public(shared_files):
    return lambda name: pd.read_parquet(shared_files / "data" / f"{name}.parquet")


def make_frame(rows=2000, seed=0):
    """`y` follows a, b and colour, with noise of standard deviation 0.3."""
    draw = np.random.default_rng(seed)
    frame = pd.DataFrame({name: draw.standard_normal(rows) for name in ("a", "b", "idle")})
    frame["colour"] = draw.choice(["red", "green", "blue", "black"], rows)
    effect = frame.colour.map({"red": 1.0, "green": 0.0, "blue": -1.0, "black": 0.5})
    frame["y"] = frame.a + np.sin(2 * frame.b) + effect + 0.3 * draw.standard_normal(rows)
    return frame


def write_parts(frame, folder, parts):
    folder.mkdir(parents=True, exist_ok=True)
    for index, rows in enumerate(np.array_split(np.arange(len(frame)), parts)):
        frame.iloc[rows].to_parquet(folder / f"part.{index}.parquet", index=False)
    return folder


def command(*arguments, **options):
    line = [sys.executable, "-m", "tallwide", *map(str, arguments)]
    return subprocess.run(line, capture_output=True, text=True, timeout=300, **options)


def command_json(*arguments, **options):
    done = command(*arguments, "--json", **options)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def prepared_from(data, client, **settings):
    """The keyed, split rows that every fit starts from."""
    from tallwide.api.job import Job
    from tallwide.data.prepare import prepare

    job = Job.of(data, None, settings)
    with client.as_current():
        return job.run(lambda source, workers: prepare(source, job.settings, workers), lambda source: None)


@pytest.fixture(scope="session")
def s3_endpoint():
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    yield "http://{}:{}".format(*server.get_host_and_port())
    server.stop()


@pytest.fixture
def s3(s3_endpoint):
    """A new bucket's URL, and the options that reach it."""
    options = {"endpoint_url": s3_endpoint, "key": "dummy", "secret": "hunter2-secret"}
    bucket = uuid.uuid4().hex
    fsspec.filesystem("s3", **options).mkdir(bucket)
    return SimpleNamespace(url=f"s3://{bucket}", options=options)
