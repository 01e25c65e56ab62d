"""Files as people really save them."""

import datetime
import decimal
import json
import os

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tallwide
from conftest import make_frame, write_parts
from tallwide import InputError
from tallwide.api.job import Job
from tallwide.data.values import to_values


def opened(path, **settings):
    return Job.of(path, None, settings).open()


def read(path, **settings):
    source = opened(path, **settings)
    return pa.concat_tables(source.tables(list(source.schema.types)))


def write(path, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path)


def test_every_file_of_the_parquet_project_is_read_whole(shared_files):
    folder = shared_files / "parquet-testing"
    for name, rows in json.loads((folder / "rows.json").read_text()).items():
        assert tallwide.inspect(folder / name).rows == rows, name
        source = opened(folder / name)
        usable = [column for column in source.schema.types if source.schema.kind(column) != "nested"]
        tables = list(source.tables(list(source.schema.types)))
        assert sum(map(len, tables)) == rows, name
        for table in tables:
            for column in usable:
                assert len(to_values(table[column], source.schema.kind(column))) == len(table)


def test_hive_keys_stay_text_unless_every_one_reads_back(tmp_path):
    for index, zip_code in enumerate(["01234", "AB1", "a%20b", "__HIVE_DEFAULT_PARTITION__"]):
        write(
            tmp_path / f"zip={zip_code}" / f"n={index}" / f"day=2024-01-0{index + 1}" / "pad=07" / "f",
            x=[index],
        )
    table = read(tmp_path).sort_by("x")
    assert table["zip"].to_pylist() == ["01234", "AB1", "a b", None]
    assert table["n"].to_pylist() == [0, 1, 2, 3]
    assert table["day"][0].as_py() == datetime.date(2024, 1, 1)
    assert table["pad"][0].as_py() == "07"


def test_types_that_differ_between_files_become_one(tmp_path):
    moment = datetime.datetime(2024, 5, 1, 12, tzinfo=datetime.UTC)
    write(
        tmp_path / "1", n=pa.array([1], pa.int32()), s=["a"], t=pa.array([moment], pa.timestamp("ms", "UTC"))
    )
    write(
        tmp_path / "2",
        n=[2.5],
        s=pa.array(["b"]).dictionary_encode(),
        t=pa.array([moment], pa.timestamp("ns", "Asia/Tokyo")),
    )
    write(tmp_path / "3", n=pa.array([None], pa.string()), s=pa.array(["c"], pa.large_string()), t=[None])
    assert read(tmp_path).to_pydict() == {
        "n": [1, 2.5, None],
        "s": ["a", "b", "c"],
        "t": [moment, moment, None],
    }


def test_number_here_and_text_there_names_both_files(tmp_path):
    write(tmp_path / "one.parquet", code=[1], x=[1])
    write(tmp_path / "two.parquet", code=["A"], x=[2])
    with pytest.raises(InputError, match=r"'code'.*one\.parquet.*two\.parquet"):
        tallwide.inspect(tmp_path)
    assert tallwide.inspect(tmp_path, drop=["code"]).rows == 2


def test_a_column_missing_from_the_first_file_is_null_there_and_reported(tmp_path):
    write(tmp_path / "1.parquet", x=[1])
    write(tmp_path / "2.parquet", x=[2], late=[5])
    assert read(tmp_path)["late"].to_pylist() == [None, 5]
    assert "'late' is missing from 1" in tallwide.inspect(tmp_path).notes[0]


def test_roles(tmp_path):
    frame = make_frame(100).assign(
        same=1, code=[f"u{i}" for i in range(100)], order_id=range(100), count=range(100)
    )
    frame["nest"] = [{"inner": i % 3, "deep": {"er": i % 2}} for i in range(100)]
    frame["tags"] = [[1, 2], [3]] * 50
    frame.set_index(pd.Index(np.arange(100)[::-1] ** 2, name="row")).to_parquet(tmp_path / "t.parquet")
    columns = tallwide.inspect(tmp_path, target="y", drop="idle").columns
    assert {it["name"]: it["reason"] or it["role"] for it in columns} == {
        **dict.fromkeys(["a", "b", "colour", "count", "nest.inner", "nest.deep.er"], "predictor"),
        "idle": "dropped",
        "y": "target",
        "same": "constant",
        "code": "an identifier",
        "order_id": "an identifier",
        "tags": "a list or map",
        "row": "a stored pandas index",
    }


def test_litter_is_ignored_and_any_extension_is_read(tmp_path):
    for name in (
        "000000_0",
        "b.parq",
        "_date=1/c.parquet",
        "_temporary/0/d.parquet",
        ".hidden/e.parquet",
        ".f",
    ):
        write(tmp_path / name, x=[1])
    write(tmp_path / "empty.parquet", x=pa.array([], pa.int64()))
    for name in ("_SUCCESS", "b.parq.crc", "_metadata"):
        (tmp_path / name).write_text("not data")
    (tmp_path / "no bytes.parquet").touch()
    assert tallwide.inspect(tmp_path).rows == 3


def test_globs_links_and_natural_order(tmp_path):
    folder = write_parts(pd.DataFrame({"x": range(12)}), tmp_path / "real [1]", 12)
    assert read(folder)["x"].to_pylist() == list(range(12))
    assert read(f"{tmp_path}/*/part.1*.parquet")["x"].to_pylist() == [1, 10, 11]
    (tmp_path / "links").mkdir()
    (tmp_path / "links" / "k=1").symlink_to(folder)
    (tmp_path / "links" / "one").symlink_to(folder / "part.3.parquet")
    assert len(read(tmp_path / "links")) == 13


@pytest.mark.parametrize(
    ("marker", "name"), [("_delta_log/0.json", "Delta"), ("metadata/v1.metadata.json", "Iceberg")]
)
@pytest.mark.parametrize("suffix", ["", "/k=1", "/*/*.parquet"])
def test_table_formats_are_refused(tmp_path, marker, name, suffix):
    write(tmp_path / "k=1" / "a.parquet", x=[1])
    (tmp_path / marker).parent.mkdir()
    (tmp_path / marker).write_text("{}")
    with pytest.raises(InputError, match=name):
        tallwide.inspect(f"{tmp_path}{suffix}")


def test_broken_files_are_named(tmp_path):
    write(tmp_path / "good.parquet", x=range(100))
    for name, content in [
        ("cut.parquet", (tmp_path / "good.parquet").read_bytes()[:-20]),
        ("t.csv", b"x\n1\n"),
    ]:
        (tmp_path / name).write_bytes(content)
        with pytest.raises(InputError, match=name):
            tallwide.inspect(tmp_path)
        (tmp_path / name).unlink()


@pytest.mark.parametrize("change", [os.unlink, lambda path: write(path, x=[7, 8])])
def test_a_file_that_changes_after_listing_is_named(tmp_path, change):
    write(tmp_path / "a.parquet", x=[1, 2])
    source = opened(tmp_path)
    change(tmp_path / "a.parquet")
    with pytest.raises(InputError, match=r"a\.parquet (changed|vanished)"):
        list(source.tables(["x"]))


def test_filters_skip_folders_and_row_groups(tmp_path):
    for year in (2023, 2024):
        (tmp_path / f"year={year}").mkdir()
        table = pa.table({"x": range(100), "s": ["a", "b", None, "d"] * 25})
        pq.write_table(table, tmp_path / f"year={year}" / "f.parquet", row_group_size=10)
    (tmp_path / "year=2023" / "broken.parquet").write_text("never opened")
    conditions = ["year = 2024", ["x", ">=", 85], "s not in ['a']"]
    assert opened(tmp_path, filter=conditions).rows == 20
    assert read(tmp_path, filter=conditions)["x"].to_pylist() == [85, 87, 89, 91, 93, 95, 97, 99]
    with pytest.raises(InputError, match="compares 'x'"):
        opened(tmp_path / "year=2024", filter="x > many")


def test_filters_on_times_use_the_columns_zone(tmp_path):
    write(tmp_path / "f", t=pd.date_range("2024-01-01", periods=48, freq="h", tz="Asia/Tokyo"))
    assert tallwide.inspect(tmp_path, filter="t >= 2024-01-02").rows == 24


@pytest.mark.parametrize(("files", "group_rows"), [(1, 50_000), (3, 7_000), (200, 50_000)])
def test_partitions_are_even_and_keep_the_order(tmp_path, files, group_rows):
    for index, rows in enumerate(np.array_split(np.arange(50_000), files)):
        pq.write_table(pa.table({"x": rows}), tmp_path / f"{index}.parquet", row_group_size=group_rows)
    partitions = opened(tmp_path).partitions(["x"], threads=4)
    assert len(partitions) >= 4 and max(it.rows for it in partitions) <= 12_500
    values = np.concatenate([table["x"] for it in partitions for table in it.tables()])
    assert np.array_equal(values, np.arange(50_000))


def test_equal_values_of_any_type_read_alike():
    numbers = [pa.array([1, None], kind) for kind in (pa.int8(), pa.uint64(), pa.float64())]
    numbers += [pa.array([True, None]), pa.array([decimal.Decimal("1.00"), None])]
    for column in numbers:
        np.testing.assert_array_equal(to_values(column, "number"), [1, np.nan])
    day = datetime.datetime(2020, 1, 2)
    times = [pa.array([day], pa.timestamp(unit)) for unit in ("s", "ms", "us", "ns")] + [
        pa.array([day.date()])
    ]
    assert {to_values(column, "time")[0] for column in times} == {1577923200e6}


def test_too_many_columns_are_refused():
    with pytest.raises(InputError, match="limit is 20,000"):
        tallwide.inspect(pa.table({f"c{index}": pa.nulls(1) for index in range(20_001)}))
