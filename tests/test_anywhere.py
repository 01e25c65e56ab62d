"""The same rows give the same model on any workers, from any files, in any order."""

import threading
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import tallwide
from conftest import make_frame, prepared_from, write_parts
from tallwide import InputError


def awkward_frame(rows, seed=0):
    frame = make_frame(rows, seed)
    draw = np.random.default_rng(seed)
    frame["shop"] = pd.Series(draw.integers(0, 900, rows)).astype(str)
    frame.loc[draw.random(rows) < 0.1, "a"] = np.nan
    return pd.concat([frame, frame[: rows // 10]], ignore_index=True)


@pytest.mark.parametrize(
    ("rows", "settings"),
    [
        (3000, {}),
        (
            90_000,
            {
                "train": {"block_rows": 30_000},
                "model": {"learning_rate": 0.4, "params": {"subsample": 0.5}},
                "augment": {"noise": 0.1},
            },
        ),
    ],
)
def test_same_predictions(tmp_path, rows, settings, shared_client):
    frame, new = awkward_frame(rows), awkward_frame(2000, seed=1)
    layouts = [(frame.sample(frac=1, random_state=0), 2, 1), (frame.sort_values("y"), 13, 3)]
    first, second = (
        tallwide.train(write_parts(rows, tmp_path / str(files), files), "y", workers=workers, **settings)
        for rows, files, workers in layouts
    )
    # Local workers hand their rows to one of them. These grow trees together.
    with shared_client.as_current():
        third = tallwide.train(frame, "y", cluster={"tree_workers": 2}, **settings)
    for other in (second, third):
        assert first.rows == other.rows
        pd.testing.assert_frame_equal(first.model.predict(new), other.model.predict(new), check_exact=True)


def test_blocks_use_every_row_and_cost_little(cluster):
    frame = make_frame(200_000)
    whole, blocked = (
        tallwide.train(
            frame,
            "y",
            model={"rounds": 80, "trend": False},
            train={"rows": "all", "predictors": "all", "block_rows": rows},
        )
        for rows in (200_000, 45_000)
    )
    assert (whole.learner["blocks"], blocked.learner["blocks"]) == (1, 4)
    assert blocked.rows_used == blocked.rows["train"]
    assert blocked.metrics["rmse"] < 1.01 * whole.metrics["rmse"]


def test_a_worker_with_only_test_rows_does_not_hang(cluster, tmp_path):
    side = np.repeat(["train", "test", "train", "test"], 70_000)
    folder = write_parts(make_frame(280_000).assign(side=side), tmp_path, 4)
    result = tallwide.train(
        folder, "y", split_column="side", model={"learning_rate": 0.5}, train={"predictors": "all"}
    )
    assert result.metrics["rmse"] < 0.34


def test_a_job_that_cannot_fit_names_the_setting(tmp_path):
    folder = write_parts(make_frame(20_000), tmp_path, 1)
    with pytest.raises(InputError, match=r"cluster\.memory_limit.*train\.block_rows"):
        tallwide.train(folder, "y", workers=1, memory_limit="350MB", augment={"noise": 0.1, "copies": 100})


def test_a_shared_value_reaches_a_worker_whatever_another_has_done_to_its_copy(cluster):
    workers = prepared_from(make_frame(100), cluster, target="y").dataset.workers
    shared = workers.share(SimpleNamespace(number=7))
    workers.wait([shared])
    (first,) = cluster.who_has(shared)[shared.key]
    # As a cached property would, but so that the copy can no longer be pickled.
    workers.result(workers.submit(lambda it: setattr(it, "lock", threading.Lock()), shared, on=first))
    (other,) = set(workers.addresses) - {first}
    assert workers.submit(lambda it: it.number, shared, on=other).result(timeout=20) == 7
