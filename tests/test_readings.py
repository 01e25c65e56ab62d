import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tallwide
from tallwide.errors import InputError
from typed_rows import fitted, orders, rows_of

ROWS = orders()
AS_TEXT = ROWS.assign(price=ROWS.price.map(repr), items=ROWS["items"].astype(str), y=ROWS.y.map(repr))
AS_TEXT["day"] = ROWS.day.dt.strftime("%d/%m/%Y")
NOON = datetime.datetime(2024, 3, 14, 12, 30)


def read(*values, **settings):
    return rows_of(pa.table({"x": list(values)}), **settings)["x"]


@pytest.mark.parametrize(
    ("texts", "values"),
    [
        (["37.25", " 1e3 ", "", "NA", "-inf"], [37.25, 1000, None, None, -np.inf]),
        (["9007199254740993", "0"], [9007199254740993, 0]),
        (["1.234,5", "2 000", "3,5 \u20ac"], [1234.5, 2000, 3.5]),
        (["12.5%", "1,200.5"], [0.125, 1200.5]),
        (["2024-03-14"], [NOON.date()]),
        (["2024-03-14T12:30:00", "2024-03-14"], [NOON, NOON.replace(hour=0, minute=0)]),
        (
            ["2024-03-14 12:30:00 UTC", "2024-03-14 04:30:00.000 -0800"],
            [NOON.replace(tzinfo=datetime.UTC)] * 2,
        ),
        (["3/14/2024 12:30 PM", "03/14/2024 12:30:00"], [NOON, NOON]),
        *((it, it) for it in (["01234", "10115"], ["1.2.10", "1.3.11"], ["0x1F"], ["1" * 25], ["a", "NA"])),
    ],
)
def test_text_is_read_as_what_it_stands_for(texts, values):
    assert read(*texts) == values


@given(st.lists(st.floats(allow_nan=False) | st.none(), min_size=1).filter(any))
def test_numbers_come_back_exactly(numbers):
    assert read(*(None if it is None else repr(it) for it in numbers)) == numbers


def test_types_override_and_inspect_shows_the_readings():
    assert read("01234", types={"x": "number"}) == [1234]
    assert read("12", types={"x": "text"}) == read(12, types={"x": "text"}) == ["12"]
    assert read(20240314, types={"x": "%Y%m%d"}) == [datetime.datetime(2024, 3, 14)]
    assert read("1,234", types={"x": "1.234,5"}) == [1.234]
    with pytest.raises(InputError, match=r"'x' must hold dates.*'2024-02-30'"):
        read("2024-02-30", types={"x": "time"})
    shown = {it["name"]: it["reading"] for it in tallwide.inspect(AS_TEXT).columns if it["reading"]}
    assert shown == {"price": "number", "items": "integer", "day": "%d/%m/%Y", "y": "number"}


def test_a_warehouse_export_gives_the_same_model_whose_readings_apply_at_scoring(tmp_path, cluster):
    AS_TEXT.sort_values("y").to_parquet(tmp_path / "t.parquet", index=False, row_group_size=50)
    fitted(tmp_path / "t.parquet", time_column="day", out=tmp_path / "m")
    model, clean = tallwide.load(tmp_path / "m"), fitted(ROWS, time_column="day").model
    early = ROWS.day.dt.day <= 12
    for rows in (AS_TEXT[early], ROWS[early], AS_TEXT[early].rename(columns=str.upper)):
        pd.testing.assert_frame_equal(model.predict(rows), clean.predict(ROWS[early]))
    assert sorted(model.predict(tmp_path / "t.parquet", keep="day").day) == sorted(AS_TEXT.day)
    with pytest.raises(InputError, match=r"'day' must hold dates.*'03/24/2024'"):
        model.predict(AS_TEXT[:1].assign(day="03/24/2024"))
    # This file alone would make `zip` a number.
    others = ROWS[ROWS.zip != "01234"]
    others.to_csv(tmp_path / "t.csv", index=False)
    np.testing.assert_array_equal(
        clean.predict(tmp_path / "t.csv").prediction, clean.predict(others).prediction
    )


def test_filters_compare_what_text_stands_for(tmp_path):
    pq.write_table(pa.table({"x": ["9", "10", "2", "100"]}), tmp_path / "t.parquet", row_group_size=2)
    assert rows_of(tmp_path / "t.parquet", filter=["x >= '9'"])["x"] == [9, 10, 100]


def test_classes_that_are_digits_go_back_as_text():
    assert fitted(ROWS.assign(y=(ROWS.y > 5).astype(int).astype(str))).model.classes == ["0", "1"]


def test_a_name_in_another_case_is_matched_only_if_that_is_unambiguous():
    result = fitted(ROWS.rename(columns=str.upper), drop=["note"])
    assert result.target == "y" and "NOTE" not in result.columns_read
    assert result.model.predict(ROWS, keep="price").price.equals(ROWS.price)
    with pytest.raises(InputError, match="needs 'PRICE'"):
        result.model.predict(ROWS.assign(Price=1.0))


def spark_vector(values):
    if values[0] > 0:
        return {"type": 1, "size": None, "indices": None, "values": values.tolist()}
    used = np.flatnonzero(values)
    return {"type": 0, "size": len(values), "indices": used.tolist(), "values": values[used].tolist()}


@pytest.mark.parametrize("kind", ["list", "fixed", "spark"])
def test_vectors_give_the_model_of_their_elements(tmp_path, kind):
    matrix = np.random.default_rng(0).normal(size=(600, 12)).clip(0)
    y, vectors = (
        matrix[:, 0] + 2 * matrix[:, 11],
        [spark_vector(it) if kind == "spark" else it for it in matrix],
    )
    vectors[5], matrix[5] = None, np.nan
    table = pa.table(
        {"v": pa.array(vectors, pa.list_(pa.float64(), 12) if kind == "fixed" else None), "y": y}
    )
    pq.write_table(table, tmp_path / "t.parquet", row_group_size=200)
    flat = pd.DataFrame(matrix).add_prefix("v.").assign(y=y)
    model = fitted(tmp_path / "t.parquet").model
    found = model.predict(tmp_path / "t.parquet", keep="v")
    pd.testing.assert_frame_equal(found.drop(columns="v"), fitted(flat).model.predict(flat))
    assert model.predict(table[5:6])["prediction"][0].as_py() == found.prediction[5]
    with pytest.raises(InputError, match="vector of 12 in training, and has one of 2"):
        model.predict(pa.table({"v": [[1.0, 2.0]]}))


def test_lists_whose_length_changes_late_are_left_out():
    table = pa.table({"v": [[1.0, 2.0]] * 3000 + [[1.0]]})
    assert tallwide.inspect(table).columns[0]["reason"] == "a list or map"


@pytest.mark.parametrize("kind", ["boosted", "linear"])
@pytest.mark.parametrize("low", [-np.inf, 5.0])
def test_infinities_stay_apart_in_a_column_with_no_other_spread(kind, low):
    flags = np.random.default_rng(0).random(400) < 0.5
    frame = pd.DataFrame({"x": np.where(flags, np.inf, low), "y": flags + np.linspace(0, 0.01, 400)})
    assert tallwide.train(frame, "y", model=kind).metrics["rmse"] < 0.05


def test_many_evenly_spread_whole_numbers_stay_labels_in_any_order():
    draw = np.random.default_rng(0)
    amounts = draw.lognormal(11, 1, 60_000).astype(int)
    frame = pd.DataFrame({"user": draw.integers(0, 30_000, 60_000), "income": amounts, "shop_id": amounts})
    frame["age"] = draw.integers(18, 90, 60_000)
    for rows in (frame, frame.sort_values("user")):
        kinds = {name: type(it[0]) for name, it in rows_of(rows.astype(str)).items()}
        assert kinds == {"user": str, "income": int, "shop_id": str, "age": int}
