"""`Regressor`, `Classifier`, `Preprocessor` and augmentation, in scikit-learn's and dask-ml's own tools."""

import os
import pickle
from unittest import mock

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from dask_ml.wrappers import ParallelPostFit
from sklearn.inspection import partial_dependence
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import tallwide
from conftest import make_frame, write_parts
from tallwide import Classifier, InputError, Preprocessor, Regressor

QUICK = {"rounds": 15, "learning_rate": 0.4, "max_depth": 3, "model": {"trend": False}}
QUICK["settings"] = {"train": {"folds": 1, "predictors": "all"}}
EXCEPTIONS = {
    "check_sample_weight_equivalence_on_dense_data": "Bins, samples and penalties follow the number of rows."
}


@pytest.fixture(autouse=True)
def no_default_client(request):
    if "cluster" in request.fixturenames:
        yield
        return
    with mock.patch("tallwide.execution.session.LocalCluster", side_effect=AssertionError("a cluster")):
        yield


@pytest.mark.parametrize("estimator", [Regressor(**QUICK), Classifier(**QUICK), Preprocessor()], ids=type)
def test_scikit_learns_own_checks(estimator):
    results = check_estimator(estimator, expected_failed_checks=EXCEPTIONS, on_fail=None, on_skip=None)
    assert len(results) > 40
    assert {it["check_name"]: str(it["exception"]) for it in results if it["status"] == "failed"} == {}


@pytest.fixture(scope="module")
def rows():
    frame = make_frame(900)
    return frame.drop(columns="y"), frame.y


def test_every_kind_of_input_gives_the_model_that_train_does(rows, cluster):
    X, y = rows
    weights = np.arange(900) % 3 + 1.0
    settings = {"model": {"rounds": 15, "learning_rate": 0.4, "max_depth": 3, "trend": False}} | QUICK[
        "settings"
    ]
    frame = X.assign(y=y, y_weight=weights)
    model = tallwide.train(frame, "y", weight="y_weight", split={"test": 0}, **settings).model
    expected, lazy = model.predict(X).prediction, dd.from_pandas(X, 3)
    for given in (
        (X.set_axis(X.index[::-1]), y, weights),
        (pl.from_pandas(X), pl.from_pandas(y), list(weights)),
        (lazy, dd.from_pandas(y, 5), da.from_array(weights, 200)),
        (lazy, y.to_numpy(), weights),
    ):
        found = Regressor(**QUICK).fit(*given).predict(given[0])
        assert isinstance(found, da.Array if given[0] is lazy else np.ndarray)
        np.testing.assert_array_equal(found, expected)
    with pytest.raises(InputError, match="900 rows"):
        Regressor(**QUICK).fit(lazy, y[1:])


def test_classes_keep_their_type_and_order_on_dask_arrays_and_mixed_lists(rows, cluster):
    X, labels = rows[0].to_numpy(), np.array(["low", "mid", "high"])[np.digitize(rows[1], [-0.5, 1])]
    fitted = Classifier(**QUICK).fit(X.tolist(), labels)
    assert list(fitted.classes_) == ["high", "low", "mid"] and fitted.score(X, labels) > 0.8
    np.testing.assert_array_equal(fitted.classes_[fitted.predict_proba(X).argmax(axis=1)], fitted.predict(X))
    numbers, rare_first = X[:, :3].astype(float), np.where(rows[1] > 1.5, "a", "b")
    local = Classifier(**QUICK).fit(numbers, rare_first)
    lazy = da.from_array(numbers, (250, 2))
    spread = Classifier(**QUICK).fit(lazy, da.from_array(rare_first, 100))
    assert spread.predict_proba(lazy).shape == (900, 2)
    np.testing.assert_array_equal(spread.predict_proba(lazy), local.predict_proba(numbers))
    assert local.predict_proba(numbers)[:, 0].mean() == pytest.approx((rare_first == "a").mean(), abs=0.02)


def test_they_work_in_scikit_learns_tools(rows):
    X, y = rows
    pipeline = make_pipeline(Preprocessor(), Regressor(**QUICK))
    assert cross_val_score(pipeline, X, y, cv=3).min() > 0.8
    search = GridSearchCV(Classifier(**QUICK), {"rounds": [1, 15]}, cv=2, scoring="neg_log_loss").fit(
        X, y > 0
    )
    assert search.best_params_ == {"rounds": 15}
    fitted = pickle.loads(pickle.dumps(Regressor(**QUICK).fit(X, y)))
    curve = partial_dependence(fitted, X, ["a"], grid_resolution=8)
    assert np.polyfit(curve["grid_values"][0], curve["average"][0], 1)[0] == pytest.approx(1, abs=0.15)
    levels = partial_dependence(fitted, X, ["colour"], categorical_features=["colour"])
    assert list(levels["grid_values"][0][levels["average"][0].argsort()]) == ["blue", "green", "black", "red"]
    assert fitted.model_.predict_one(X.iloc[0].to_dict())["prediction"] == fitted.predict(X)[0]


def test_they_work_in_dask_mls_tools(rows, cluster):
    from dask_ml.model_selection import GridSearchCV

    X, y = rows
    wrapped = ParallelPostFit(Classifier(**QUICK)).fit(X, y > 0)
    np.testing.assert_array_equal(
        wrapped.predict_proba(dd.from_pandas(X, 3)).compute(), wrapped.predict_proba(X)
    )
    numbers = X.to_numpy()[:, :3].astype(float)
    wrapped = ParallelPostFit(Regressor(**QUICK)).fit(numbers, y)
    np.testing.assert_array_equal(wrapped.predict(da.from_array(numbers, (300, 3))), wrapped.predict(numbers))
    # Each fit is a task, and more of them wait than there are threads.
    search = GridSearchCV(Regressor(**QUICK), {"rounds": [1, 15]}, cv=2, scheduler=cluster).fit(numbers, y)
    assert search.best_params_ == {"rounds": 15}


def test_the_preprocessor_matches_scikit_learn_from_any_source(cluster, tmp_path):
    frame = make_frame(6000).assign(order_id=np.arange(6000), colour_red=1.5)
    frame["when"] = pd.Timestamp("2024-01-01", tz="Asia/Tokyo") + pd.to_timedelta(np.arange(6000), "h")
    frame.loc[::7, ["b", "colour"]] = None
    folder, lazy = write_parts(frame, tmp_path / "data", 4), dd.from_pandas(frame, 3)
    fitted = Preprocessor(keep="y", drop="idle").fit(folder)
    assert fitted.left_out_ == {"order_id": "an identifier"}
    made = fitted.transform(frame.drop(columns="idle"))
    assert list(made) == list(fitted.get_feature_names_out()) and list(made)[:3] == ["y", "a", "b"]
    filled = frame[["a", "b"]].fillna(frame.b.median()).assign(when_month=frame.when.dt.month)
    np.testing.assert_allclose(made[list(filled)], StandardScaler().fit_transform(filled), atol=1e-3)
    indicators = made[["colour_black", "colour_blue", "colour_green", "colour_red_", "colour_null"]]
    np.testing.assert_array_equal(indicators, OneHotEncoder().fit_transform(frame[["colour"]]).toarray())
    frame.assign(when=frame.when.map(pd.Timestamp.isoformat)).to_csv(tmp_path / "data.csv", index=False)
    for found in (
        fitted.transform(folder),
        fitted.transform(tmp_path / "data.csv"),
        Preprocessor(keep="y", drop="idle").fit_transform(lazy),
    ):
        assert isinstance(found, dd.DataFrame) and list(found.columns) == list(made)
        pd.testing.assert_frame_equal(found.compute().reset_index(drop=True), made, check_exact=True)
    with pytest.raises(InputError, match="needs 'a'"):
        fitted.transform(lazy.drop(columns="a"))


def test_columns_that_no_step_changes_pass_through(rows):
    X = pl.from_pandas(rows[0])
    made = Preprocessor([{"kind": "pca", "components": 2}]).fit_transform(X)
    assert made.columns == ["colour", "PC1", "PC2"] and made["colour"].equals(X["colour"])


def test_dask_ml_learns_from_a_table_larger_than_the_workers_memory(tmp_path):
    from dask_ml.cluster import KMeans
    from dask_ml.decomposition import PCA
    from dask_ml.wrappers import Incremental
    from distributed import Client
    from sklearn.linear_model import SGDRegressor

    draw, limit, levels = np.random.default_rng(0), 700_000_000, pa.array(list("abcdefghijklmnopqrstuv"))
    sides = draw.choice([-1, 1], (8, 125_000))
    for part, side in enumerate(sides):
        columns = {f"x{it}": 2 * side + draw.standard_normal(len(side)) for it in range(4)}
        columns |= {f"c{it}": levels.take(draw.integers(22, size=len(side))) for it in range(4)}
        table = pa.table(columns | {"y": columns["x0"]})
        pq.write_table(table, tmp_path / f"{part}.parquet", row_group_size=25_000)
    options = {"n_workers": 1, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with Client(memory_limit=limit, **options) as client:
        before = client.run(os.getpid)
        whole = Preprocessor(keep="y").fit_transform(tmp_path).to_dask_array(lengths=True)
        X, y = whole[:, 1:], whole[:, 0]
        assert X.nbytes > limit
        model = Incremental(SGDRegressor(random_state=0), shuffle_blocks=False).fit(
            X,
            y,
        )
        assert model.coef_[0] == pytest.approx(np.sqrt(5), abs=0.05)
        # PCA gathers its input in one task, to learn its shape.
        pca = PCA(2, svd_solver="full").fit(X[:50_000])
        assert pca.explained_variance_[0] == pytest.approx(3.4, rel=0.02)
        components = pca.transform(X).persist()
        found = KMeans(2, init=np.array([[1.0, 0], [-1, 0]]), max_iter=3).fit(components)
        assert abs(np.corrcoef(found.labels_.compute(), sides.ravel())[0, 1]) > 0.99
        assert client.run(os.getpid) == before


def test_partitions_that_dask_would_join_stay_aligned(cluster, tmp_path):
    frame = make_frame(2000).round()
    lazy = dd.read_parquet(write_parts(frame, tmp_path, 9))[["a", "b"]]
    noisy, expected = tallwide.add_noise(lazy, "a"), tallwide.add_noise(frame[["a", "b"]], "a")
    np.testing.assert_array_equal(noisy.to_dask_array(lengths=True), expected)
    np.testing.assert_array_equal(last := noisy.partitions[-1].compute(), expected[-len(last) :])
    assert Preprocessor().fit_transform(lazy).to_dask_array(lengths=True).shape == (2000, 2)
    fitted = Regressor(**QUICK).fit(lazy, frame.y)
    np.testing.assert_array_equal(fitted.predict(lazy), fitted.predict(frame[["a", "b"]]))


def test_augmentation_does_not_depend_on_partitions_or_order(cluster):
    # Most rows have many exact copies.
    frame = make_frame(6000)[["a", "colour"]].assign(a=lambda it: it.a.round().mask(it.a > 2))
    frame["colour"] = frame.colour.astype("category")

    def augmented(given):
        noisy = tallwide.add_noise(given, "a", 0.5, copies=1, seed=1)
        found = tallwide.add_permuted(noisy, ["a", "colour"])
        return found.compute() if isinstance(found, dd.DataFrame) else found

    expected = augmented(frame)
    for parts in (3, 11):
        pd.testing.assert_frame_equal(augmented(dd.from_pandas(frame, parts)), expected)
    shuffled = augmented(dd.from_pandas(frame.sample(frac=1, random_state=0), 4, sort=False))
    pd.testing.assert_frame_equal(
        *(it.sort_values(list(it), ignore_index=True) for it in (shuffled, expected))
    )
    noise = expected.a - frame.a.repeat(2)
    assert noise.std() == pytest.approx(0.5 * frame.a.std(), rel=0.03) and noise.dropna().is_unique
    assert expected.a.isna().sum() == 2 * frame.a.isna().sum()
    assert abs(expected.a.corr(expected.a_permuted)) < 0.03
    assert expected.a_permuted.std() == pytest.approx(expected.a.std(), rel=0.03)
    assert (expected.colour == expected.colour_permuted).mean() == pytest.approx(0.25, abs=0.02)
    exact = tallwide.add_noise(dd.from_pandas(frame, 2), "a", {"a": 3}).compute()
    assert (exact.a - frame.a).std() == pytest.approx(3, rel=0.05)
    with pytest.raises(InputError, match="hold numbers"):
        tallwide.add_noise(frame, "colour")
