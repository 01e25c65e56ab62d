"""Time to accuracy: the default `train` against four early-stopped peers, as whole commands.

The speed is the time at which any peer first matches our test loss, or else the best peer's whole run, over
our time. The best peer is the one with the lowest test loss.
"""

import argparse
import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from measure import DEFAULT_FOLDER, HERE, Run, loss_of, measure, record, tallwide
from real_tables import REAL_TABLES, write_real_table
from tables import write_table

PEERS = ["lightgbm-31", "lightgbm-255", "xgboost-8", "catboost"]
GENERATED = {
    "mixed": 2_000_000,
    "dense": 1_000_000,
    "rules": 1_000_000,
    "wide": 200_000,
    "rare": 3_000_000,
    "multiclass": 1_000_000,
}
_LIMIT_SECONDS, _POINTS = 60, 25


def table_of(name: str, shared: Path, folder: Path, seed: int) -> tuple[Path, str, bool]:
    """Its path, its target, and whether that holds classes."""
    folder.mkdir(exist_ok=True)
    if size := GENERATED.get(name):
        return (
            write_table(name, size, folder / f"{name}-{size}-{seed}", seed),
            "y",
            name in ("rare", "multiclass"),
        )
    return write_real_table(shared, name, folder, seed), REAL_TABLES[name].target, REAL_TABLES[name].classify


def flags_for(data: Path, target: str, classify: bool) -> list[object]:
    task = "classification" if classify else "regression"
    return [data, "--target", target, "--task", task, "--split-column", "split"]


def peer_run(peer: str, data: Path, target: str, classify: bool, reuse: bool) -> dict[str, Any]:
    saved = data.with_name(f"{data.stem}-{peer}.json")
    if not (reuse and saved.exists()):
        flags = [
            "--target",
            target,
            "--limit",
            _LIMIT_SECONDS,
            "--points",
            _POINTS,
            *["--classify"] * classify,
        ]
        run = measure(HERE / "peers" / "in_memory.py", peer, data, *flags)
        saved.write_text(json.dumps({"curve": run.result["curve"], "peak_mb": run.peak_mb}))
    return json.loads(saved.read_text())


def matched_at(curve: list[dict[str, float]], loss: float) -> float:
    """When a peer first reaches this loss, between two of its points; infinity if it never does."""
    for before, point in zip(curve[:1] + curve, curve, strict=False):
        if point["loss"] <= loss:
            ends = [point["loss"], before["loss"]], [point["seconds"], before["seconds"]]
            return float(np.interp(loss, *ends))
    return np.inf


def compared(ours: Run, peers: dict[str, dict[str, Any]]) -> dict[str, object]:
    best = min(peers, key=lambda peer: peers[peer]["curve"][-1]["loss"])
    matched = {peer: matched_at(it["curve"], loss_of(ours)) for peer, it in peers.items()}
    first, end = min(matched, key=matched.__getitem__), peers[best]["curve"][-1]
    return {
        "rows": sum(ours.result["rows"].values()),
        "seconds": ours.seconds,
        "loss": loss_of(ours),
        "best_peer": best,
        "peer_seconds": end["seconds"],
        "peer_loss": end["loss"],
        "loss_ratio": loss_of(ours) / end["loss"],
        "matched_by": first if matched[first] < np.inf else "",
        "matched_at": matched[first] if matched[first] < np.inf else np.nan,
        "speed": (matched[first] if matched[first] < np.inf else end["seconds"]) / ours.seconds,
        "peak_mb": ours.peak_mb,
        "peer_peak_mb": peers[best]["peak_mb"],
    }


def geometric_mean(values: Any) -> float:
    return float(np.exp(np.log(values).mean()))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", type=Path, help="holds the public tables, in data/ and large/")
    parser.add_argument(
        "--folder", type=Path, default=DEFAULT_FOLDER, help="where tables and curves are kept"
    )
    parser.add_argument("--seed", type=int, default=2, help="for the splits, and the generated tables")
    parser.add_argument(
        "--tables", nargs="+", default=[*REAL_TABLES, *GENERATED], choices=REAL_TABLES | GENERATED
    )
    parser.add_argument("--reuse-peers", action="store_true", help="take the curves of an earlier run")
    given, saved = parser.parse_args(), HERE / "results" / "race.csv"
    # Tables that are not raced keep their rows.
    earlier = pd.read_csv(saved).to_dict("records") if saved.exists() else []
    rows = [it for it in earlier if it["table"] not in given.tables]
    for name in given.tables:
        table = table_of(name, given.shared, given.folder, given.seed)
        peers = {peer: peer_run(peer, *table, given.reuse_peers) for peer in PEERS}
        kind = "generated" if name in GENERATED else "held out" if REAL_TABLES[name].held_out else "real"
        rows.append({"table": name, "kind": kind, **compared(tallwide("train", *flags_for(*table)), peers)})
        record("race", rows)
    for is_generated, group in pd.DataFrame(rows).groupby(lambda at: rows[at]["kind"] == "generated"):
        slow = group[group.peer_seconds >= 10]
        print(
            f"{'Generated' if is_generated else 'Real'} tables: "
            f"loss {geometric_mean(group.loss_ratio):.3f} of the best peer's; "
            f"{geometric_mean(slow.speed):.2f}x on the {len(slow)} where it takes 10 s or more."
        )
