"""How far forecasts for 8 times the largest measured size miss, on public and generated tables."""

import argparse
from pathlib import Path

import numpy as np

import tallwide
from accuracy import PUBLIC_TABLES, public_table
from measure import DEFAULT_FOLDER, record
from tables import write_table

_PUBLIC = [
    "flights",
    "adult",
    "bank_marketing",
    "covertype_50k",
    "insurance_bemtpl97",
    "military",
    "hillstrom",
    "churn",
    "scheduling",
]
_GENERATED = ["mixed", "dense", "rare", "multiclass"]
_GENERATED_ROWS = 250_000


def check_forecast(name: str, data: object, target: str, seed: int, most_rows: int) -> dict[str, object]:
    def study(**settings: object) -> tallwide.Result:
        return tallwide.study.size(
            data,
            target,
            split_column="split",
            seed=seed,
            model="boosted",
            study={"predictors": "all", **settings},
        )

    (truth,) = study(rows=[most_rows]).points
    (forecast,) = study(max_rows=truth["rows"] // 8, forecast_rows=[truth["rows"]]).forecast
    return {
        "table": name,
        "rows": truth["rows"],
        "measured": truth["loss"],
        "forecast": forecast["loss"],
        "miss": abs(forecast["loss"] / truth["loss"] - 1),
        "range_width": (forecast["high"] - forecast["low"]) / truth["loss"],
        "in_range": forecast["low"] <= truth["loss"] <= forecast["high"],
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("public", type=Path, help="holds NAME.parquet for each public table")
    parser.add_argument("--folder", type=Path, default=DEFAULT_FOLDER, help="where generated tables are kept")
    parser.add_argument("--seed", type=int, default=1)
    given = parser.parse_args()
    tables = [
        (name, public_table(given.public, name, given.seed), PUBLIC_TABLES[name][0]) for name in _PUBLIC
    ]
    for kind in _GENERATED:
        folder = given.folder / f"{kind}-{_GENERATED_ROWS}-{given.seed}"
        tables.append((kind, write_table(kind, _GENERATED_ROWS, folder, given.seed), "y"))
    rows = [check_forecast(*table, given.seed, _GENERATED_ROWS) for table in tables]
    record("forecasts", rows)
    miss, width = (np.median([row[name] for row in rows]) for name in ("miss", "range_width"))
    print(
        f"Median miss {miss:.2%}, median width {width:.2%}, "
        f"{sum(row['in_range'] for row in rows)} of {len(rows)} in range"
    )
