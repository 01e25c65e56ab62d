"""`study size` and `compare` against the grids that users run today, on a million rows."""

import argparse
import json
from pathlib import Path

from measure import DEFAULT_FOLDER, HERE, PLAIN, Run, loss_of, measure, record, tallwide
from peers.by_grid import CURVE_ROUNDS, GRID, SEARCH_ROUNDS, SIZES
from tables import write_table

_FLAGS = ("--target", "y", "--split-column", "split")


def curve(folder: Path) -> None:
    data = write_table("mixed", 1_000_000, folder / "mixed-1000000")
    trees = {
        "model_rounds": CURVE_ROUNDS,
        "model_max_depth": 6,
        "model_learning_rate": 0.1,
        **PLAIN,
    }
    grid = {"study_rows": SIZES, "study_repeats": 1, "study_predictors": "all"}
    ours = tallwide("study", "size", data, *_FLAGS, "--model", "boosted", **grid, **trees)
    _against("curve", data, ours, {"loss": ours.result["points"][-1]["loss"]}, "sklearn_curve", "dask_curve")


def search(folder: Path) -> None:
    data = write_table("dense", 1_000_000, folder / "dense-1000000-1", 1)
    grid = ", ".join(f"{name} = {json.dumps(values)}" for name, values in GRID.items())
    ours = tallwide(
        "compare", data, *_FLAGS, compare_candidates=f"[{{rounds = {SEARCH_ROUNDS}, {grid}}}]", **PLAIN
    )
    _against("search", data, ours, {"loss": loss_of(ours), "winner": ours.result["winner"]}, "grid_search")


def _against(name: str, data: Path, ours: Run, found: dict, *ways: str) -> None:
    rows = [{"tool": "tallwide", "seconds": ours.seconds, "ratio": 1, **found}]
    print(rows, flush=True)
    for way in ways:
        run = measure(HERE / "peers" / "by_grid.py", way, data)
        rows.append({"tool": way, "seconds": run.seconds, "ratio": run.seconds / ours.seconds, **run.result})
        record(name, rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=["curve", "search"])
    parser.add_argument("--folder", type=Path, default=DEFAULT_FOLDER, help="where generated tables are kept")
    given = parser.parse_args()
    {"curve": curve, "search": search}[given.job](given.folder)
