"""The book's examples for `compare`, the domain and binning, beside its published figures."""

import argparse
from pathlib import Path

import pandas as pd

import tallwide
from accuracy import public_table
from measure import record

# Ten-fold RMSE on the transformed solubility predictors, from Kuhn and Johnson's chapter outputs.
_SOLUBILITY = {
    "svm": 0.597,
    "boosted": 0.601,
    "forest": 0.649,
    "elastic_net": 0.673,
    "neural": 0.674,
    "pls": 0.682,
    "additive": 0.683,
    "linear": 0.690,
    "tree": 0.966,
    "knn": 1.04,
}
SCHEDULING_COSTS = {"L": {"VF": 10, "F": 5}, "M": {"VF": 5, "F": 5}}


def main(folder: Path) -> None:
    rows = []

    def add(example: str, ours: float, published: float | None = None) -> None:
        rows.append({"example": example, "tallwide": ours, "published": published})
        print(rows[-1], flush=True)

    def table(name: str) -> pd.DataFrame:
        return public_table(folder, name, 0)

    for name in ("solubility", "solubility_trans"):
        result = tallwide.compare(table(name), "solubility", split_column="split")
        add(f"{name}: test RMSE of {result.winner}", result.metrics["rmse"])
        add(f"{name}: seconds", result.seconds)
    for candidate in result.candidates:
        add(
            f"solubility_trans: resampled RMSE of {candidate['name']}",
            candidate["loss"],
            _SOLUBILITY.get(candidate["name"]),
        )
    knn = {"kind": "knn", "steps": ["yeo_johnson", "pca"]}
    result = tallwide.compare(table("segmentation"), "Class", split_column="split", candidates=[knn])
    add("segmentation: resampled accuracy", result.candidates[0]["metrics"]["accuracy"], 0.82)
    add("segmentation: test accuracy", result.metrics["accuracy"], 0.807)
    result = tallwide.compare(folder / "scheduling.parquet", "Class", loss={"costs": SCHEDULING_COSTS})
    add(f"scheduling: resampled cost of {result.winner}", result.candidates[0]["loss"])
    add("scheduling: test cost", result.metrics["cost"], 0.316)
    add("scheduling: seconds", result.seconds)
    for approach in tallwide.study.bins(table("solubility"), "solubility", split_column="split").approaches:
        add(f"solubility bins: kappa of {approach['approach']}", approach["kappa"])
    record("chapter_20", rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds NAME.parquet for each public table")
    main(parser.parse_args().folder)
