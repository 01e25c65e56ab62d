"""Equal trees, whole commands: 200 trees of depth 8 at rate 0.1, on all rows and predictors."""

import argparse
import tempfile
from pathlib import Path

from measure import DEFAULT_FOLDER, HERE, Run, loss_of, measure, record, tallwide
from tables import write_table


def train_200_trees(data: Path, *flags: object, **settings: object) -> Run:
    trees = {
        "model_rounds": 200,
        "model_max_depth": 8,
        "model_learning_rate": 0.1,
        "model_trend": False,
        "model_crosses": [],
    }
    everything = {"train_rows": "all", "train_predictors": "all"}
    return tallwide(
        "train", data, "--target", "y", "--split-column", "split", *flags, **trees, **everything, **settings
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=DEFAULT_FOLDER, help="where generated tables are kept")
    parser.add_argument("--rows", type=int, default=2_000_000)
    given = parser.parse_args()
    data, peers, rows = (
        write_table("mixed", given.rows, given.folder / f"mixed-{given.rows}"),
        HERE / "peers",
        [],
    )
    with tempfile.TemporaryDirectory() as scratch:
        ours, theirs, trees = f"{scratch}/ours", f"{scratch}/theirs.ubj", ("--rounds", 200, "--depth", 8)
        runs = {
            ("train", "tallwide"): train_200_trees(data, "--workers", 2, out=ours),
            ("train", "xgboost.dask"): measure(
                peers / "on_dask.py", "xgboost", data, *trees, "--save", theirs
            ),
            ("train", "lightgbm.dask"): measure(peers / "on_dask.py", "lightgbm", data, *trees),
            ("predict", "tallwide"): tallwide("predict", ours, data),
            ("predict", "xgboost.dask"): measure(
                peers / "predict_on_dask.py", theirs, data, f"{scratch}/out"
            ),
        }
    for (job, tool), run in runs.items():
        ratio, loss = run.seconds / runs[job, "tallwide"].seconds, loss_of(run) if job == "train" else None
        rows.append(
            {
                "job": job,
                "tool": tool,
                "seconds": run.seconds,
                "ratio": ratio,
                "rmse": loss,
                "peak_mb": run.peak_mb,
            }
        )
    record("speed", rows)
