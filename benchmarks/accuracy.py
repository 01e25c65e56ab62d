"""Test loss at default settings on public tables, against the better of XGBoost and LightGBM."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from measure import loss_of, record, tallwide
from peers.in_memory import test_loss

# The target, whether it holds classes, the columns to leave out, and the authors' split column.
PUBLIC_TABLES = {
    "solubility": ("solubility", False, [], "split"),
    "solubility_trans": ("solubility", False, [], "split"),
    "segmentation": ("Class", True, ["Cell"], "Case"),
    "oil": ("oilType", True, [], None),
    "scheduling": ("Class", True, [], None),
    "churn": ("churn", True, [], None),
    "flights": ("arr_delay", False, ["arr_time", "air_time", "dep_time", "dep_delay"], None),
    "adult": ("income", True, ["fnlwgt"], "split"),
    "bank_marketing": ("y", True, ["duration"], None),
    "covertype_50k": ("Target", True, [], None),
    "insurance_bemtpl97": ("claim", True, ["id", "nclaims", "amount", "average"], None),
    "military": ("grade", True, ["rank"], None),
    "hillstrom": ("visit", True, ["conversion", "spend"], None),
    "pastes": ("strength", False, [], None),
    "dyestuff": ("Yield", False, [], None),
}


def public_table(folder: Path, name: str, seed: int) -> pd.DataFrame:
    """With the authors' split in the column `split`, or else a random fifth as test rows."""
    _, _, dropped, split = PUBLIC_TABLES[name]
    frame = pd.read_parquet(folder / f"{name}.parquet").drop(columns=dropped)
    drawn = np.where(
        np.random.default_rng([seed, 1]).permutation(len(frame)) < len(frame) / 5, "test", "train"
    )
    frame["split"] = frame.pop(split) if split else drawn
    return frame


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds NAME.parquet for each public table")
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    rows = []
    for name, (target, classify, _, _) in PUBLIC_TABLES.items():
        frame = public_table(given.folder, name, given.seed)
        peers = {library: test_loss(library, frame, target, classify) for library in ("xgboost", "lightgbm")}
        with tempfile.NamedTemporaryFile(suffix=".parquet") as file:
            frame.to_parquet(file.name)
            run = tallwide("train", file.name, "--target", target, "--split-column", "split")
        ratio = loss_of(run) / min(peers.values())
        rows.append(
            {
                "table": name,
                "rows": len(frame),
                "tallwide": loss_of(run),
                **peers,
                "ratio": ratio,
                "seconds": run.seconds,
            }
        )
    record("accuracy", rows)
    print(f"Geometric mean of the ratios: {np.exp(np.mean([np.log(row['ratio']) for row in rows])):.4f}")
