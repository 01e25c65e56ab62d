"""One contract for every preprocessing step, and each against a reference."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from sklearn.preprocessing import PowerTransformer

import tallwide
from conftest import make_frame
from tallwide import InputError
from tallwide.preprocess.step import apply_steps
from tallwide.settings import catalogue

PLAIN = {"model": {"kind": "linear", "penalty": 1}, "split": {"test": 0}, "importance": {"columns": 0}}


def made_by(steps, frame, **preprocess):
    """The last step's outputs for the frame's own rows."""
    model = tallwide.train(frame, "y", preprocess={"steps": steps, **preprocess}, **PLAIN).model
    fitted = model._ensemble.members[0].recipe.steps
    columns = apply_steps(fitted, {name: frame[name].to_numpy() for name in frame})
    return np.column_stack([columns[name] for name in fitted[-1].outputs])


def skewed(rows=3000):
    draw = np.random.default_rng(0)
    values = np.exp(draw.standard_normal((rows, 4)) @ draw.standard_normal((4, 4)) / 3) - 1
    return pd.DataFrame(values, columns=list("pqrs")).assign(y=draw.standard_normal(rows))


@pytest.mark.parametrize("kind", catalogue.names(catalogue.STEPS))
def test_contract(kind, tmp_path):
    """Awkward columns pass, test rows and row order teach nothing, and the saved step is the fitted one."""
    frame = make_frame(900).assign(
        twin=lambda it: it.a * 2, flag=np.arange(900) == 7, side=["train", "train", "test"] * 300
    )
    frame["when"] = pd.Timestamp("2024-01-01", tz="Asia/Tokyo") + pd.to_timedelta(np.arange(900), "D")
    frame.loc[::7, ["b", "colour", "when"]] = None
    frame.loc[3, "idle"] = np.inf
    spoiled = frame.assign(a=frame.a.where(frame.side == "train", 1e6))[::-1]
    settings = {"model": "boosted" if kind < "p" else "linear", "split_column": "side", "train": {"folds": 1}}
    settings["preprocess"] = {"steps": [{"kind": kind} | ({"country": "JP"} if kind == "holidays" else {})]}
    first, second = (
        tallwide.train(frame, "y", out=tmp_path / "m", **settings),
        tallwide.train(spoiled, "y", **settings),
    )
    assert [it["step"] for it in first.steps] == [kind] and kind in first.to_html()
    assert first.metrics["rmse"] < 0.75 * first.baseline["rmse"]
    predictions = tallwide.load(tmp_path / "m").predict(frame)
    assert np.isfinite(predictions.prediction).all()
    with pytest.raises(InputError, match="zone"):
        first.model.predict(frame.assign(when=frame.when.dt.tz_localize(None)))
    pd.testing.assert_frame_equal(predictions, second.model.predict(frame))


def test_scaling_and_imputing_across_the_cluster(cluster):
    frame = skewed(130_000)
    frame.loc[::3, "p"] = np.nan
    filled = frame.drop(columns="y").pipe(lambda it: it.fillna(it.median()))
    np.testing.assert_allclose(
        made_by(["impute", "center_scale"], frame),
        (filled - filled.mean()) / filled.std(),
        atol=0.01,
        rtol=0.002,
    )


def test_yeo_johnson_matches_scikit_learn():
    expected = PowerTransformer(standardize=False).fit_transform(skewed().drop(columns="y"))
    np.testing.assert_allclose(made_by(["yeo_johnson"], skewed()), expected, atol=1e-5)


def test_pca_matches_dask_ml_and_spatial_sign_gives_unit_rows():
    from dask_ml.decomposition import PCA

    scaled = skewed().drop(columns="y").pipe(lambda it: (it - it.mean()) / it.std()).to_numpy()
    expected = PCA(2, svd_solver="full").fit_transform(da.from_array(scaled, (1000, 4))).compute()
    np.testing.assert_allclose(
        np.abs(made_by([{"kind": "pca", "components": 2}], skewed())), np.abs(expected), atol=1e-6
    )
    np.testing.assert_allclose(np.linalg.norm(made_by(["pca", "spatial_sign"], skewed()), axis=1), 1)


def test_rows_without_a_target_inform_the_steps_only_if_asked():
    frame = skewed().assign(y=lambda it: it.y.where(it.p < 0))
    assert abs(made_by(["center_scale"], frame, unlabelled=True)[:, 0].mean()) < 1e-6
    assert made_by(["center_scale"], frame)[:, 0].mean() > 1
    result = tallwide.train(frame, "y", preprocess={"unlabelled": True}, model="linear")
    assert result.rows["skipped"] == frame.y.isna().sum() and sum(result.rows.values()) == len(frame)


def test_filters_say_what_they_dropped():
    frame = make_frame().assign(twin=lambda it: it.a + it.b / 9, flag=np.arange(2000) % 50 == 0)
    left_out = tallwide.train(
        frame, "y", preprocess={"steps": ["near_zero_variance", "correlation"]}, **PLAIN
    ).left_out
    assert left_out == {"flag": "filtered by near_zero_variance", "twin": "filtered by correlation"}


def test_holidays_reach_years_not_trained_on():
    days = pd.date_range("2015-01-01", "2024-12-31")
    frame = pd.DataFrame(
        {
            "day": days,
            "y": 0.5 + ((days.month == 11) & (days.day_of_week == 3) & (days.day > 21) & (days.day < 29)),
        }
    )
    model = tallwide.train(frame, "y", preprocess={"steps": [{"kind": "holidays", "country": "US"}]}).model
    thanksgiving, week_before = model.predict(
        pd.DataFrame({"day": pd.to_datetime(["2030-11-28", "2030-11-21"])})
    ).prediction
    assert thanksgiving > 1.1 and week_before < 0.7


def test_bad_steps_are_named():
    for steps, message in [
        (["pcaa"], "Did you mean 'pca'"),
        ([{"kind": "pca", "component": 2}], "Did you mean 'components'"),
        ([{"kind": "impute", "columns": "aa"}], "not a predictor"),
        ([{"kind": "holidays", "country": "Narnia"}], "no calendar"),
    ]:
        with pytest.raises(InputError, match=message):
            tallwide.train(make_frame(100), "y", preprocess={"steps": steps})
