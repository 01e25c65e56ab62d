"""`study size` and `compare` against the grids that users run today, on a million rows."""

import argparse
import json
from pathlib import Path

from measure import DEFAULT_FOLDER, HERE, loss_of, measure, record, tallwide
from peers.by_grid import CURVE_ROUNDS, GRID, SEARCH_ROUNDS, SIZES
from tables import write_table

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=DEFAULT_FOLDER, help="where generated tables are kept")
    folder, peer, rows = parser.parse_args().folder, HERE / "peers" / "by_grid.py", []
    data = write_table("mixed", 1_000_000, folder / "mixed-1000000")
    table = (data, "--target", "y", "--split-column", "split")

    trees = {
        "model_rounds": CURVE_ROUNDS,
        "model_max_depth": 6,
        "model_learning_rate": 0.1,
        "train_predictors": "all",
    }
    ours = tallwide(
        "study",
        "size",
        *table,
        "--model",
        "boosted",
        study_rows=SIZES,
        study_repeats=1,
        study_predictors="all",
        **trees,
    )
    rows.append(
        {
            "job": "curve",
            "tool": "tallwide",
            "seconds": ours.seconds,
            "ratio": 1,
            "loss": ours.result["points"][-1]["loss"],
        }
    )
    for way in ("dask_curve", "sklearn_curve"):
        run = measure(peer, way, data)
        rows.append(
            {
                "job": "curve",
                "tool": way,
                "seconds": run.seconds,
                "ratio": run.seconds / ours.seconds,
                **run.result,
            }
        )

    data = write_table("dense", 1_000_000, folder / "dense-1000000-1", 1)
    table = (data, *table[1:])
    grid = ", ".join(f"{name} = {json.dumps(values)}" for name, values in GRID.items())
    ours = tallwide("compare", *table, compare_candidates=f"[{{rounds = {SEARCH_ROUNDS}, {grid}}}]")
    rows.append(
        {
            "job": "search",
            "tool": "tallwide",
            "seconds": ours.seconds,
            "ratio": 1,
            "loss": loss_of(ours),
            "winner": ours.result["winner"],
        }
    )
    print(rows, flush=True)
    run = measure(peer, "grid_search", data)
    rows.append(
        {
            "job": "search",
            "tool": "grid_search",
            "seconds": run.seconds,
            "ratio": run.seconds / ours.seconds,
            **run.result,
        }
    )
    record("grids", rows)
