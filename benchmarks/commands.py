"""Every command on a table and on ten times the rows, columns or files; and one row through a model."""

import argparse
import subprocess
import sys
import tempfile
import timeit
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq

from measure import DEFAULT_FOLDER, PLAIN, Run, measure, record, tallwide
from tables import write_table
from tallwide import load

_TREES = {"model_rounds": 30, **PLAIN}


def main(folder: Path, scratch: Path) -> None:
    rows = []

    def add(job: str, size: str, run: Run) -> None:
        rows.append(
            {
                "job": job,
                "input": size,
                "seconds": run.seconds,
                "peak_mb": run.peak_mb,
                "client_mb": run.client_mb,
                "scheduler_mb": run.scheduler_mb,
            }
        )
        print(rows[-1], flush=True)

    def timed(job: str, size: str, call: object, times: int) -> None:
        rows.append(
            {"job": job, "input": size, "seconds": np.median(timeit.repeat(call, number=1, repeat=times))}
        )

    timed(
        "--help",
        "",
        lambda: subprocess.run([sys.executable, "-m", "tallwide", "--help"], capture_output=True),
        5,
    )
    tables = {
        count: write_table("mixed", count, folder / f"mixed-{count}") for count in (2_000, 100_000, 1_000_000)
    }
    frame = pd.read_parquet(tables[100_000])
    for count, data in tables.items():
        table, size, model = (
            (data, "--target", "y", "--split-column", "split"),
            f"{count:,} rows",
            str(scratch / str(count)),
        )
        add("train", size, tallwide("train", *table, out=model))
        loaded = load(model)
        timed(
            "predict one row",
            f"model of {size}",
            lambda loaded=loaded, row=frame[:1]: loaded.predict(row),
            200,
        )
        if count > 2_000:
            add("predict", size, tallwide("predict", model, data))
            add("evaluate", size, tallwide("evaluate", model, data))
            add(
                "study variance",
                size,
                tallwide("study", "variance", data, "--target=y", "--factor=c3", "--factor=c2"),
            )
            add(
                "study noise, 30 trees", size, tallwide("study", "noise", *table, "--model=boosted", **_TREES)
            )
            add("study bins, 30 trees", size, tallwide("study", "bins", *table, **_TREES))
            add("study local, 30 trees", size, tallwide("study", "local", *table, "--segment=c0", **_TREES))
    wide = pd.read_parquet(next(write_table("wide", 200_000, folder / "wide-200000-1", 1).glob("*.parquet")))
    for count in (100, 1_000):
        wide.iloc[:, -count - 2 : -1].to_parquet(data := scratch / f"{count}.parquet")
        add("train, 30 trees", f"{count:,} columns", tallwide("train", data, "--target=y", **_TREES))
    whole = pq.read_table(tables[100_000])
    for count in (1_000, 10_000):
        (data := scratch / f"{count} files").mkdir()
        for index in range(count):
            pq.write_table(whole.slice(10 * index, 10), data / f"{index}.parquet")
        add("inspect", f"{count:,} files", measure("-m", "tallwide", "inspect", data, "--json"))
        add("train, 30 trees", f"{count:,} files", tallwide("train", data, "--target=y", **_TREES))
    record("commands", rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=DEFAULT_FOLDER, help="where generated tables are kept")
    with tempfile.TemporaryDirectory() as temporary:
        main(parser.parse_args().folder, Path(temporary))
