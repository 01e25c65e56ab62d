"""Grids as users run them today: a learning curve two ways, and a grid search."""

import argparse
import json

import pandas as pd
import xgboost
from sklearn.metrics import root_mean_squared_error
from sklearn.model_selection import GridSearchCV, ShuffleSplit, learning_curve

SIZES = [5_000, 10_000, 20_000, 40_000, 80_000, 160_000, 320_000, 640_000]
CURVE_ROUNDS, SEARCH_ROUNDS = 100, 30
GRID = {"max_depth": [2, 3, 4, 6, 8], "learning_rate": [0.05, 0.1, 0.2, 0.4]}
_RMSE = "neg_root_mean_squared_error"


def in_memory(data: str) -> list[tuple[pd.DataFrame, pd.Series]]:
    frame = pd.read_parquet(data)
    frame = frame.astype(dict.fromkeys(frame.select_dtypes(exclude="number"), "category"))
    sides = (frame[frame.split == side] for side in ("train", "test"))
    return [(rows.drop(columns=["y", "split"]), rows.y) for rows in sides]


def dask_curve(data: str) -> dict:
    from on_dask import local_client, loss, read, xgboost_model, xgboost_predictions

    with local_client() as client:
        train, test = read(data)
        rows, assessed = len(train), test.sample(frac=50_000 / len(test), random_state=0).persist()
        for size in SIZES:
            model = xgboost_model(
                client, train.sample(frac=size / rows, random_state=0).persist(), 0, CURVE_ROUNDS, 6
            )
            last = loss(xgboost_predictions(client, model, assessed), assessed, 0)
    return {"loss": last}


def sklearn_curve(data: str) -> dict:
    model = xgboost.XGBRegressor(n_estimators=CURVE_ROUNDS, learning_rate=0.1, enable_categorical=True)
    split = ShuffleSplit(1, test_size=50_000, random_state=0)
    return {
        "loss": -learning_curve(model, *in_memory(data)[0], train_sizes=SIZES, cv=split, scoring=_RMSE)[2][
            -1, 0
        ]
    }


def grid_search(data: str) -> dict:
    train, (features, outcomes) = in_memory(data)
    model = xgboost.XGBRegressor(n_estimators=SEARCH_ROUNDS, enable_categorical=True)
    search = GridSearchCV(model, GRID, cv=5, scoring=_RMSE).fit(*train)
    return {
        "loss": root_mean_squared_error(outcomes, search.predict(features)),
        "winner": str(search.best_params_),
    }


if __name__ == "__main__":
    ways = {way.__name__: way for way in (dask_curve, sklearn_curve, grid_search)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("way", choices=ways)
    parser.add_argument("data")
    given = parser.parse_args()
    print(json.dumps(ways[given.way](given.data)))
