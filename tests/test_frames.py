import dask.dataframe as dd
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from tallwide.errors import InputError
from typed_rows import fitted, orders

ROWS = orders()


def polars_frame():
    return pl.from_pandas(ROWS).cast({"zip": pl.Enum(["99950", "01234", "10115"]), "note": pl.Categorical})


KINDS = {
    "polars": polars_frame,
    "lazy polars": lambda: polars_frame().lazy(),
    "duckdb": lambda: duckdb.from_arrow(pa.table(ROWS)),
    "stream": lambda: pa.table(ROWS).to_reader(50),
    "batch": lambda: pa.record_batch(ROWS),
}


@pytest.fixture(scope="module")
def expected():
    return fitted(ROWS).model.predict(ROWS).prediction.tolist()


@pytest.mark.parametrize("make", KINDS.values(), ids=KINDS)
def test_every_kind_of_frame_gives_the_same_model_and_comes_back_as_its_kind(make, expected):
    found = fitted(make()).model.predict(make(), keep=["zip", "note"])
    assert type(found) is type(make())
    table, given = (pa.table(it.collect() if isinstance(it, pl.LazyFrame) else it) for it in (found, make()))
    assert table["prediction"].to_pylist() == expected
    assert table.schema.field("zip").equals(given.schema.field("zip"), check_metadata=True)
    assert table["note"].to_pylist() == given["note"].to_pylist()


def test_a_stream_reaches_a_cluster(cluster, expected):
    assert fitted(KINDS["stream"]()).model.predict(ROWS).prediction.tolist() == expected


def test_pandas_own_types_are_used_and_kept_as_they_are(cluster):
    draw = np.random.default_rng(0)
    age, month, flag = draw.uniform(0, 90, 900), draw.integers(0, 12, 900), draw.integers(0, 2, 900)
    frame = pd.DataFrame(
        {
            "band": pd.cut(age, [0, 30, 60, 90]),
            "month": pd.period_range("2024-01", periods=12, freq="M")[month],
            "flag": pd.arrays.SparseArray(flag),
            "count": pd.array([None, *range(899)], "Int64"),
            "y": age // 30 + (month > 5) + flag + draw.normal(0, 0.05, 900),
        }
    )
    result = fitted(frame)
    assert result.metrics["rmse"] < 0.15
    kept = ["count", "band", "month", "flag"]
    pd.testing.assert_frame_equal(result.model.predict(frame, keep=kept).iloc[:, :4], frame[kept])
    found = result.model.predict(frame, keep=kept, filter=["flag == 1"])
    pd.testing.assert_frame_equal(found[kept], frame[kept][flag == 1])
    assert result.model.predict(frame.iloc[7]).prediction[7] == result.model.predict(frame).prediction[7]
    lazy = result.model.predict(dd.from_pandas(frame.assign(flag=flag), 2), keep="band")
    assert lazy.compute().band.equals(frame.band)


def test_a_category_of_integers_is_a_category_as_predictor_and_as_target(tmp_path):
    draw = np.random.default_rng(0)
    shop = draw.integers(0, 20, 900)
    frame = pd.DataFrame(
        {"shop": pd.Categorical(shop), "y": draw.normal(0, 2, 20)[shop] + draw.normal(0, 0.1, 900)}
    )
    frame.to_parquet(tmp_path / "t.parquet")
    for data in (frame, tmp_path / "t.parquet"):
        result = fitted(data, model="linear")
        assert result.metrics["rmse"] < 0.3
    assert result.model.predict(frame.assign(shop=shop)).equals(result.model.predict(frame))
    counts = pd.DataFrame({"x": shop, "y": pd.Categorical(draw.poisson(1 + shop / 10))})
    assert fitted(counts).task == "classification"


def test_a_named_index_is_reported_and_can_be_given_a_role():
    frame = ROWS.set_index(["day", "items"])
    assert fitted(frame).left_out == dict.fromkeys(["day", "items"], "a stored pandas index")
    model = fitted(frame, time_column="day", **{"data.columns": ["items", "price"]}).model
    assert "items" in model.predictors and model.predict(frame).index.equals(frame.index)


def test_what_is_no_table_is_refused():
    with pytest.raises(InputError, match="not ndarray"):
        fitted(np.zeros((3, 3)))
