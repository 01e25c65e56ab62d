"""Equal trees, whole commands: 200 trees of depth 8 at rate 0.1, on all rows and predictors."""

import argparse
from pathlib import Path

from measure import DEFAULT_FOLDER, HERE, Run, loss_of, measure, record, tallwide
from tables import write_table


def train_200_trees(data: Path, *flags: object, **settings: object) -> Run:
    trees = {"model_rounds": 200, "model_max_depth": 8, "model_learning_rate": 0.1}
    everything = {"train_rows": "all", "train_predictors": "all"}
    return tallwide(
        "train", data, "--target", "y", "--split-column", "split", *flags, **trees, **everything, **settings
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=DEFAULT_FOLDER, help="where generated tables are kept")
    parser.add_argument("--rows", type=int, default=2_000_000)
    given = parser.parse_args()
    rows = []
    for kind in ("mixed", "dense"):
        data = write_table(kind, given.rows, given.folder / f"{kind}-{given.rows}")
        peer = HERE / "peers" / "on_dask.py"
        runs = {
            "tallwide": train_200_trees(data, "--workers", 2),
            "xgboost.dask": measure(peer, "xgboost", data),
            "lightgbm.dask": measure(peer, "lightgbm", data),
        }
        for name, run in runs.items():
            ratio = run.seconds / runs["tallwide"].seconds
            rows.append(
                {
                    "table": kind,
                    "tool": name,
                    "seconds": run.seconds,
                    "ratio": ratio,
                    "rmse": loss_of(run),
                    "peak_mb": run.peak_mb,
                }
            )
    record("speed", rows)
