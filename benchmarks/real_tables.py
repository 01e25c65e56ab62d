"""The real tables of the race, each written once with a random fifth of its rows marked as `test`."""

import gzip
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

FASHION = Path("/usr/share/datasets/fashion-mnist")
"""Where Debian's dataset-fashion-mnist puts it."""


@dataclass(frozen=True)
class RealTable:
    target: str
    classify: bool
    dropped: str = ""
    folder: str = "large"
    held_out: bool = False
    """No default was tuned on it."""


REAL_TABLES = {
    "hflights": RealTable(
        "ArrDelay", False, "DepTime ArrTime ActualElapsedTime AirTime DepDelay TaxiIn TaxiOut"
    ),
    "weather_aus": RealTable("RainTomorrow", True, "RISK_MM"),
    "fremtpl2freq": RealTable("ClaimNb", False, "IDpol"),
    "beijing_air": RealTable("PM25", False, "PM10"),
    "nyc_green_taxi": RealTable(
        "duration_min", False, "lpep_dropoff_datetime fare_amount tip_amount total_amount"
    ),
    "flights_3m": RealTable("delay", False),
    "nba_shots": RealTable("SHOT_MADE", True, "EVENT_TYPE GAME_ID"),
    "kdd99_10pct": RealTable("label", True),
    "daily_sports": RealTable("activity", True, "subject segment"),
    "fashion_mnist": RealTable("label", True),
    "flights": RealTable("arr_delay", False, "arr_time air_time dep_time dep_delay", "data", held_out=True),
    "military": RealTable("grade", True, "rank", "data", held_out=True),
    "online_retail": RealTable("Quantity", False, "InvoiceNo", held_out=True),
}


def write_real_table(shared: Path, name: str, folder: Path, seed: int) -> Path:
    table, path = REAL_TABLES[name], folder / f"{name}-{seed}.parquet"
    if not path.exists():
        source = shared / table.folder / f"{name}.parquet"
        frame = _fashion_mnist() if name == "fashion_mnist" else pd.read_parquet(source)
        frame = frame[frame[table.target].notna()].drop(columns=table.dropped.split())
        is_test = np.random.default_rng([seed, 1]).permutation(len(frame)) < len(frame) / 5
        frame = frame.assign(split=np.where(is_test, "test", "train"))
        frame.to_parquet(path, index=False, row_group_size=10_000_000 // frame.shape[1])
    return path


def _fashion_mnist() -> pd.DataFrame:
    def values(kind: str, header: int) -> np.ndarray:
        files = (
            gzip.decompress((FASHION / f"{it}-{kind}-ubyte.gz").read_bytes()) for it in ("train", "t10k")
        )
        return np.concatenate([np.frombuffer(it, np.uint8, offset=header) for it in files])

    pixels = pd.DataFrame(values("images-idx3", 16).reshape(-1, 784)).add_prefix("pixel")
    return pixels.assign(label=values("labels-idx1", 8))
