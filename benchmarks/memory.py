"""Memory against rows: 200 trees on every row, with 2 workers of 800 MB."""

import argparse
from pathlib import Path

from measure import DEFAULT_FOLDER, loss_of, record
from speed import train_200_trees
from tables import write_table

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=DEFAULT_FOLDER, help="where generated tables are kept")
    parser.add_argument("--rows", type=int, nargs="+", default=[2_000_000, 20_000_000, 100_000_000])
    parser.add_argument(
        "--spare", type=int, default=20_000_000, help="also fit this size with memory to spare"
    )
    given = parser.parse_args()
    results = []
    for rows in given.rows:
        data = write_table("mixed", rows, given.folder / f"mixed-{rows}")
        runs = {"800MB": train_200_trees(data, "--workers", 2, "--memory-limit", "800MB")}
        if rows == given.spare:
            runs["to spare"] = train_200_trees(data, "--workers", 2, train_block_rows=rows)
        for memory, run in runs.items():
            results.append(
                {
                    "rows": rows,
                    "memory": memory,
                    "blocks": run.result["learner"]["blocks"],
                    "seconds": run.seconds,
                    "rmse": loss_of(run),
                    "peak_mb": run.peak_mb,
                    "scratch_gb": run.result["scratch_bytes"] / 1e9,
                    "processes": run.processes,
                }
            )
            record("memory", results)
