"""`monitor` on real rows with no target: clean batches, and the same with one fault planted."""

import argparse
from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd

import tallwide
from measure import record
from real_tables import REAL_TABLES

CLOCKS = {"beijing_air": "time", "weather_aus": "Date", "nyc_green_taxi": "lpep_pickup_datetime"}
_ROWS, _BATCHES = 150_000, 20

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("large", type=Path)
    given, rows = parser.parse_args(), []
    for name, clock in CLOCKS.items():
        target = (table := REAL_TABLES[name]).target
        frame = pd.read_parquet(given.large / f"{name}.parquet").drop(columns=table.dropped.split())
        frame = frame.sample(_ROWS, random_state=0)
        later = (times := pd.to_datetime(frame[clock])) > times.quantile(0.65)
        months = [it for _, it in frame[later].groupby(times[later].dt.to_period("M")) if len(it) > 500]
        earlier, spare = frame[~later][20_000:], frame[~later][:20_000]
        result = tallwide.train(earlier, target, time_column=clock, split={"test": 0.05})
        main = next(it["name"] for it in result.importance if frame[it["name"]].dtype.kind == "f")
        faults = {
            "as it is": lambda it: it,
            "times 1.609": lambda it: it * 1.609,
            "60% null": lambda it: it.where(np.arange(len(it)) % 5 > 2),
        }
        drawn = [spare.sample(2_000, random_state=it) for it in range(_BATCHES)]
        found = defaultdict(list)
        for kind, batches in (("random rows", drawn), ("later months", months[:_BATCHES])):
            for fault, change in faults.items():
                for batch in batches if fault == "as it is" else batches[::3]:
                    drift = result.model.monitor(
                        batch.drop(columns=target).assign(**{main: change(batch[main])})
                    ).drift
                    found[kind, fault].append([it["column"] for it in drift])
        for (kind, fault), runs in found.items():
            reported = sum(bool(it) if fault == "as it is" else main in it for it in runs)
            named = " ".join(sorted({it for each in runs for it in each}))
            rows.append(
                {
                    "table": name,
                    "batches": kind,
                    "main": main,
                    "fault": fault,
                    "runs": len(runs),
                    "reported": reported,
                    "named": named,
                }
            )
    record("monitoring", rows)
