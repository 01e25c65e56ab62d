"""Replays real months through `retrain`, appended and as snapshots, with faults planted on the way."""

import argparse
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import tallwide
from measure import record
from tallwide.execution.local import LocalCluster
from tallwide.settings.schema import ClusterSettings


@dataclass(frozen=True)
class Table:
    target: str
    time: str
    drop: list[str]
    share: float
    """Of the rows, taken at random so that months keep their relative sizes."""
    number: str
    """The column that goes wrong."""
    swapped: str
    category: str
    decimals: int
    """Those that `number` is stored with."""
    every: int
    """Faults are planted on one night in this many."""


TABLES = {
    "nyc_green_taxi": Table(
        "duration_min",
        "lpep_pickup_datetime",
        ["lpep_dropoff_datetime", "fare_amount", "tip_amount", "total_amount"],
        0.12,
        "trip_distance",
        "passenger_count",
        "DOLocationID",
        2,
        3,
    ),
    "beijing_air": Table("PM25", "time", ["PM10"], 0.3, "CO", "NO2", "station", -2, 7),
}
FIRST_MONTHS = 3


def faults(table: Table) -> dict[str, tuple[Callable[[pd.DataFrame], pd.DataFrame], str]]:
    """Each one's change to a month, and a word that the reason must hold."""
    number, draw = table.number, np.random.default_rng(0)
    return {
        "unit, x100": (lambda it: it.assign(**{number: it[number] * 100}), number),
        "unit, x1.609": (lambda it: it.assign(**{number: it[number] * 1.609}), number),
        "unit, x1.609, rounded again": (
            lambda it: it.assign(**{number: (it[number] * 1.609).round(table.decimals)}),
            number,
        ),
        "shuffle": (lambda it: it.assign(**{table.target: draw.permutation(it[table.target])}), table.target),
        "nulls": (lambda it: it.assign(**{number: it[number].mask(draw.random(len(it)) < 0.6)}), number),
        "swap": (lambda it: it.assign(**{number: it[table.swapped], table.swapped: it[number]}), number),
        "recode": (lambda it: it.assign(**{table.category: "z" + it[table.category]}), table.category),
        "partial, thinned": (lambda it: it.sample(frac=0.3, random_state=0), "partial"),
        "partial, cut short": (lambda it: it.sort_values(table.time)[: len(it) // 10], "partial"),
    }


def replay(rows: pd.DataFrame, table: Table, snapshots: bool, folder: Path) -> Iterator[dict[str, Any]]:
    months = [(str(name), it) for name, it in rows.groupby(rows[table.time].dt.to_period("M"))]
    (lake := folder / "lake").mkdir()

    def land(index: int, month: pd.DataFrame) -> None:
        if snapshots:
            pd.concat([*(it for _, it in months[:index]), month]).to_parquet(
                lake / "all.parquet", index=False
            )
        else:
            month.to_parquet(lake / f"{months[index][0]}.parquet", index=False)

    def night(index: int, fault: str, word: str, store: Path) -> dict[str, Any]:
        started = time.perf_counter()
        result = tallwide.retrain(
            data={"path": lake, "target": table.target}, time_column=table.time, store={"path": store}
        )
        entry = {"month": months[index][0], "fault": fault, "action": result.action}
        entry |= {
            "broken": bool(result.faults),
            "named": bool(result.faults) and word in result.faults[0]["text"],
        }
        print(*entry.values(), f"{time.perf_counter() - started:.0f} s", result.reason[:150], flush=True)
        return entry

    for index, (_, month) in enumerate(months):
        if index > FIRST_MONTHS + 1 and index % table.every == 0:
            for fault, (change, word) in faults(table).items():
                land(index, change(month))
                copy = shutil.copytree(folder / "store", folder / "copy")
                yield night(index, fault, word, copy)
                shutil.rmtree(copy)
        land(index, month)
        if index >= FIRST_MONTHS - 1:
            yield night(index, "none", "", folder / "store")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("large", type=Path, help="the folder of large public tables")
    parser.add_argument("--seed", type=int, default=0, help="chooses the rows")
    arguments, entries, cluster = parser.parse_args(), [], LocalCluster(ClusterSettings(dashboard=False))
    with cluster.connect() as client, client.as_current():
        client.wait_for_workers(cluster.workers)
        for name, table in TABLES.items():
            rows = pd.read_parquet(arguments.large / f"{name}.parquet").drop(columns=table.drop)
            rows = rows.sample(frac=table.share, random_state=arguments.seed)
            for layout in ("appended", "snapshots"):
                with tempfile.TemporaryDirectory() as folder:
                    nights = replay(rows, table, layout == "snapshots", Path(folder))
                    entries += [{"table": name, "layout": layout, **it} for it in nights]
    cluster.close()
    counts = pd.DataFrame(entries).assign(nights=1, promoted=lambda it: it.action == "promoted")
    totals = counts.groupby(["table", "layout", "fault"], sort=False)[
        ["nights", "broken", "named", "promoted"]
    ]
    record("nights", totals.sum().reset_index().to_dict("records"))
