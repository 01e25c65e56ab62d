"""A table with a column of every kind, and a quick model of it that notices any misreading."""

import numpy as np
import pandas as pd
import pyarrow as pa

import tallwide
from conftest import QUICK
from tallwide.api.job import Job


def orders(rows=600, seed=0):
    draw = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "price": (draw.random(rows) * 3000).round(2),
            "items": draw.integers(0, 9, rows),
            "zip": draw.choice(["01234", "10115", "99950"], rows),
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(draw.integers(0, 300, rows), "D"),
            "note": draw.choice(["caf\u00e9", 'say "hi"', "a,b;c", "two\nlines"], rows),
            "vip": draw.random(rows) < 0.3,
        }
    )
    signal = frame.price / 900 + frame["items"] / 3 + (frame.zip == "01234") + frame.day.dt.month / 4
    frame["y"] = (signal + frame.vip + (frame.note == "a,b;c") + draw.normal(0, 0.1, rows)).round(4)
    frame.loc[::17, "price"], frame.loc[::23, "note"] = np.nan, None
    return frame


def fitted(data, target="y", **settings):
    return tallwide.train(data, target, **QUICK | settings)


def rows_of(data, **settings):
    """As every command sees them."""
    job = Job.of(data, None, {f"data.{name}": it for name, it in settings.items()})
    source = job.open()
    return pa.concat_tables(source.tables(list(source.schema.types))).to_pydict()
