"""Categories at full strength: crosses, whole numbers as codes, and very many levels."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tallwide
from conftest import write_parts
from tallwide.preprocess import many_levels
from tallwide.preprocess.cell_means import CellSums, Prior, cell_amounts
from tallwide.summaries import merge

ONE_FIT = {"train": {"folds": 1}, "importance": {"columns": 0}}


def trips(rows=24_000):
    """Each route has a level of its own, and so has each day in each town. The noise is 0.5."""
    draw = np.random.default_rng(0)
    start, end, day = (draw.integers(0, it, rows) for it in (30, 30, 40))
    frame = pd.DataFrame(
        {"start": np.char.mod("s%d", start), "end": np.char.mod("e%d", end), "x": draw.normal(size=rows)}
    )
    frame["at"] = pd.Timestamp("2024-01-01", tz="Asia/Tokyo") + pd.to_timedelta(day + draw.random(rows), "D")
    effects = draw.normal(size=(30, 30))[start, end] + draw.normal(size=(30, 40))[start, day]
    return frame.assign(y=2 * frame.x + effects + draw.normal(0, 0.5, rows))


def crosses(result):
    return result.plan["model.crosses"]["value"]


def test_crosses_are_found_saved_and_the_same_anywhere(shared_client, tmp_path):
    frame = trips()
    found = tallwide.train(frame, "y", out=tmp_path / "m", **ONE_FIT)
    assert {"end": "value", "start": "value"} in crosses(found)
    assert {"at": "day", "start": "value"} in crosses(found) and "Future rows" in found.notes[-1]
    assert found.metrics["rmse"] < 0.66
    with shared_client.as_current():
        files = write_parts(frame.sort_values("y"), tmp_path / "sorted", 3)
        others = [
            tallwide.train(files, "y", **ONE_FIT),
            tallwide.train(files, config=tmp_path / "m/plan.toml"),
        ]
    expected = tallwide.load(tmp_path / "m").predict(frame[:1000])
    for other in others:
        pd.testing.assert_frame_equal(other.model.predict(frame[:1000]), expected, check_exact=True)
    assert found.model.predict(frame[:1]).prediction[0] == pytest.approx(expected.prediction[0])


def test_future_rows_lose_only_the_spans_of_time():
    frame = trips()
    is_past = frame["at"] < frame["at"].quantile(0.75)
    future = tallwide.train(frame[is_past], "y", **ONE_FIT).model.evaluate(frame[~is_past])
    by_time = tallwide.train(frame, "y", time_column="at", **ONE_FIT)
    assert crosses(by_time)[0] == {"end": "value", "start": "value"} and "'day'" not in str(crosses(by_time))
    # The noise and the unknown days leave 1.12, and without the routes it would be 1.5.
    assert max(future.metrics["rmse"], by_time.metrics["rmse"]) < 1.27


def test_a_cross_of_noise_is_not_chosen_and_leaks_nothing_if_forced():
    frame = trips(12_000).assign(y=lambda it: np.random.default_rng(1).normal(size=len(it)))
    forced = {"crosses": [{"start": "value", "end": "value", "at": "week"}], "rounds": 30, "max_depth": 3}
    assert crosses(tallwide.train(frame, "y", **ONE_FIT)) == []
    assert tallwide.train(frame, "y", model=forced, **ONE_FIT).metrics["rmse"] < 1.04


def test_whole_numbers_are_used_as_codes_where_that_helps():
    draw = np.random.default_rng(0)
    frame = pd.DataFrame({"store": draw.integers(0, 1000, 20_000), "x": draw.normal(size=20_000)})
    frame["y"] = frame.x + 2 * draw.normal(size=1000)[frame.store] + draw.normal(size=20_000)
    result = tallwide.train(frame, "y", **ONE_FIT)
    assert crosses(result)[0] == {"store": "value"} and result.metrics["rmse"] < 1.15


def test_levels_learned_a_range_at_a_time_are_as_good_and_the_rarest_go_first(monkeypatch):
    draw = np.random.default_rng(0)
    user = (6000 * draw.random(60_000) ** 2).astype(int)
    frame = pd.DataFrame(
        {"user": np.char.mod("u%d", user), "y": draw.normal(size=6000)[user] + draw.normal(size=60_000)}
    )

    def fit():
        result = tallwide.train(frame, "y", model={"rounds": 30, "max_depth": 3, "crosses": []}, **ONE_FIT)
        return int(result.preprocessing[0]["encoding"].split()[0].replace(",", "")), result.metrics["rmse"]

    at_once = fit()
    monkeypatch.setattr(many_levels, "_SUMS_AT_ONCE", 10_000)
    in_ranges = fit()
    monkeypatch.setattr(many_levels, "MAX_LEVELS", 1000)
    capped = fit()
    assert in_ranges[0] > 0.9 * at_once[0] and in_ranges[1] == pytest.approx(at_once[1], rel=0.01)
    # A thousand levels drawn at random would hold a sixth of the rows, and leave 1.36.
    assert 600 < capped[0] < 1200 and capped[1] < 1.32


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 7), st.integers(-3, 3)), min_size=2), st.data())
def test_means_without_a_fold_match_pandas_however_the_rows_are_split(rows, data):
    frame, cut = pd.DataFrame(rows, columns=["cell", "fold", "y"]), data.draw(st.integers(0, len(rows)))
    parts = (
        CellSums.of(
            it.cell.to_numpy("u8") << np.uint64(3),
            it.fold.to_numpy("u8"),
            cell_amounts(np.ones(len(it)), it.y.to_numpy(float)[None]),
        )
        for it in (frame[:cut], frame[cut:])
    )
    found = merge(*parts).means(Prior(np.array([0.5]), np.array([2.0])))
    for fold in range(8):
        others = (frame.y - 0.5)[frame.fold != fold].groupby(frame.cell).agg(["sum", "count"])
        others = others.reindex(found.cells, fill_value=0)
        assert found.other_means[0, fold] == pytest.approx(others["sum"] / (others["count"] + 2), abs=1e-6)
        assert found.other_rows[fold].tolist() == others["count"].tolist()


def test_fractions_fall_in_the_same_cells_in_either_precision():
    draw = np.random.default_rng(0)
    price, size = draw.integers(0, 60, (2, 3000))
    frame = pd.DataFrame(
        {"price": price / 10, "size": size / 10, "y": draw.normal(size=(60, 60))[price, size // 20]}
    )
    model = {"crosses": [{"price": "value", "size": "range"}], "rounds": 20}
    fitted = tallwide.train(frame.astype("float32"), "y", model=model, **ONE_FIT).model
    single, double = (fitted.predict(frame.astype(it)).prediction for it in ("float32", "float64"))
    assert single.tolist() == double.tolist()
