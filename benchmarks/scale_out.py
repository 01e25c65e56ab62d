"""What a tree costs on 1 to 8 workers that are 1 ms apart, and a projection from it. Needs Linux and root.

Each size runs with the default number of workers growing trees, and with all of them.
"""

import argparse
import math
import tempfile
import time
from pathlib import Path
from typing import Any
from unittest import mock

import tallwide
from hosts import Hosts
from measure import DEFAULT_FOLDER, record
from networks import delayed
from tables import write_table
from tallwide.learners.trees import collective, steps
from tallwide.learners.trees.growers import TreeWork
from tallwide.sizes import block_rows

_ROWS, _ROUNDS, _FEATURES, _DELAY_SECONDS = 1_000_000, 10, 65, 1e-3
_PROJECTED_ROWS, _PROJECTED_TREES, _PROJECTED_THREADS = 1_000_000_000, 400, 2
TREES = {
    "depth 6": {"max_depth": 6},
    "63 leaves": {"grow_policy": "lossguide", "max_leaves": 63, "max_depth": 20},
}


def timed(data: Path, hosts: Hosts, tree: str, tree_workers: int | None) -> dict[str, Any]:
    found = {"seconds_a_tree": 0.0}

    def run_collective(dataset: Any, *rest: Any) -> Any:
        started, result = time.perf_counter(), collective.run_collective(dataset, *rest)
        found["seconds_a_tree"] += (time.perf_counter() - started) / _ROUNDS
        found["growers"] = len(dataset.shards)
        return result

    with mock.patch.object(steps, "run_collective", run_collective):
        result = tallwide.train(
            data,
            "y",
            split_column="split",
            model={"rounds": _ROUNDS, "trend": False, "crosses": [], "params": TREES[tree]},
            train={"predictors": "all", "rows": "all"},
            importance={"columns": 0},
            cluster=hosts.settings | {"tree_workers": tree_workers},
        )
    return found | {"seconds": result.seconds, "rmse": result.metrics["rmse"]}


def projected(alone: dict[str, Any], workers: int) -> dict[str, Any]:
    """All that one worker did but the trees is taken to grow with the rows, and to be shared evenly."""
    passes = (alone["seconds"] - _ROUNDS * alone["seconds_a_tree"]) * _PROJECTED_ROWS / _ROWS
    work = TreeWork.of(block_rows(_FEATURES, 0), _FEATURES, TREES[alone["tree"]])
    size = work.best_size(workers, _PROJECTED_THREADS, workers)
    tree = work.seconds(workers, size, _PROJECTED_THREADS)
    seconds = passes / workers / _PROJECTED_THREADS + _PROJECTED_TREES * tree
    found = {"growers": math.ceil(workers / size), "seconds_a_tree": tree, "seconds": seconds}
    return {"kind": "projected", "tree": alone["tree"], "workers": workers} | found


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=DEFAULT_FOLDER, help="where generated tables are kept")
    data, rows = write_table("mixed", _ROWS, parser.parse_args().folder / f"mixed-{_ROWS}"), []
    for workers in (1, 2, 4, 8):
        with (
            delayed(workers + 1, _DELAY_SECONDS) as places,
            tempfile.TemporaryDirectory() as folder,
            Hosts(Path(folder), workers, places) as hosts,
        ):
            # The workers' imports are no part of it.
            tallwide.train(data, "y", filter="x1 > 3", model={"rounds": 1}, cluster=hosts.settings)
            for tree in TREES:
                for kind, most in {"default": None, "all": workers}.items():
                    if most is None or rows[-1]["growers"] < workers:
                        rows.append(
                            {"kind": kind, "tree": tree, "workers": workers} | timed(data, hosts, tree, most)
                        )
                        print(rows[-1], flush=True)
    record("scale_out", rows + [projected(it, workers) for it in rows[: len(TREES)] for workers in (10, 100)])
