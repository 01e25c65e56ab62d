"""`train` on the same rows from Parquet, CSV and Delta, and each reader's own time for one pass."""

import argparse
import shutil
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq
from deltalake import write_deltalake

from measure import DEFAULT_FOLDER, loss_of, measure, record, tallwide
from tables import write_table

_COLUMNS = ["y", *(f"x{it}" for it in range(17)), "c1", "c2", "c3", "split"]
_BATCHES = {
    "csv": "import duckdb; batches = duckdb.read_csv(path).to_arrow_reader(50_000)",
    "delta": "import deltalake; batches = deltalake.DeltaTable(path).to_pyarrow_dataset().to_batches()",
}


def as_printed(table: pa.Table) -> pa.Table:
    """Each float becomes the double that its text stands for, so that all three formats hold equal values."""
    columns = [it.cast(pa.string()).cast(pa.float64()) if it.type == pa.float32() else it for it in table]
    return pa.table(columns, table.column_names)


def one_pass(kind: str, path: Path) -> float:
    program = (
        f"import sys; path = sys.argv[1]; {_BATCHES[kind]}; sum(map(len, batches)); print('{{}}', flush=True)"
    )
    return measure("-c", program, path).seconds


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--folder", type=Path, default=DEFAULT_FOLDER)
    given, rows = parser.parse_args(), []
    parquet = given.folder / f"inputs-{given.rows}"
    paths = {"parquet": parquet, "delta": Path(f"{parquet}-delta"), "csv": parquet.with_suffix(".csv")}
    if not paths["csv"].exists():
        shutil.rmtree(paths["delta"], ignore_errors=True)
        for part in write_table("mixed", given.rows, parquet, 2).glob("*.parquet"):
            pq.write_table(
                as_printed(pq.read_table(part, columns=_COLUMNS)), part, use_dictionary=_COLUMNS[-4:]
            )
        write_deltalake(
            paths["delta"], pyarrow.dataset.dataset(parquet).scanner(use_threads=False).to_reader()
        )
        duckdb.read_parquet(f"{parquet}/*.parquet").write_csv(str(paths["csv"]))
    for kind, path in paths.items():
        run = tallwide("train", path, "--target", "y", "--split-column", "split")
        reader = one_pass(kind, path) if kind in _BATCHES else 0
        allowed = 1.5 * (rows[0]["seconds"] if rows else run.seconds) + reader
        times = {"seconds": run.seconds, "one_pass": reader, "allowed": allowed}
        rows.append({"format": kind, **times, "loss": loss_of(run), "peak_mb": run.peak_mb})
        record("inputs", rows)
