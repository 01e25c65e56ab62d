"""What a Mac or Windows lacks, taken away here: long doubles, forks, SIGHUP and fcntl."""

import os
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import tallwide
from conftest import QUICK, make_frame
from tallwide.data.values import to_values
from tallwide.hashing import mix

needs_x87 = pytest.mark.skipif(
    np.finfo(np.longdouble).nmant != 63, reason="the reference is x86's long double"
)


def saved_hashes(values):
    """As models up to 0.5 made them on Linux."""
    rounded = values.astype(np.float64) + 0.0
    rest = mix((values - rounded).astype(np.float64).view(np.uint64)) * (values != rounded)
    return mix(rounded.view(np.uint64) + rest, "number")


def whole_numbers(bits, signed=True):
    sizes = st.integers(0, bits).flatmap(lambda it: st.integers(2**it // 2, 2**it - 1))
    return st.lists(sizes.flatmap(lambda it: st.sampled_from([it, -it] if signed else [it])), min_size=20)


@needs_x87
@given(whole_numbers(63), whole_numbers(64, signed=False), whole_numbers(120))
@example(
    [-(2**63), 2**63 - 1, 999, 1_000, 2**53 * 1_000 + 1], [2**64 - 1], [2**64 + 1, 2**64 + 3, -(2**65) - 2]
)
def test_hashes_are_those_that_linux_always_made(signed, unsigned, long):
    for column, exact in (
        (pa.array(signed, pa.int64()), np.array(signed, np.int64).astype(np.longdouble)),
        (pa.array(signed, pa.timestamp("us")), np.array(signed, np.int64).astype(np.longdouble)),
        (pa.array(signed, pa.timestamp("ns")), np.array(signed, np.int64).astype(np.longdouble) / 1000),
        (pa.array(unsigned, pa.uint64()), np.array(unsigned, np.uint64).astype(np.longdouble)),
        (pa.array(map(Decimal, long), pa.decimal128(38, 0)), np.array(list(map(str, long)), np.longdouble)),
    ):
        np.testing.assert_array_equal(to_values(column, "text"), saved_hashes(exact))
        assert np.array_equal(
            np.argsort(to_values(column, "number"), kind="stable"), np.argsort(exact, kind="stable")
        )


def test_no_source_file_uses_a_long_double():
    files = Path(tallwide.__file__).parent.rglob("*.py")
    assert not [it for it in files if "longdouble" in it.read_text()]


def wide_frame(rows=900, seed=0):
    frame, draw = make_frame(rows, seed), np.random.default_rng(seed)
    codes = draw.integers(100, size=rows)
    frame["shop"], frame["serial"] = 2**62 + codes, pd.array(2**60 + draw.integers(40, size=rows)).copy()
    frame["when"] = pd.to_datetime(1_700_000_000 * 10**9 + seed * 10**16 + draw.integers(10**16, size=rows))
    frame["y"] += 3 * (codes % 2) + 3 * (frame.serial % 2**60 > 20).astype(float)
    frame.loc[::9, "serial"] = None
    return frame


@pytest.mark.filterwarnings("error::numpy.exceptions.ComplexWarning")
class TestWideNumbers:
    def test_ids_stay_apart_as_labels_numbers_groups_and_classes(self, monkeypatch):
        monkeypatch.setattr(np, "longdouble", np.float64)
        frame = wide_frame(3000)
        result = tallwide.train(frame, "y", **QUICK, **{"data.categorical": ["shop"]})
        assert "100 levels" in " ".join(result.model.preprocessing().encoding) and result.metrics["rmse"] < 1
        assert tallwide.train(frame, "y", group="shop", **QUICK).rows["test"] > 300
        classes = tallwide.train(frame.assign(y=2**62 + (frame.a > 0)), "y", **QUICK).model
        assert classes.classes == [2**62, 2**62 + 1]

    @pytest.mark.parametrize(
        "settings",
        [
            {"time_column": "when", "segment": "shop", "model": {"rounds": 5, "trend": True}},
            {"model": {"rounds": 5, "crosses": [{"shop": "value", "when": "day"}, {"serial": "range"}]}},
            {"model": "linear", "augment": {"noise": 0.1}, "weight": "shop"},
            {"model": "additive", "preprocess": {"steps": ["date_parts", "yeo_johnson", "impute", "pca"]}},
            {"exposure": "shop", "loss": {"metric": "poisson_deviance"}, "target": "serial"},
            {"task": "classification", "target": "colour", "loss": {"value": "shop"}, "segment": "when"},
            {"treatment": "colour", "control": "red", "model": {"rounds": 5}},
        ],
    )
    def test_every_use_of_a_model_takes_them(self, settings, tmp_path):
        settings = {"target": "y", "train": {"folds": 1}} | settings
        model, new = tallwide.train(wide_frame(), **settings).model, wide_frame(600, seed=1)
        model.export(tmp_path / "model.onnx")
        assert model.monitor(new).to_json() and model.evaluate(new, segment="serial").metrics
        assert len(model.explain(new[:5])) == 5

    def test_studies_and_retraining_take_them(self, tmp_path):
        frame, quick = wide_frame(), QUICK | {"train": {"folds": 1}, "compare": {"folds": 2}}
        assert tallwide.study.local(frame, "y", **quick).segments
        assert tallwide.study.noise(
            frame, "y", on="predictors", study={"models": "boosted", "levels": [0, 1]}, **quick
        ).points
        assert tallwide.study.size(
            frame, "y", study={"models": "boosted", "rows": [100, 200, 400]}, segment="colour", **quick
        ).verdict
        assert tallwide.study.variance(frame, "y", factor=["shop"]).components[0]["share"] > 0.2
        assert tallwide.Preprocessor().fit_transform(frame).notna().all(axis=None)
        (tmp_path / "data").mkdir()
        job = {"data.path": tmp_path / "data", "store.path": tmp_path / "store", "target": "y", **quick}
        for night in range(2):
            wide_frame(seed=night).to_parquet(tmp_path / "data" / f"{night}.parquet")
            result = tallwide.retrain(time_column="when", retrain={"window": "300 days"}, **job)
            assert not result.faults
        assert result.comparison


def test_a_local_cluster_runs_without_forks_hang_ups_or_file_locks(tmp_path):
    """Only tallwide's own modules are told that this is Windows, in every process."""
    (tmp_path / "sitecustomize.py").write_text(
        """
import builtins, types

def without(module, **changed):
    copy = types.ModuleType(module.__name__)
    copy.__getattr__ = lambda name: getattr(object() if name in ABSENT else module, name)
    vars(copy).update(changed)
    return copy

def imported(name, scope=None, *rest, real=builtins.__import__, **more):
    module = real(name, scope, *rest, **more)
    own = (scope or {}).get("__file__") or ""
    if "/pipeline/tallwide/" not in own and "site-packages/tallwide/" not in own:
        return module
    assert name != "fcntl" and "forkserver" not in (name, *(rest[1] or [] if len(rest) > 1 else []))
    return without(module, platform="win32") if name in ("sys", "os", "signal") else module

ABSENT = ("SIGHUP", "register_at_fork", "sched_getaffinity", "geteuid")
builtins.__import__ = imported
"""
    )
    (frame := make_frame()).to_parquet(tmp_path / "data.parquet")
    line = [sys.executable, "-m", "tallwide", "train", "data.parquet", "--target=y", "--out=m", "--workers=2"]
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    done = subprocess.run(
        [*line, "--set=model.rounds=5"], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    expected = tallwide.train(frame, "y", model={"rounds": 5}).model.predict(frame)
    pd.testing.assert_frame_equal(tallwide.load(tmp_path / "m").predict(frame), expected)
