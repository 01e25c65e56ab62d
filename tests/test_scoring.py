"""Saved models, `predict` and `evaluate`."""

import json
import shutil

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.metrics import r2_score

import tallwide
from conftest import QUICK, make_frame, write_parts
from tallwide import InputError


@pytest.fixture(scope="module")
def saved(shared_client, tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")
    with shared_client.as_current():
        tallwide.train(write_parts(make_frame(), folder / "data", 2), "y", out=folder / "model", **QUICK)
    return folder / "model"


@pytest.fixture
def model(saved):
    return tallwide.load(saved)


def test_the_folder_records_its_making(saved):
    manifest = json.loads((saved / "model.json").read_text())
    assert manifest["format"] == 6 and manifest["settings"]["model"]["rounds"] == 20
    assert [file["rows"] for file in manifest["files"]] == [1000, 1000]
    assert "xgboost" in manifest["versions"]
    assert {path.suffix for path in saved.rglob("*") if path.is_file()} == {
        ".json",
        ".ubj",
        ".arrow",
        ".html",
        ".toml",
        "",
    }


def test_predictions_keep_the_input_order_and_match_those_in_memory(model, cluster, tmp_path):
    new = make_frame(30_000, seed=1).assign(prediction=np.arange(30_000))
    new.loc[:9, "colour"] = "violet"
    result = model.predict(write_parts(new, tmp_path / "new", 12), keep=["prediction"], out=tmp_path / "out")
    written = pd.read_parquet(tmp_path / "out")
    assert written.input_prediction.tolist() == list(range(30_000))
    np.testing.assert_array_equal(written.prediction, model.predict(new).prediction)
    assert result.unseen_levels == {"colour": 10}


def test_each_kind_of_frame_comes_back_as_its_kind(model, cluster):
    new = make_frame(50, seed=1).set_index(np.arange(50) * 2)
    expected = model.predict(new)
    assert expected.index.equals(new.index)
    assert model.predict(pa.table(new))["prediction"].to_pylist() == expected.prediction.tolist()
    pd.testing.assert_frame_equal(model.predict(dd.from_pandas(new, 3)).compute(), expected, check_exact=True)
    assert model.predict(new[:0]).shape == (0, 6)


def test_columns_are_matched_by_name(model):
    new = make_frame(50, seed=1)
    shuffled = new[new.columns[::-1]].assign(extra=[1, "mixed"] * 25)
    pd.testing.assert_frame_equal(model.predict(shuffled), model.predict(new))
    assert np.isfinite(model.predict(new.assign(colour=np.nan, a=None)).prediction).all()
    with pytest.raises(InputError, match="needs 'b'"):
        model.predict(new.drop(columns="b"))
    with pytest.raises(InputError, match="'a' must hold numbers"):
        model.predict(new.assign(a="high"))


def test_hive_keys_are_read_as_the_model_knows_them(cluster, tmp_path):
    frame = make_frame().replace({"red": "123", "green": "007"})
    frame.to_parquet(tmp_path, partition_cols=["colour"])
    model = tallwide.train(tmp_path, "y", **QUICK).model
    expected = model.predict(frame[frame.colour == "123"]).prediction
    np.testing.assert_array_equal(model.predict(tmp_path / "colour=123").prediction, expected)


def test_evaluate_matches_scikit_learn(model, cluster, tmp_path):
    new = make_frame(9000, seed=1)
    new.loc[:4, "y"] = np.nan
    result = model.evaluate(write_parts(new, tmp_path, 4))
    assert (result.rows, result.skipped) == (8995, 5)
    assert result.metrics["r2"] == pytest.approx(r2_score(new.y[5:], model.predict(new[5:]).prediction))
    assert result.metrics == pytest.approx(model.evaluate(new).metrics)
    assert list(result.to_frame().metric) == ["rmse", "mae", "r2", "gini"]


def test_a_damaged_or_newer_model_is_refused(saved, tmp_path):
    copy = shutil.copytree(saved, tmp_path / "copy")
    (copy / "member-0" / "trees-0000.ubj").write_bytes(b"cut")
    with pytest.raises(InputError, match=r"damaged: member-0/trees-0000\.ubj"):
        tallwide.load(copy)
    (copy / "model.json").write_text('{"format": 99}')
    with pytest.raises(InputError, match="Upgrade"):
        tallwide.load(copy)


def test_only_our_own_output_is_replaced(model, tmp_path):
    out, new = tmp_path / "out", make_frame(10)
    model.predict(new, out=out)
    with pytest.raises(InputError, match="--overwrite"):
        model.predict(new, out=out)
    with pytest.raises(InputError, match="must hold numbers"):
        model.predict(new.assign(a="high"), out=out, overwrite=True)
    assert len(pd.read_parquet(out)) == 10
    model.predict(new[:3], out=out, overwrite=True)
    assert len(pd.read_parquet(out)) == 3 and [path.name for path in tmp_path.iterdir()] == ["out"]
    (out / "notes.txt").write_text("mine")
    for destination in (out, tmp_path):
        with pytest.raises(InputError, match="did not write"):
            model.predict(new, out=destination, overwrite=True)
