"""What `train` learns, from awkward columns and targets too."""

import decimal
import signal
import threading

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from distributed import get_task_stream

import tallwide
from conftest import QUICK, make_frame, write_parts
from tallwide import InputError


def rmse(model, frame):
    return float(np.sqrt(np.mean((model.predict(frame).prediction - frame.y) ** 2)))


def test_defaults_come_near_the_noise_floor():
    result = tallwide.train(make_frame(4000), "y")
    assert result.task == "regression"
    assert sum(result.rows.values()) == 4000 and result.rows["validation"] > 0
    assert rmse(result.model, make_frame(seed=1)) < 0.34
    assert result.intervals["rmse"]["low"] < result.metrics["rmse"] < result.intervals["rmse"]["high"]


def test_frames_tables_and_files_give_one_model(tmp_path):
    frame, new = make_frame(), make_frame(200, seed=1)
    recoded = frame.assign(colour=pd.Categorical(frame.colour, ["blue", "black", "red", "green"]))
    inputs = [
        frame,
        pa.table(frame),
        dd.from_pandas(frame, 3),
        write_parts(recoded[frame.columns[::-1]], tmp_path, 5),
    ]
    first, *others = (tallwide.train(data, "y", **QUICK).model.predict(new) for data in inputs)
    for other in others:
        pd.testing.assert_frame_equal(first, other)


@pytest.mark.parametrize(
    ("rows", "rare", "settings", "reaches"),
    [
        (3000, False, {}, lambda plan, result: plan["train.folds"] == 5),
        (
            70_000,
            False,
            {"train": {"folds": 1}},
            lambda plan, result: plan["model.crosses"] and plan["model.schedule"] and result.left_out,
        ),
        (
            620_000,
            True,
            {"train": {"block_rows": 100_000}},
            lambda plan, result: plan["train.majority"] and result.learner["blocks"] > 1,
        ),
    ],
    ids=["averaged members", "crosses, screening and tree sizes", "downsampling and blocks"],
)
def test_test_rows_teach_nothing(rows, rare, settings, reaches):
    frame = make_frame(rows).assign(side=np.where(np.arange(rows) % 10, "train", "test"))
    draw = np.random.default_rng(1)
    frame = frame.join(pd.DataFrame(draw.random((rows, 3 if rare else 26))).add_prefix("noise"))
    frame["shop"] = draw.integers(0, 500, rows)
    frame["y"] += 0 if rare else draw.normal(0, 0.4, 500)[frame.shop]
    frame["y"] = frame.y > 3.6 if rare else frame.y
    spoiled = frame.copy()
    spoiled.loc[frame.side == "test", ["a", "b", "colour", "y"]] = [
        1e9,
        np.nan,
        "violet",
        True if rare else -1e6,
    ]
    first, second = (
        tallwide.train(it, "y", split_column="side", importance={"columns": 0}, **settings)
        for it in (frame, spoiled)
    )
    assert reaches({key: it["value"] for key, it in first.plan.items()}, first) and first.plan == second.plan
    pd.testing.assert_frame_equal(
        *(it.model.predict(spoiled[:3000]) for it in (first, second)), check_exact=True
    )


@pytest.mark.parametrize(
    "labels",
    [
        [1, 2],
        [False, True],
        ["no", "yes"],
        [0.0, 1.0],
        [3, 7, 11],
        [b"\xff", b"x"],
        [decimal.Decimal(1), decimal.Decimal(2)],
    ],
)
def test_labels_come_back_as_they_came(labels, tmp_path):
    frame = make_frame(600)
    frame["y"] = [labels[code] for code in pd.qcut(frame.a, len(labels), labels=False)]
    assert tallwide.train(frame, "y", out=tmp_path / "m", **QUICK).task == "classification"
    predictions = tallwide.load(tmp_path / "m").predict(frame)
    assert predictions.prediction.dtype == frame.y.dtype
    assert (predictions.prediction == frame.y).mean() > 0.97
    np.testing.assert_allclose(predictions.filter(like="probability_").sum(axis=1), 1)


def test_unusable_targets_are_skipped_and_counted():
    frame = make_frame(300)
    frame.loc[:2, "y"] = [np.nan, np.inf, -np.inf]
    assert tallwide.train(frame, "y", **QUICK).rows["skipped"] == 3
    for target, message in [(np.nan, "No rows"), ("same", "only one class")]:
        with pytest.raises(InputError, match=message):
            tallwide.train(frame.assign(y=target), "y")
    with pytest.raises(InputError, match="more than 500 classes"):
        tallwide.train(make_frame(600).assign(y=lambda it: "n" + it.y.astype(str)), "y")


@pytest.mark.parametrize(
    "encode",
    [
        lambda step: 1_700_000_000 + step,
        lambda step: pd.array(1_700_000_000 * 10**9 + step, "Int64"),
        lambda step: step.astype(np.uint64) + np.uint64(2**63),
        lambda step: 1 + step * 1e-12,
        lambda step: step * 1e300,
        lambda step: step * 1e-300,
        lambda step: step.astype(np.float16),
        lambda step: [decimal.Decimal(int(each)) / 100 for each in step],
        lambda step: pd.to_timedelta(step, "s"),
        lambda step: pd.Timestamp("2024-01-01") + pd.to_timedelta(step, "ns"),
        lambda step: [bytes([128 + each]) for each in step],
    ],
)
def test_values_of_any_type_keep_their_order(encode):
    step = np.arange(1000) % 10
    frame = pd.DataFrame({"x": encode(step), "y": (step > 4) + step / 10})
    assert rmse(tallwide.train(frame, "y", **QUICK).model, frame) < 0.02


def test_nulls_can_go_either_way_and_infinity_is_the_extreme():
    frame = make_frame(3000)
    frame.loc[::5, ["a", "y"]] = [np.nan, 10.0]
    frame.loc[1, "b"] = np.inf
    model = tallwide.train(frame, "y", **QUICK).model
    assert model.predict(frame[::5]).prediction.mean() == pytest.approx(10, abs=0.1)
    row = frame[2:3]
    for odd, ordinary in [(np.inf, 1e6), (-np.inf, -1e6), (np.nan, frame.b.median())]:
        odd_result, plain_result = (
            model.predict(row.assign(b=it)).prediction.item() for it in (odd, ordinary)
        )
        assert odd_result == pytest.approx(plain_result, abs=0.2 * np.isnan(odd))


def test_date_parts_reach_beyond_the_training_period():
    times = pd.Series(pd.date_range("2022-01-01", periods=9000, freq="97min", tz="America/New_York"))
    frame = pd.DataFrame({"t": times, "y": (times.dt.day_of_week >= 5) * 2.0 + (times.dt.hour >= 18) + 0.5})
    result = tallwide.train(frame, "y", time_column="t")
    assert result.metrics["rmse"] < 0.05
    assert rmse(result.model, frame.assign(t=times.dt.tz_convert("Asia/Tokyo"))) < 0.05


def test_a_column_of_many_meaningless_levels_does_no_harm():
    frame, new = (
        make_frame(4000, seed).assign(shop=np.random.default_rng(seed).permutation(4000) % 1500)
        for seed in (0, 1)
    )
    model = tallwide.train(frame, "y", **{"data.categorical": "shop"}, **QUICK).model
    assert rmse(model, new) < 1.03 * rmse(tallwide.train(frame.drop(columns="shop"), "y", **QUICK).model, new)


def test_useless_columns_are_left_out_and_a_leak_is_named():
    frame = make_frame().assign(
        same="x", code=[f"u{i}" for i in range(2000)], **{"<b>[é] y": lambda it: np.exp(it.y)}
    )
    result = tallwide.train(frame, "y", **QUICK)
    assert result.left_out == {"same": "constant", "code": "an identifier"}
    assert result.suspects == ["<b>[é] y"]
    assert "&lt;b&gt;[é] y" in result.to_html() and "<b>" not in result.to_html()


def test_screening_drops_noise_and_keeps_an_interaction_and_a_rare_flag():
    draw = np.random.default_rng(0)
    frame = pd.DataFrame(
        draw.standard_normal((12_000, 33)), columns=["main", "p", "q", *(f"noise{i}" for i in range(30))]
    )
    frame["flag"] = draw.random(12_000) < 0.005
    frame["y"] = frame.main + np.sign(frame.p * frame.q) + 4 * frame.flag + 0.5 * draw.standard_normal(12_000)
    result = tallwide.train(frame, "y", train={"folds": 1})
    assert {"main", "p", "q", "flag"} <= set(result.predictors)
    assert len(result.left_out) >= 20


def test_weights_change_the_fit_and_the_metrics():
    frame = pd.DataFrame({"x": np.arange(4000) % 2, "y": np.arange(4000) // 2 % 2 + 0.5})
    frame["w"] = np.where(frame.y > 1, 9000.0, 1000.0)
    result = tallwide.train(frame, "y", weight="w", **QUICK)
    assert result.model.predict(frame).prediction.mean() == pytest.approx(1.4, abs=0.02)
    assert result.metrics["rmse"] == pytest.approx(0.3, abs=0.02)
    with pytest.raises(InputError, match="weight column"):
        tallwide.train(frame.assign(w=-1), "y", weight="w")


def test_objectives_and_parameters_pass_through():
    frame = make_frame(4000)
    counts = frame.assign(y=np.random.default_rng(0).poisson(np.exp(frame.a / 2)))
    poisson = (
        tallwide.train(counts, "y", model={"objective": "count:poisson"}).model.predict(counts).prediction
    )
    assert np.abs(np.log(poisson) - frame.a / 2).mean() < 0.15
    upper = {"objective": "reg:quantileerror", "params": {"quantile_alpha": 0.9}}
    assert (
        tallwide.train(frame, "y", model=upper).model.predict(frame).prediction > frame.y
    ).mean() == pytest.approx(0.9, abs=0.04)
    rising = tallwide.train(
        frame, "y", model={"rounds": 20, "params": {"monotone_constraints": {"b": 1}}}
    ).model
    assert rising.predict(
        frame.assign(a=0, idle=0, colour="red").sort_values("b")
    ).prediction.is_monotonic_increasing
    for model, message in [
        ({"params": {"max_dept": 3}}, "max_dept"),
        ({"objective": "count:poisson"}, "negative values"),
    ]:
        with pytest.raises(InputError, match=message):
            tallwide.train(frame, "y", model=model)


def test_noise_smooths_the_model_and_spares_test_rows():
    frame = make_frame(4000)
    noisy = make_frame(seed=1).assign(a=lambda it: it.a + np.random.default_rng(2).standard_normal(len(it)))
    plain = tallwide.train(frame, "y", **QUICK)
    augmented = tallwide.train(frame, "y", augment={"noise": {"a": 1.0}, "copies": 2}, **QUICK)
    assert rmse(augmented.model, noisy) < 0.85 * rmse(plain.model, noisy)
    assert augmented.rows == plain.rows
    assert augmented.metrics["rmse"] == pytest.approx(rmse(augmented.model, make_frame(seed=1)), rel=0.1)


@pytest.mark.parametrize("rows", [3, 12, 100])
def test_tiny_tables_train(rows):
    result = tallwide.train(make_frame(rows), "y")
    assert np.isfinite(result.model.predict(make_frame(5, seed=1)).prediction).all()


def test_the_source_is_read_once_and_the_rows_passed_over_a_few_times(cluster, tmp_path):
    folder = write_parts(make_frame(200_000), tmp_path, 4)
    with get_task_stream(cluster) as stream:
        result = tallwide.train(folder, "y", **QUICK)
    tasks = pd.Series([task["key"].rsplit("-", 5)[0] for task in stream.data]).value_counts()
    assert tasks["ingest"] == 4
    # On each of two workers, a pass each for the keys, the recipe and the test rows; and one matrix.
    assert tasks["_summarise"] == 6 and tasks["hold_block"] == 2
    assert result.rows_used == result.rows["train"]


@pytest.mark.parametrize("lasting", [False, True])
def test_later_rows_decide_whether_time_stays(lasting):
    draw, day = np.random.default_rng(0), np.arange(12_000) // 30
    level = day / 60 if lasting else 1.5 * draw.standard_normal(400)[day]
    at = pd.Timestamp("2023-01-01") + pd.to_timedelta(day, "D")
    frame = make_frame(12_000).assign(at=at, batch=day // 3, y=lambda it: it.y + level)
    result = tallwide.train(frame, "y", time_column="at")
    timeless = tallwide.train(frame, "y", time_column="at", drop=["at", "batch"])
    assert ({"at", "batch"} <= set(result.time_left_out)) != lasting
    # The test rows cross New Year, which training never saw.
    assert "at (month)" in result.time_left_out
    assert result.metrics["rmse"] < (0.5 if lasting else 1.03) * timeless.metrics["rmse"]


def test_screening_keeps_a_column_that_decides_a_rare_segment():
    draw = np.random.default_rng(0)
    frame = pd.DataFrame(draw.standard_normal((150_000, 32), np.float32)).add_prefix("x")
    frame["y"] = (
        3 * frame.x0 + np.where(frame.x1 > 2.9, 4 * np.sign(frame.x2), 0) + draw.normal(size=len(frame))
    )
    result = tallwide.train(frame, "y", model={"rounds": 2}, importance={"columns": 0})
    assert {"x0", "x2"} <= set(result.predictors) and len(result.left_out) > 10


def test_a_small_table_starts_no_process_and_gives_the_clusters_model(shared_client, monkeypatch):
    frame = make_frame()
    with shared_client.as_current():
        on_cluster = tallwide.train(frame, "y")
    monkeypatch.setattr("subprocess.Popen", None)
    here = tallwide.train(frame, "y")
    pd.testing.assert_frame_equal(*(it.model.predict(frame) for it in (here, on_cluster)), check_exact=True)


def test_an_interrupted_job_leaves_no_thread_at_work(request):
    # A process that was started in the background ignores interrupts.
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, usual))
    threading.Timer(1.5, signal.pthread_kill, [threading.get_ident(), signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        tallwide.train(make_frame(), "y", model={"rounds": 10**6, "trend": False})
    working = [it for it in threading.enumerate() if it.name.startswith("tallwide")]
    for thread in working:
        thread.join(20)
    assert not any(it.is_alive() for it in working)
