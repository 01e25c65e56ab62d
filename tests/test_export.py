"""`export` and `predict_one`: the model's graph gives what `predict` does."""

import json
import multiprocessing
import pickle
import subprocess
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from decimal import Decimal
from pathlib import Path
from unittest import mock

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import boxcox1p

import tallwide
from conftest import QUICK, command_json, make_frame, write_parts
from tallwide import InputError, TallwideError
from tallwide.data.values import value_hashes
from tallwide.export import compiling
from tallwide.export.graph import Graph
from tallwide.export.tensor import Tensor
from tallwide.model.level_names import from_bytes, known_levels
from tallwide.preprocess.calendar import with_parts
from tallwide.preprocess.steps.splines import basis
from tallwide.settings import catalogue

CROSSES = [
    {"colour": "value", "town": "value"},
    {"size": "value", "when": "day of week"},
    {"a": "range", "when": "week"},
    {"zip": "value"},
]


def awkward_frame(rows=1200, seed=0):
    frame, draw = make_frame(rows, seed), np.random.default_rng(seed + 100)
    frame["town"] = [f"tøwn {it}" for it in draw.zipf(1.5, rows) % (60 + seed)]
    frame["size"], frame["flag"] = draw.integers(-3, 6, rows) / 2, draw.random(rows) < 0.3
    frame["zip"] = draw.integers(10_000, 10_012 + seed, rows)
    frame["fine"] = 1e9 + draw.random(rows)
    hours = pd.to_timedelta(draw.integers(0, 9_000 * 3_600, rows), "s")
    frame["when"] = (pd.Timestamp("2023-01-01", tz="UTC") + hours).tz_convert("America/New_York")
    frame["y"] += frame.a * frame.b + frame["size"] + frame.when.dt.hour / 8 + (frame.fine - 1e9)
    frame["years"] = draw.uniform(0.1, 2, rows)
    for name in ("b", "colour", "when", "size"):
        frame[name] = frame[name].mask(draw.random(rows) < 0.05)
    return frame


def trained(frame, target="y", **settings):
    model, train = QUICK["model"] | settings.pop("model", {}), QUICK["train"] | settings.pop("train", {})
    if model.get("kind", "boosted") != "boosted":
        model = {name: it for name, it in model.items() if name in ("kind", "crosses")}
    labels = [it for it in ("zip", "big") if it in getattr(frame, "columns", [])]
    options = QUICK | {"model": model, "train": {"folds": 1} | train, "data.categorical": labels}
    return tallwide.train(frame, target, **options, **settings).model


def run_file(path, frame):
    """As the page on serving says to."""
    session, fed = onnxruntime.InferenceSession(path), {}
    for it in session.get_inputs():
        column = frame[it.name if it.name in frame else it.name.removeprefix("input_")]
        if it.type == "tensor(string)":
            fed[it.name] = column.to_numpy(object)
        elif column.dtype.kind == "M":
            fed[it.name] = ((column - pd.Timestamp(0, tz=column.dt.tz)) / pd.Timedelta("1s")).to_numpy(float)
        else:
            fed[it.name] = column.to_numpy(float)
    return pd.DataFrame(
        dict(zip([it.name for it in session.get_outputs()], session.run(None, fed), strict=True))
    )


def assert_same(found, expected):
    pd.testing.assert_frame_equal(
        found, expected.reset_index(drop=True), check_dtype=False, rtol=1e-6, atol=1e-6
    )


def assert_served_alike(model, new, folder):
    model.export(folder / "model.onnx")
    onnx.checker.check_model(folder / "model.onnx", full_check=True)
    expected = model.predict(new)
    assert_same(run_file(folder / "model.onnx", new), expected)
    records = new[:60].astype(object).where(new[:60].notna(), None).to_dict("records")
    with mock.patch.object(model, "predict", side_effect=AssertionError("the slow way")):
        assert_same(pd.DataFrame(map(model.predict_one, records)), expected[:60])


def with_target(frame, target):
    return frame.assign(
        y={
            "number": frame.y,
            "count": np.rint(np.exp(frame.y / 3) * frame.years),
            "share": 1 / (1 + np.exp(-frame.y / 3)),
            "two": np.where(frame.y > 2, "yes", "no"),
            "three": np.digitize(frame.y, [1, 3]),
        }[target]
    )


CASES = {
    "trend and crosses": ("number", {"model": {"trend": True, "crosses": CROSSES, "rounds": 400}}),
    "members": ("two", {"train": {"folds": 2}, "model": {"trend": True}, "predict": {"threshold": 0.3}}),
    "classes": (
        "three",
        {"task": "classification", "model": {"trend": True, "crosses": CROSSES[:2], "rounds": 140}},
    ),
    "costs": ("two", {"loss": {"value": "years"}}),
    "sampled down": ("two", {"train": {"majority": 1}}),
    "exposure": ("count", {"exposure": "years"}),
    "quantile": ("number", {"loss": {"quantile": 0.9}}),
    "pruned": ("number", {"model": {"params": {"gamma": 5, "num_parallel_tree": 2}}}),
    "logistic objective": ("share", {"model": {"objective": "reg:logistic"}}),
    "blend": ("number", {"blend": [{"model": {"kind": "linear"}}]}),
    "forest": ("three", {"task": "classification", "model": {"kind": "forest"}}),
    "tree": ("number", {"model": {"kind": "tree"}}),
    "linear": ("two", {"model": {"kind": "linear"}}),
    "additive": ("number", {"model": {"kind": "additive"}}),
    "pls": ("three", {"task": "classification", "model": {"kind": "pls"}}),
    "no interval": ("number", {"split": {"validation": 0}}),
}


@pytest.mark.parametrize("case", CASES)
def test_each_kind_of_model_is_served_alike(case, tmp_path):
    target, settings = CASES[case]
    model = trained(with_target(awkward_frame(), target), **settings)
    assert_served_alike(model, awkward_frame(800, seed=5), tmp_path)


@pytest.mark.parametrize("step", catalogue.names(catalogue.STEPS))
def test_each_step_is_served_alike(step, tmp_path):
    steps = [{"kind": step} | ({"country": "US"} if step == "holidays" else {})]
    model = trained(awkward_frame(500), preprocess={"steps": steps}, model={"kind": "linear"})
    assert_served_alike(model, awkward_frame(300, seed=5), tmp_path)


def test_uplift_is_served_alike(tmp_path):
    frame = make_frame(3000).assign(arm=np.tile(["none", "mail", "call"], 1000))
    frame["y"] += 2 * (frame.arm == "mail") * frame.a
    uplift = {"treatment": "arm", "control": "none", "cost": 0.5, "value": 1}
    model = trained(frame, uplift=uplift)
    assert set(model.predict(frame).contact) >= {"none", "mail"}
    assert_served_alike(model, make_frame(300, seed=1), tmp_path)


def test_a_column_that_only_a_cross_uses_is_served_alike(tmp_path):
    frame = make_frame(2000).assign(visitor=[f"v{it % 1960}" for it in range(2000)])
    model = trained(frame, model={"crosses": [{"visitor": "value"}]}, group=False)
    assert known_levels(model._ensemble)["visitor"] is None
    assert_served_alike(model, frame, tmp_path)


def both_ways(function, values):
    graph = Graph(["x", "y"])
    traced = function(Tensor(graph, values[:0], graph.input("x", values.dtype)))
    content = graph.model({"y": (traced.name, traced.dtype)}, {}).SerializeToString()
    return compiling.open_session(content).run(None, {"x": values})[0], function(values)


@given(st.lists(st.floats(), min_size=1))
def test_any_double_hashes_alike(values):
    np.testing.assert_array_equal(*both_ways(value_hashes, np.array(values)))


@given(st.lists(st.floats(allow_nan=False), unique=True, min_size=1), st.sampled_from(["left", "right"]))
def test_positions_among_edges_are_alike(edges, side):
    values = np.r_[edges, np.nextafter(edges, 0), np.nan]
    np.testing.assert_array_equal(*both_ways(lambda it: np.searchsorted(np.sort(edges), it, side), values))


@pytest.mark.parametrize("power", [-2.5, 0, 1e-9, 0.7, 4.5])
def test_powers_and_splines_are_alike(power):
    values = np.r_[0, np.geomspace(1e-18, 1e18, 73), np.inf, np.nan]
    found = both_ways(lambda it: boxcox1p(it, np.where(it < 0, 0, power)), values)
    np.testing.assert_allclose(*found, rtol=1e-12)
    knots = np.pad([0, 1, 1.5, 7], 3, mode="edge")
    np.testing.assert_allclose(
        *both_ways(lambda it: basis(it, knots, 3)[:, 2], np.arange(29) / 4), atol=1e-12
    )


@pytest.mark.parametrize("zone", [None, "Europe/London", "Australia/Lord_Howe", "+05:45"])
def test_date_parts_are_arrows_in_numpy_and_in_the_graph(zone):
    spring = pd.date_range("2024-03-30", "2024-04-08", freq="15min").as_unit("us").asi8
    ticks = np.r_[spring, spring - 1, np.random.default_rng(0).integers(-4e15, 7e15, 2000)]
    local = pc.local_timestamp(pa.array(ticks, pa.timestamp("us", zone)))
    expected = {
        it: pc.call_function(it.replace(" ", "_"), [local]) for it in ("month", "day of week", "day of year")
    }
    expected["time of day"] = pc.hour(local).to_numpy() + pc.minute(local).to_numpy() / 60
    for part, wanted in expected.items():
        found = both_ways(lambda it, part=part: with_parts({"t": it}, {"t": zone})[f"t\0{part}"], ticks * 1.0)
        np.testing.assert_array_equal(*found)
        np.testing.assert_allclose(found[0], wanted, rtol=1e-6)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved") / "model"
    trained(awkward_frame(), model={"crosses": CROSSES, "trend": True}, out=folder)
    return folder


@pytest.fixture(scope="module")
def model(saved):
    return tallwide.load(saved)


@pytest.fixture
def record():
    return awkward_frame(20, seed=5).dropna().to_dict("records")[0]


def test_the_file_runs_with_only_onnxruntime_and_numpy(saved, model, tmp_path):
    result = command_json("export", saved, "--out", tmp_path / "model.onnx")
    assert result["largest_difference"] < 1e-6
    assert {"name": "when", "holds": "seconds since 1970"} in result["inputs"]
    new = awkward_frame(50, seed=5)
    seconds = (new.when - pd.Timestamp(0, tz="UTC")).dt.total_seconds()
    rows = new.assign(when=seconds, colour=new.colour.fillna("")).to_dict("list")
    # Only these two, and what they need, can be imported.
    (tmp_path / "bare").mkdir()
    site = Path(np.__file__).parent.parent
    for path in (*site.glob("numpy*"), *site.glob("onnxruntime*")):
        (tmp_path / "bare" / path.name).symlink_to(path)
    script = """
import json, sys
sys.path.append("bare")
import numpy as np, onnxruntime
session, rows = onnxruntime.InferenceSession("model.onnx"), json.load(sys.stdin)
types = {it.name: object if "string" in it.type else float for it in session.get_inputs()}
fed = {name: np.array(rows[name], it) for name, it in types.items()}
found = zip(session.get_outputs(), session.run(None, fed))
print(json.dumps({it.name: got.tolist() for it, got in found}))
"""
    line = [sys.executable, "-I", "-S", "-c", script]
    done = subprocess.run(line, input=json.dumps(rows), cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert_same(pd.DataFrame(json.loads(done.stdout)), model.predict(new))
    assert len(run_file(tmp_path / "model.onnx", new[:0])) == 0


def test_a_graph_that_differs_writes_nothing_and_is_not_used(saved, record, tmp_path):
    from tallwide.export import trees

    model, real = tallwide.load(saved), trees._ensemble
    with mock.patch.object(trees, "_ensemble", lambda *given: real(*given[:-1], "BRANCH_LEQ")):
        with pytest.raises(TallwideError, match="differs on"):
            model.export(tmp_path / "model.onnx")
        with pytest.warns(UserWarning, match="slower"):
            assert model.predict_one(record) == model.predict([record])[0]
    assert not list(tmp_path.iterdir())


def test_only_our_own_file_is_replaced(model, tmp_path):
    model.export(out := tmp_path / "model.onnx")
    with pytest.raises(InputError, match="--overwrite"):
        model.export(out)
    assert "trial rows" in repr(model.export(out, overwrite=True))


@pytest.mark.parametrize("kind", ["knn", "svm", "neural"])
def test_other_learners_are_refused_by_name_and_still_score_a_record(kind, tmp_path):
    model = trained(frame := make_frame(200), model={"kind": kind})
    with pytest.raises(InputError, match=f"'{kind}' model cannot be exported"):
        model.export(tmp_path / "model.onnx")
    assert model.predict_one(frame.iloc[0].to_dict())["prediction"] == pytest.approx(
        model.predict(frame).prediction[0]
    )


def test_levels_are_kept_for_the_rows_learned_and_no_others(cluster, tmp_path):
    frame = make_frame(9000).assign(side=np.tile(["train", "train", "test"], 3000))
    frame["shop"] = frame.side + np.random.default_rng(0).integers(700, size=9000).astype(str)
    trained(
        write_parts(frame, tmp_path / "data", 5), split_column="side", group=False, out=tmp_path / "model"
    )
    kept = set(from_bytes((tmp_path / "model" / "levels.arrow").read_bytes())["shop"].to_pylist())
    assert kept == set(frame.shop[frame.side == "train"])
    assert_served_alike(tallwide.load(tmp_path / "model"), frame, tmp_path)


def test_a_model_without_its_levels_needs_data_that_holds_them(tmp_path):
    model = trained(frame := make_frame(), train={"keep_levels": False}, out=tmp_path / "model")
    assert not (tmp_path / "model" / "levels.arrow").exists()
    with pytest.raises(InputError, match="only hashes of the levels of 'colour'"):
        model.export(out := tmp_path / "model.onnx")
    with pytest.raises(InputError, match="lacks 1 of the levels of 'colour'"):
        model.export(out, data=frame[frame.colour != "red"])
    command_json("export", tmp_path / "model", write_parts(frame, tmp_path / "data", 2), "--out", out)
    assert_same(run_file(out, frame), model.predict(frame))


def test_awkward_names_and_levels(tmp_path):
    draw = np.random.default_rng(0)
    frame = make_frame(900).rename(columns={"a": "prediction", "b": "_1", "idle": "a b/c"})
    frame["colour"] = frame.colour.map({"red": "", "green": "None", "blue": "nan"})
    frame["big"] = 2**60 + draw.integers(5, size=900)
    frame["y"] = np.where(frame.y + frame.big % 5 > 2, date(2020, 1, 1), date(2021, 1, 1)).astype(str)
    model = trained(frame)
    inputs = {it["name"]: it for it in model.export(tmp_path / "model.onnx").inputs}
    assert (inputs["colour"]["null"], inputs["big"]["holds"]) == ("<NA>", "string")
    fed = frame.assign(colour=frame.colour.fillna("<NA>"), big=frame.big.astype(str))
    assert_same(run_file(tmp_path / "model.onnx", fed), model.predict(frame))
    assert "input_prediction" in inputs


ODD_VALUES = [
    ("a", None), ("a", np.inf), ("a", 3), ("a", "1.5"), ("a", Decimal("0.1")), ("a", pd.NA), ("a", 2**60),
    ("a", np.float32(0.1)), ("flag", 1), ("zip", 10_003.0), ("zip", "10003"), ("zip", 7), ("colour", np.nan),
    ("colour", ""), ("colour", "None"), ("colour", "new"), ("when", None), ("when", pd.NaT),
    ("when", "2023-03-12T07:30:00Z"), ("when", "2023-11-05 01:30-05:00"), ("when", "9999-01-01T00:00Z"),
]  # fmt: skip


@pytest.mark.parametrize(("name", "value"), ODD_VALUES)
def test_one_record_is_read_as_predict_reads_it(model, record, name, value):
    record |= {name: value, "unused": object()}
    assert_same(pd.DataFrame([model.predict_one(record)]), pd.DataFrame(model.predict([record])))


@pytest.mark.parametrize(
    ("change", "message"),
    [({"a": "high"}, "must hold numbers"), ({"colour": 3}, "held text"), ({"when": "2023-01-01"}, "zone")],
)
def test_a_bad_record_is_refused(model, record, change, message):
    with pytest.raises(InputError, match=message):
        model.predict_one(record | change)
    del record["a"]
    with pytest.raises(InputError, match="needs 'a'"):
        model.predict_one(defaultdict(float, record))


def test_dicts_come_back_as_dicts(model):
    new = awkward_frame(8, seed=5)
    expected = model.predict(new)
    assert model.predict(new.to_dict("records")) == expected.to_dict("records")
    assert model.predict(new.to_dict("list")) == expected.to_dict("list")
    assert model.predict(new.iloc[0].to_dict(), keep="a") == {"a": new.a[0], **expected.iloc[0]}
    assert model.predict([]) == []
    with pytest.raises(InputError, match="The model needs 'a'"):
        model.predict({"age": 40})


def test_numbers_that_training_read_from_text_may_be_text(tmp_path):
    frame = make_frame(500).assign(
        a=lambda it: it.a.round(4).astype(str), n=lambda it: (it.y // 1).astype(int).astype(str)
    )
    model, records = trained(frame), frame[:20].to_dict("records")
    expected = model.predict(frame[:20])
    with mock.patch.object(model, "predict", side_effect=AssertionError("the slow way")):
        assert_same(pd.DataFrame(map(model.predict_one, records)), expected)


def test_structs_and_vectors_in_a_record():
    frame = make_frame(500)
    nested = pd.DataFrame(
        {"v": frame[["a", "idle"]].values.tolist(), "s": frame[["b", "colour"]].to_dict("records")}
    )
    model, record = trained(nested.assign(y=frame.y)), nested.iloc[3].to_dict()
    expected = model.predict(nested).iloc[3].to_dict()
    with mock.patch.object(model, "predict", side_effect=AssertionError("the slow way")):
        assert model.predict_one(record) == pytest.approx(expected)
    with pytest.raises(InputError, match="vector of 2"):
        model.predict_one(record | {"v": [1.0, 2.0, 3.0]})


def test_records_are_safe_under_threads_forks_and_pickling(saved):
    model, records = tallwide.load(saved), awkward_frame(400, seed=5).dropna().to_dict("records")
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(model.predict_one, records))
        assert_same(pd.DataFrame(found), pd.DataFrame(model.predict(records)))
        # The others are still scoring when the process forks.
        busy = pool.map(model.predict_one, records * 5)
        fork = multiprocessing.get_context("fork")
        answers = fork.Queue()
        children = [fork.Process(target=lambda: answers.put(model.predict_one(records[0]))) for _ in range(3)]
        for child in children:
            child.start()
        assert [answers.get(timeout=30) for _ in children] == [found[0]] * 3
        assert list(busy) == found * 5
    assert pickle.loads(pickle.dumps(model)).predict_one(records[0]) == found[0]
