"""Filters and times compare by value."""

import datetime
import operator
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tallwide
from conftest import QUICK, make_frame
from tallwide import InputError

OPERATORS = {"==": operator.eq, "!=": operator.ne, "<": operator.lt, "<=": operator.le, ">": operator.gt}


def write_folders(root, key, parts):
    for value, rows in parts.items():
        (root / f"{key}={value}").mkdir(parents=True)
        rows.to_parquet(root / f"{key}={value}" / "part.parquet", index=False)
    return root


@pytest.mark.parametrize(
    ("values", "condition", "kept"),
    [
        (["01", "06", "07", "12"], "k <= 6", 2),
        (["01", "06", "07", "12"], "k == 6", 1),
        (["01", "06", "07", "12"], "k not in [1, 12]", 2),
        (["1", "6", "12"], "k <= 06", 2),
        (["true", "false"], "k != true", 1),
        (["true", "false"], "k == True", 1),
        (["007", "7", "AB1"], "k == '7'", 1),
        (["007", "8", "AB1"], "k != 8", 2),
        (["2024-1-9", "2024-1-10"], "k > 2024-01-09", 1),
        (["2024-01-01", "2024-01-02"], "k < 2024-01-01T12:00:00", 1),
    ],
)
def test_hive_keys(tmp_path, values, condition, kept):
    root = write_folders(tmp_path, "k", dict.fromkeys(values, make_frame(1)))
    assert tallwide.inspect(root, filter=condition).rows == kept


@given(
    st.lists(st.integers(-300, 300), min_size=1), st.integers(-3000, 3000), st.sampled_from(list(OPERATORS))
)
def test_decimals_integers_and_text_agree_with_exact_arithmetic(cents, bound, comparison):
    prices, bound = (
        [Decimal(it) / 100 for it in cents],
        Decimal(bound // 10 * 10 if bound % 3 else bound) / 1000,
    )
    columns = {"price": pa.array(prices, pa.decimal128(5, 2)), "text": list(map(str, prices))}
    table = pa.table(columns | {"cents": pa.array(cents, pa.int16())})
    expected = sum(OPERATORS[comparison](it, bound) for it in prices)
    for name, value in (("price", bound), ("text", bound), ("cents", bound * 100)):
        assert tallwide.inspect(table, filter=f"{name} {comparison} {float(value)}").rows == expected


def test_a_decimals_boundary_survives_row_group_statistics(tmp_path):
    pq.write_table(
        pa.table({"price": [Decimal("19.99"), Decimal("29.99")]}), tmp_path / "f", row_group_size=1
    )
    for condition in ("price <= 19.99", "price == 19.99", "price in [19.99, 0.001]", "price >= 29.99"):
        assert tallwide.inspect(tmp_path, filter=condition).rows == 1


def test_what_cannot_be_compared_is_refused():
    table = pa.table({"zip": ["10", "AB1"], "at": [datetime.datetime(2024, 1, 1)] * 2})
    for condition, message in (("zip < 20", "'AB1'"), ("at > 2024-01-01T00:00:00+02:00", "zone")):
        with pytest.raises(InputError, match=message):
            tallwide.inspect(table, filter=condition)


def test_a_model_reads_hive_keys_as_it_learned_them(cluster, tmp_path):
    frame = make_frame(900).assign(month=np.arange(900) % 3 + 10, vip=np.arange(900) % 2 == 0)
    model = tallwide.train(frame.assign(y=frame.y + frame.month + frame.vip), "y", **QUICK).model
    root = write_folders(tmp_path / "vip=true", "month", {"01": frame.drop(columns=["month", "vip"])}).parent
    pd.testing.assert_frame_equal(model.predict(root), model.predict(frame.assign(month=1, vip=True)))


def test_a_filtered_frame_keeps_its_index(cluster):
    frame = make_frame(600).set_axis([f"row {it % 500}" for it in range(600)])
    frame.iloc[::7, 0] = np.nan
    model = tallwide.train(frame, "y", **QUICK).model
    filtered = model.predict(frame, filter=["a > 0", "colour != red"])
    pd.testing.assert_frame_equal(filtered, model.predict(frame[(frame.a > 0) & (frame.colour != "red")]))


@pytest.mark.parametrize(("trained", "scored"), [("Asia/Tokyo", None), (None, "Asia/Tokyo"), ("UTC", None)])
def test_a_time_that_gains_or_loses_its_zone_is_refused(cluster, trained, scored):
    times, frame = pd.date_range("2024-01-01", periods=600, freq="h"), make_frame(600)
    model = tallwide.train(frame.assign(at=times.tz_localize(trained)), "y", **QUICK).model
    with pytest.raises(InputError, match=r"'at' had .*zone"):
        model.predict(frame.assign(at=times.tz_localize(scored)))


def test_files_with_and_without_a_zone_are_refused(tmp_path):
    for name, zone in (("plain", None), ("zoned", "Asia/Tokyo")):
        pd.DataFrame({"at": pd.date_range("2024-01-01", periods=2, tz=zone)}).to_parquet(tmp_path / name)
    with pytest.raises(InputError, match=r"Asia/Tokyo in .*zoned but none in .*plain"):
        tallwide.inspect(tmp_path)
