"""Rows of one entity, and copies, stay on one side of a split. Rows that repeat by nature need not."""

import numpy as np
import pandas as pd
import pytest

import tallwide
from conftest import make_frame, prepared_from
from tallwide.data.batch import NOT_TEST, TEST


def customers(count, months, seed=0, decimals=9):
    draw = np.random.default_rng(seed)
    x = draw.standard_normal((count, 6)).round(decimals)
    first = pd.DataFrame(x).add_prefix("x").assign(y=x[:, 0] + 2 * draw.logistic(size=count) > 0)
    tenure = draw.integers(0, 99, count)
    return pd.concat(first.assign(tenure=tenure + it, spend=draw.random(count)) for it in range(months))


def patients(count):
    """Two rounded columns identify each, and the target changes during a stay."""
    draw = np.random.default_rng(0)
    stays = draw.integers(10, 60, count)
    who = np.repeat(np.arange(count), stays)
    hour = np.arange(len(who)) - np.repeat(stays.cumsum() - stays, stays)
    fixed = {"age": draw.normal(62, 16, count).round(), "waited": draw.exponential(50, count).round(1)}
    pulse = (draw.normal(84, 14, count)[who] + draw.normal(0, 8, len(who))).round()
    ill = (draw.random(count) < 0.15)[who] & (hour >= stays[who] - 15)
    return pd.DataFrame(
        {name: it[who] for name, it in fixed.items()} | {"stay": hour, "pulse": pulse, "y": ill}
    )


def coarse():
    draw = np.random.default_rng(0)
    first = pd.DataFrame(draw.integers(0, 4, (2000, 14))).add_prefix("x").assign(y=draw.random(2000) < 0.3)
    return pd.concat(first.assign(spend=draw.random(2000), calls=draw.poisson(2, 2000)) for _ in range(5))


def sides_share(prepared, columns):
    """The largest share of the test or validation rows whose values the training rows have too."""
    training, *others = (
        pd.MultiIndex.from_arrays(
            list(prepared.dataset.workers.result(prepared.dataset.gather(it, columns)).columns.values())
        )
        for it in (NOT_TEST.outside(0, 0.2), NOT_TEST.within(0, 0.2), TEST)
    )
    return max(it.isin(training).mean() for it in others)


@pytest.mark.parametrize(
    ("frame", "key"),
    [
        (customers(1000, 8), ["x0"]),
        (customers(3000, 4, decimals=1), [f"x{it}" for it in range(6)]),
        (coarse(), [f"x{it}" for it in range(14)]),
        (patients(1000), ["age", "waited"]),
        (pd.concat([make_frame()] * 2), ["a"]),
        (pd.concat([make_frame(), make_frame()[:300]]), ["a"]),
        (
            make_frame().assign(user_id=np.arange(2000) % 400, y=lambda it: it.y[it.user_id].to_numpy()),
            ["user_id"],
        ),
    ],
    ids=["customers", "rounded", "coarse", "patients", "twice", "partly twice", "by id"],
)
def test_entities_and_copies_stay_on_one_side(cluster, frame, key):
    assert sides_share(prepared_from(frame, cluster, target="y"), key) == 0
    assert sides_share(prepared_from(frame, cluster, target="y", group=False), key) > 0.1


def by_nature():
    draw = np.random.default_rng(0)
    height, weight = draw.normal(170, 9, 30_000).round(), draw.normal(75, 14, 30_000).round()
    yield pd.DataFrame({"h": height, "w": weight, "bmi": weight / height**2}).assign(
        y=lambda it: 1000 * it.bmi + draw.standard_normal(30_000)
    )
    shop = draw.integers(0, 900, 20_000)
    yield make_frame(20_000).assign(shop_id=shop, y=lambda it: it.y + 2 * draw.standard_normal(900)[shop])
    hours = make_frame(3000).assign(at=pd.date_range("2024-01-01", periods=3000, freq="h"))
    yield pd.concat(hours.assign(station=it, y=hours.y + 0.3 * draw.standard_normal(3000)) for it in "abcd")


@pytest.mark.parametrize(
    "frame", list(by_nature()), ids=["derived column", "shop effect", "shared timestamp"]
)
def test_rows_that_repeat_by_nature_split_one_by_one(cluster, frame):
    assert prepared_from(frame, cluster, target="y").splitter.grouping is None


@pytest.mark.parametrize(
    ("table", "target", "drop"),
    [
        ("data/military", "grade", ["rank"]),
        ("data/adult", "income", ["fnlwgt"]),
        ("data/flights", "arr_delay", ["arr_time", "air_time", "dep_time", "dep_delay"]),
        ("large/ggl_voting", "primary2006", []),
        ("large/beijing_air", "PM25", ["PM10"]),
    ],
)
def test_real_tables_that_repeat_by_nature(cluster, shared_files, table, target, drop):
    path = shared_files / f"{table}.parquet"
    assert prepared_from(path, cluster, target=target, drop=drop).splitter.grouping is None


def test_the_test_loss_holds_on_new_customers(cluster):
    result = tallwide.train(customers(1000, 8), "y", train={"folds": 1})
    fresh = result.model.evaluate(customers(10_000, 1, seed=1))
    assert result.grouped_by == [f"x{it}" for it in range(6)] and "one entity" in result.notes[0]
    interval = result.intervals["log_loss"]
    assert interval["low"] < fresh.metrics["log_loss"] < min(interval["high"], fresh.baseline["log_loss"])
