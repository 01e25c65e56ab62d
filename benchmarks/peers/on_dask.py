"""The script that tallwide replaces: dask + dask-ml + xgboost.dask, or lightgbm.dask."""

import argparse
import json

import dask
import dask.dataframe as dd
from dask_ml.preprocessing import Categorizer
from distributed import Client, LocalCluster


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", choices=["xgboost", "lightgbm"])
    parser.add_argument("data")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--threads", type=int, default=1)
    arguments = parser.parse_args()
    cluster = LocalCluster(n_workers=arguments.workers, threads_per_worker=arguments.threads)
    with cluster, Client(cluster) as client:
        frame = dd.read_parquet(arguments.data).persist()
        strings = [name for name in frame.select_dtypes("string").columns if name != "split"]
        frame = Categorizer(columns=strings).fit_transform(frame)
        train, test = dask.persist(
            *(frame[frame.split == side].drop(columns="split") for side in ("train", "test"))
        )
        del frame
        if arguments.library == "xgboost":
            from xgboost import dask as dxgb

            matrix = dxgb.DaskQuantileDMatrix(
                client, train.drop(columns="y"), train.y, enable_categorical=True
            )
            parameters = {"tree_method": "hist", "max_depth": 8, "learning_rate": 0.1}
            model = dxgb.train(client, parameters, matrix, num_boost_round=200)
            predictions = dxgb.inplace_predict(client, model, test.drop(columns="y"))
            error = ((predictions - test.y) ** 2).mean()
        else:
            from lightgbm import DaskLGBMRegressor

            model = DaskLGBMRegressor(
                n_estimators=200, max_depth=8, num_leaves=127, learning_rate=0.1, verbose=-1
            )
            model.fit(train.drop(columns="y"), train.y)
            error = ((model.predict(test.drop(columns="y")) - test.y.values) ** 2).mean()
        loss = float(error.compute()) ** 0.5
    print(json.dumps({"metrics": {"rmse": loss}}))


if __name__ == "__main__":
    main()
