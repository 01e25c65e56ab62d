"""Clusters that grow and shrink, and that other people use too."""

import time
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pandas as pd
import pytest
from distributed import Client, LocalCluster
from distributed.core import Status

import tallwide
from conftest import QUICK, make_frame
from servers import until
from tallwide import TallwideError
from tallwide.learners.trees import collective, steps
from tallwide.learners.trees.growers import TreeWork
from tallwide.training import train

FRAME = make_frame(160_000)
JOB = QUICK | {"train.block_rows": 50_000, "model": QUICK["model"] | {"rounds": 9, "crosses": []}}
OPTIONS = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}


@pytest.fixture(scope="module")
def same_job():
    expected = tallwide.train(FRAME, "y", **JOB).model.predict(FRAME[:500])

    def check(client, **cluster):
        cluster = {"address": client.scheduler.address, "retries": 0, "tree_workers": 3} | cluster
        model = tallwide.train(FRAME, "y", cluster=cluster, **JOB).model
        pd.testing.assert_frame_equal(model.predict(FRAME[:500]), expected, check_exact=True)

    return check


@pytest.fixture(scope="module")
def client():
    with LocalCluster(n_workers=3, **OPTIONS) as cluster, Client(cluster, set_as_default=False) as client:
        yield client


def before(module, name, action):
    """Does something the first time that a job gets there."""
    real, waiting = getattr(module, name), [action]

    def wrapped(*args, **kwargs):
        while waiting:
            waiting.pop()()
        return real(*args, **kwargs)

    return mock.patch.object(module, name, wrapped)


def first_of(client):
    return min(client.nthreads())


def test_an_adaptive_cluster_grows_from_nothing_keeps_our_workers_and_then_shrinks(same_job):
    with LocalCluster(n_workers=0, **OPTIONS) as cluster, Client(cluster, set_as_default=False) as client:
        cluster.adapt(minimum=0, maximum=2, interval="100ms", wait_count=3)
        with before(train, "calibrated", lambda: time.sleep(1.5)):
            same_job(client, workers=2)
        until(lambda: not client.nthreads(), 30)


@pytest.mark.parametrize("growers", [1, 2])
def test_fewer_workers_grow_the_same_trees(same_job, client, growers):
    seen = set()

    def counted(dataset, *rest):
        seen.add(len(dataset.shards))
        return collective.run_collective(dataset, *rest)

    with mock.patch.object(steps, "run_collective", counted):
        same_job(client, tree_workers=growers)
    assert max(seen) == growers


def test_no_number_of_workers_is_expected_to_be_slower_than_a_smaller_one():
    for parameters in ({"max_depth": 6}, {"grow_policy": "lossguide", "max_leaves": 255}):
        work = TreeWork.of(2_500_000, 60, parameters)
        seconds = [work.seconds(it, work.best_size(it, 2, it), 2) for it in (1, 2, 4, 10, 100)]
        assert max(seconds) < 1.1 * seconds[0] and work.seconds(100, 1, 2) > 3 * seconds[-1]


def test_someone_elses_long_task_is_waited_for_or_left_alone(same_job, client, tmp_path):
    tasks = []
    # Longer than XGBoost would wait for a worker.
    with before(
        steps,
        "run_collective",
        lambda: tasks.append(client.submit(time.sleep, 7.5, workers=first_of(client))),
    ):
        same_job(client, hang_seconds=2)
    done = tmp_path / "done"
    tasks.append(
        client.submit(
            lambda: any(time.sleep(0.1) or done.exists() for _ in range(600)), workers=first_of(client)
        )
    )
    same_job(client, hang_seconds=2)
    assert not tasks[-1].done()
    done.touch()
    client.gather(tasks)


def test_a_paused_worker_is_left_out_or_given_up(same_job, client):
    def set_status(status, workers):
        def change(dask_worker):
            dask_worker.memory_manager.memory_pause_fraction = False
            dask_worker.status = status

        client.run(change, workers=workers)

    try:
        with before(steps, "run_collective", lambda: set_status(Status.paused, [first_of(client)])):
            same_job(client, hang_seconds=2, retries=1)
        same_job(client)
        set_status(Status.paused, None)
        with pytest.raises(TallwideError, match="3 more are paused"):
            same_job(client, wait_seconds=1)
    finally:
        set_status(Status.running, None)


def test_two_jobs_at_once_and_workers_that_come_and_go(same_job, client):
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda _: same_job(client), range(2)))

    def replace_one():
        client.retire_workers([first_of(client)], close_workers=True)
        client.cluster.scale(4)

    with before(train, "calibrated", replace_one):
        same_job(client, retries=1)
    until(lambda: not any(client.processing().values()), 30)
