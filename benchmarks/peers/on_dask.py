"""The script that tallwide replaces: dask + dask-ml + xgboost.dask, or lightgbm.dask.

Learning rate 0.1 and native categoricals. Without --rounds, XGBoost stops early on 15% of the training rows.
"""

import argparse
import json

import dask
import dask.array as da
import dask.dataframe as dd
from dask_ml.preprocessing import Categorizer
from distributed import Client, LocalCluster


def local_client() -> Client:
    return Client(LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None))


def read(data: str, target: str = "y") -> tuple[dd.DataFrame, dd.DataFrame]:
    """The training and test rows, in the workers' memory, with the target as `y`."""
    frame = dd.read_parquet(data).rename(columns={target: "y"}).dropna(subset="y")
    frame = frame.repartition(npartitions=max(2, frame.npartitions)).persist()
    for name in frame.select_dtypes(["datetime", "datetimetz"]).columns:
        frame[name] = frame[name].astype("int64")
    if strings := [name for name in frame.select_dtypes("string").columns if name != "split"]:
        frame = Categorizer(columns=strings).fit_transform(frame)
    return dask.persist(*(frame[frame.split == side].drop(columns="split") for side in ("train", "test")))


def xgboost_model(client: Client, train: dd.DataFrame, classes: int, rounds: int | None, depth: int) -> dict:
    from xgboost import dask as dxgb

    def matrix(rows: dd.DataFrame, **options: object) -> object:
        return dxgb.DaskQuantileDMatrix(
            client, rows.drop(columns="y"), rows.y, enable_categorical=True, **options
        )

    objective = {0: "reg:squarederror", 2: "binary:logistic"}.get(classes, "multi:softprob")
    parameters = {"objective": objective, "max_depth": depth, "learning_rate": 0.1}
    parameters |= {"num_class": classes} if classes > 2 else {}
    if rounds:
        return dxgb.train(client, parameters, matrix(train), rounds)
    learned, validation = dask.persist(*train.random_split([0.85, 0.15], random_state=0))
    first = matrix(learned)
    evals = [(matrix(validation, ref=first), "validation")]
    return dxgb.train(
        client, parameters, first, 5000, evals=evals, early_stopping_rounds=30, verbose_eval=False
    )


def xgboost_predictions(client: Client, model: dict, rows: dd.DataFrame) -> da.Array:
    from xgboost import dask as dxgb

    return dxgb.inplace_predict(client, model, rows.drop(columns="y")).values


def loss(predictions: da.Array, rows: dd.DataFrame, classes: int) -> float:
    from sklearn.metrics import log_loss, root_mean_squared_error

    return (log_loss if classes else root_mean_squared_error)(*dask.compute(rows.y, predictions))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", choices=["xgboost", "lightgbm"])
    parser.add_argument("data")
    parser.add_argument("--target", default="y")
    parser.add_argument("--classify", action="store_true")
    parser.add_argument("--rounds", type=int)
    parser.add_argument("--depth", type=int, help="default: 6 for XGBoost, 31 leaves for LightGBM")
    parser.add_argument("--save", help="keep XGBoost's model in this file")
    given = parser.parse_args()
    with local_client() as client:
        train, test = read(given.data, given.target)
        classes = int(train.y.max().compute()) + 1 if given.classify else 0
        if given.library == "xgboost":
            model = xgboost_model(client, train, classes, given.rounds, given.depth or 6)
            predictions = xgboost_predictions(client, model, test)
            if given.save:
                model["booster"].save_model(given.save)
        else:
            from lightgbm import DaskLGBMClassifier, DaskLGBMRegressor

            shape = (
                {"max_depth": given.depth, "num_leaves": 2 ** (given.depth - 1) - 1} if given.depth else {}
            )
            model = (DaskLGBMClassifier if classes else DaskLGBMRegressor)(
                n_estimators=given.rounds, verbose=-1, **shape
            )
            model.fit(train.drop(columns="y"), train.y)
            predictions = (model.predict_proba if classes else model.predict)(test.drop(columns="y"))
        print(json.dumps({"metrics": {"loss": loss(predictions, test, classes)}}), flush=True)


if __name__ == "__main__":
    main()
