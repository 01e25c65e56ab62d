"""Time to accuracy: the default `train` against four early-stopped peers, as whole commands.

A peer is stopped once it has outlasted the fastest so far, since it can no longer be the fastest.
"""

import argparse
import math
from pathlib import Path

import numpy as np

from accuracy import public_table
from measure import DEFAULT_FOLDER, HERE, loss_of, measure, record, tallwide
from tables import write_table

TABLES = {
    "mixed": 2_000_000,
    "dense": 1_000_000,
    "rules": 1_000_000,
    "wide": 200_000,
    "rare": 10_000_000,
    "multiclass": 1_000_000,
}


def race(name: str, data: Path, target: str) -> dict[str, object]:
    ours = tallwide("train", data, "--target", target, "--split-column", "split")
    flags = [data, "--target", target, *(["--classify"] if name in ("rare", "multiclass") else [])]
    runs, limit = {}, math.inf
    for peer in ("lightgbm", "xgboost", "lightgbm.dask", "xgboost.dask"):
        script = HERE / "peers" / ("on_dask.py" if "dask" in peer else "in_memory.py")
        rounds = ["--rounds", *runs["lightgbm"].result["rounds"]] if peer == "lightgbm.dask" else []
        runs[peer] = measure(script, peer.removesuffix(".dask"), *flags, *rounds, limit=limit)
        limit = min(limit, runs[peer].seconds)
    finished = {peer: run for peer, run in runs.items() if run.result}
    fastest = min(finished, key=lambda peer: finished[peer].seconds)
    return {
        "table": name,
        "rows": sum(ours.result["rows"].values()),
        "seconds": ours.seconds,
        "fastest_peer": fastest,
        "peer_seconds": finished[fastest].seconds,
        "speed_ratio": finished[fastest].seconds / ours.seconds,
        "loss": loss_of(ours),
        "peer_loss": loss_of(finished[fastest]),
        "loss_ratio": loss_of(ours) / loss_of(finished[fastest]),
        "best_peer_loss": min(map(loss_of, finished.values())),
        "peak_mb": ours.peak_mb,
        "peer_peak_mb": finished[fastest].peak_mb,
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("public", type=Path, help="holds flights.parquet")
    parser.add_argument("--folder", type=Path, default=DEFAULT_FOLDER, help="where generated tables are kept")
    parser.add_argument("--seed", type=int, default=1, help="the defaults were tuned on seed 0")
    given = parser.parse_args()
    given.folder.mkdir(exist_ok=True)
    public_table(given.public, "flights", given.seed).to_parquet(flights := given.folder / "flights.parquet")
    rows = [race("flights", flights, "arr_delay")]
    for kind, size in TABLES.items():
        rows.append(
            race(kind, write_table(kind, size, given.folder / f"{kind}-{size}-{given.seed}", given.seed), "y")
        )
        record("race", rows)
    print(f"Geometric mean: {np.exp(np.mean([np.log(row['speed_ratio']) for row in rows])):.2f}x")
