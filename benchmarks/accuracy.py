"""Test loss at default settings on public tables, against the better of XGBoost and LightGBM."""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

import tallwide
from measure import record
from peers.in_memory import test_loss

_TINY_SPLITS = 5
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


def one_split(frame: pd.DataFrame, target: str, classify: bool) -> dict[str, float]:
    result = tallwide.train(frame, target, split_column="split")
    peers = {
        it.partition("-")[0]: test_loss(it, frame, target, classify) for it in ("xgboost-6", "lightgbm-31")
    }
    inside = result.domain["inside"]["rows"] / result.rows["test"]
    return {
        "tallwide": next(iter(result.metrics.values())),
        **peers,
        "in_domain": inside,
        "coverage": result.coverage or np.nan,
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds NAME.parquet for each public table")
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    rows = []
    for name, (target, classify, _, _) in PUBLIC_TABLES.items():
        first = public_table(given.folder, name, given.seed)
        # One split of a tiny table is mostly luck.
        seeds = range(given.seed, given.seed + (_TINY_SPLITS if len(first) < 200 else 1))
        runs = pd.DataFrame(
            [one_split(public_table(given.folder, name, seed), target, classify) for seed in seeds]
        ).mean()
        rows.append(
            {
                "table": name,
                "rows": len(first),
                **runs,
                "ratio": runs.tallwide / min(runs.xgboost, runs.lightgbm),
            }
        )
        print(rows[-1], flush=True)
    record("accuracy", rows)
    print(f"Geometric mean of the ratios: {np.exp(np.mean([np.log(row['ratio']) for row in rows])):.4f}")
