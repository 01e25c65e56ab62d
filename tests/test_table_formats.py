"""Against tables that deltalake and pyiceberg write."""

import json
import shutil
import struct
import uuid
import zlib

import fsspec
import pandas as pd
import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.types import LongType

import tallwide
from conftest import QUICK, make_frame
from tallwide.errors import InputError
from typed_rows import fitted, orders, rows_of

ROWS = orders()
SMALL = pa.table({"n": [1, 2, 3], "p": ["01", "x y/z%", None], "s": [{"k": 7}] * 3})


def by_n(data, **settings):
    return pd.DataFrame(rows_of(data, **settings), dtype=object).sort_values("n").to_dict("list")


def iceberg(folder, schema):
    catalog = SqlCatalog("test", uri=f"sqlite:///{folder}/catalog.db", warehouse=f"file://{folder}")
    catalog.create_namespace("space")
    return catalog.create_table("space.t", schema), folder / "space" / "t"


def commit(path, *actions):
    version = DeltaTable(path).version() + 1
    (path / "_delta_log" / f"{version:020}.json").write_text("\n".join(map(json.dumps, actions)))


def first_action(path, kind):
    lines = (path / "_delta_log" / f"{0:020}.json").read_text().splitlines()
    return next(it[kind] for it in map(json.loads, lines) if kind in it)


def test_delta_gives_the_model_of_its_live_rows_and_records_the_version(tmp_path, cluster, s3):
    write_deltalake(path := tmp_path / "t", ROWS[:300], partition_by=["zip", "vip"])
    write_deltalake(path, ROWS[300:].reset_index(drop=True), mode="append")
    DeltaTable(path).create_checkpoint()
    DeltaTable(path).delete("items = 3")
    fsspec.filesystem("s3", **s3.options).put(str(path), f"{s3.url}/t", recursive=True)
    fitted(f"{s3.url}/t", storage=s3.options, out=tmp_path / "m")
    model = tallwide.load(tmp_path / "m")
    pd.testing.assert_frame_equal(model.predict(ROWS), fitted(ROWS[ROWS["items"] != 3]).model.predict(ROWS))
    assert model.snapshot == {"format": "delta", "version": 2}
    assert tallwide.inspect(f"{s3.url}/t", storage=s3.options, **{"data.version": 0}).rows == 300
    assert tallwide.inspect(DeltaTable(path, 1)).rows == 600
    assert tallwide.inspect(path, filter=["zip == '01234'", "items > 3"]).rows == len(
        ROWS.query("zip == '01234' and items > 3")
    )
    with pytest.raises(InputError, match=r"version.* 9|9.*version"):
        tallwide.inspect(path, **{"data.version": 9})


def test_delta_partitions_and_renamed_columns(tmp_path):
    write_deltalake(tmp_path, SMALL, partition_by=["p"], configuration={"delta.columnMapping.mode": "name"})
    about = first_action(tmp_path, "metaData")
    commit(tmp_path, {"metaData": about | {"schemaString": about["schemaString"].replace('"k"', '"key"')}})
    assert by_n(tmp_path) == {"n": [1, 2, 3], "p": SMALL["p"].to_pylist(), "s.key": [7] * 3}
    assert by_n(tmp_path, filter=["n > 2"])["n"] == [3]


def test_delta_deletion_vectors(tmp_path):
    write_deltalake(
        tmp_path, pa.table({"n": range(9)}), configuration={"delta.enableDeletionVectors": "true"}
    )
    # deltalake writes none, so here is the protocol's bitmap of rows 1 and 4.
    bitmap = struct.pack("<IQI", 1681511377, 1, 0) + struct.pack("<IIHHIHH", 12346, 1, 0, 1, 16, 1, 4)
    content = b"\1" + struct.pack(">I", len(bitmap)) + bitmap + struct.pack(">I", zlib.crc32(bitmap))
    (tmp_path / f"deletion_vector_{uuid.UUID(int=0)}.bin").write_bytes(content)
    vector = {
        "storageType": "u",
        "pathOrInlineDv": "0" * 20,
        "offset": 1,
        "sizeInBytes": len(bitmap),
        "cardinality": 2,
    }
    added = first_action(tmp_path, "add")
    commit(
        tmp_path,
        {"remove": {"path": added["path"], "dataChange": True}},
        {"add": added | {"deletionVector": vector}},
    )
    assert rows_of(tmp_path)["n"] == [0, 2, 3, 5, 6, 7, 8] and tallwide.inspect(tmp_path).rows == 7


def test_what_delta_cannot_honour_is_named(tmp_path):
    write_deltalake(tmp_path, SMALL)
    (next(tmp_path.glob("*.parquet"))).unlink()
    with pytest.raises(InputError, match="vacuumed"):
        tallwide.inspect(tmp_path)
    features = {"readerFeatures": ["teleport"], "writerFeatures": ["teleport"]}
    commit(tmp_path, {"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, **features}})
    with pytest.raises(InputError, match="teleport"):
        tallwide.inspect(tmp_path)


def test_iceberg_deletions_renames_partitions_and_snapshots(tmp_path):
    table, path = iceberg(tmp_path, SMALL.schema)
    with table.update_spec() as spec:
        spec.add_field("p", "identity", "part")
    table.append(SMALL)
    first = table.current_snapshot().snapshot_id
    table.manage_snapshots().create_tag(first, "first").commit()
    table.delete("n == 1")
    with table.update_schema() as schema:
        schema.rename_column("s.k", "key").rename_column("p", "place")
    with table.update_schema() as schema:
        # The name of a column that the old files hold under another id.
        schema.add_column("p", LongType())
    now = {"n": [2, 3], "place": ["x y/z%", None], "s.key": [7, 7], "p": [None, None]}
    assert by_n(path) == by_n(table) == now
    assert by_n(path, version=first) == by_n(path, version="first") == by_n(SMALL)
    assert by_n(path, filter=["place == 'x y/z%'"])["n"] == [2]
    assert tallwide.inspect(path).snapshot == {
        "format": "iceberg",
        "version": table.current_snapshot().snapshot_id,
    }
    assert by_n(shutil.move(path, tmp_path / "moved")) == now


@pytest.mark.parametrize("kind", ["delta", "iceberg"])
def test_retraining_sees_commits_and_not_compactions(tmp_path, kind):
    nights = [pa.table(make_frame(1500, it)) for it in range(2)]
    table, path = iceberg(tmp_path, nights[0].schema) if kind == "iceberg" else (None, tmp_path / "t")
    job, actions = {"data": {"path": path, "target": "y"}, "store": {"path": tmp_path / "store"}} | QUICK, []
    for rows in nights:
        table.append(rows) if table else write_deltalake(path, rows, mode="append")
        actions.append(tallwide.retrain(**job).action)
    table.overwrite(table.scan().to_arrow()) if table else DeltaTable(path).optimize.compact()
    actions += [tallwide.retrain(**job).action for _ in range(2)]
    assert actions == ["promoted", "promoted", "unchanged", "unchanged"]
    table.delete("a > 3") if table else DeltaTable(path).delete("a > 3")
    assert tallwide.retrain(**job).challenger
