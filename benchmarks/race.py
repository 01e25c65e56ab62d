"""Time to accuracy: the default `train` against four early-stopped peers, as whole commands.

A peer is stopped once it has outlasted the fastest so far, since it can no longer be the fastest.
"""

import argparse
import math
from pathlib import Path

import numpy as np
import pandas as pd

from accuracy import public_table
from measure import DEFAULT_FOLDER, HERE, loss_of, measure, record, tallwide
from tables import write_table

PEERS = ["lightgbm", "xgboost", "lightgbm.dask", "xgboost.dask"]
TABLES = {
    "flights": None,
    "mixed": 2_000_000,
    "dense": 1_000_000,
    "rules": 1_000_000,
    "wide": 200_000,
    "rare": 10_000_000,
    "multiclass": 1_000_000,
}


def race(name: str, data: Path, target: str, peers: list[str]) -> dict[str, object]:
    ours = tallwide("train", data, "--target", target, "--split-column", "split")
    flags = [data, "--target", target, *(["--classify"] if name in ("rare", "multiclass") else [])]
    runs, limit = {}, math.inf
    for peer in peers:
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
        "peers": len(peers),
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
    parser.add_argument("--seed", type=int, default=2, help="the defaults were tuned on seed 0")
    parser.add_argument(
        "--tables", nargs="+", choices=TABLES, default=list(TABLES), help="others keep their rows"
    )
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=PEERS)
    given, saved = parser.parse_args(), HERE / "results" / "race.csv"
    given.folder.mkdir(exist_ok=True)
    rows = (
        [it for it in pd.read_csv(saved).to_dict("records") if it["table"] not in given.tables]
        if saved.exists()
        else []
    )
    for kind in given.tables:
        if size := TABLES[kind]:
            data, target = (
                write_table(kind, size, given.folder / f"{kind}-{size}-{given.seed}", given.seed),
                "y",
            )
        else:
            data, target = given.folder / "flights.parquet", "arr_delay"
            public_table(given.public, kind, given.seed).to_parquet(data)
        rows.append(race(kind, data, target, given.peers))
        record("race", rows)
    print(f"Geometric mean: {np.exp(np.mean([np.log(row['speed_ratio']) for row in rows])):.2f}x")
