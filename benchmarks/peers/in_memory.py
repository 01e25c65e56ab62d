"""Early-stopped XGBoost or LightGBM in one process.

Learning rate 0.1, native categoricals, 15% of the training rows for stopping; otherwise their defaults.
"""

import argparse
import json

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss, root_mean_squared_error

_PATIENCE = 30
_MOST_ROUNDS = 5000
ROUNDS: list[int] = []
"""Where LightGBM stopped, for its Dask form, which cannot stop early."""


def test_loss(library: str, frame: pd.DataFrame, target: str, classify: bool, **parameters: object) -> float:
    """`frame` marks its test rows in the column `split`."""
    frame = frame[frame[target].notna()]
    labels = pd.factorize(frame[target], sort=True)[0] if classify else frame[target].to_numpy()
    classes = int(labels.max()) + 1 if classify else 0
    features = frame.drop(columns=[target, "split"])
    for name, column in features.items():
        if pd.api.types.is_datetime64_any_dtype(column):
            features[name] = column.astype("int64")
        elif not pd.api.types.is_numeric_dtype(column):
            features[name] = column.astype("category")
    test = (frame["split"].str.lower() == "test").to_numpy()
    validation = ~test & (np.random.default_rng(0).random(len(frame)) < 0.15)
    parts = [(features[rows], labels[rows]) for rows in (~test & ~validation, validation)]
    fit = _xgboost if library == "xgboost" else _lightgbm
    predictions = fit(parts, features[test], classes, parameters)
    if classify:
        return log_loss(labels[test], predictions, labels=range(classes))
    return root_mean_squared_error(labels[test], predictions)


def _xgboost(parts: list, test: pd.DataFrame, classes: int, parameters: dict) -> np.ndarray:
    import xgboost

    objective = {0: "reg:squarederror", 2: "binary:logistic"}.get(classes, "multi:softprob")
    parameters = {"objective": objective, "learning_rate": 0.1, **parameters}
    train = xgboost.QuantileDMatrix(*parts[0], enable_categorical=True)
    validation = xgboost.QuantileDMatrix(*parts[1], ref=train, enable_categorical=True)
    model = xgboost.train(
        parameters | ({"num_class": classes} if classes > 2 else {}),
        train,
        _MOST_ROUNDS,
        evals=[(validation, "validation")],
        early_stopping_rounds=_PATIENCE,
        verbose_eval=False,
    )
    return model.inplace_predict(test, iteration_range=(0, model.best_iteration + 1))


def _lightgbm(parts: list, test: pd.DataFrame, classes: int, parameters: dict) -> np.ndarray:
    import lightgbm

    objective = {0: "regression", 2: "binary"}.get(classes, "multiclass")
    parameters = {"objective": objective, "learning_rate": 0.1, "verbose": -1, **parameters}
    train = lightgbm.Dataset(*parts[0])
    model = lightgbm.train(
        parameters | ({"num_class": classes} if classes > 2 else {}),
        train,
        _MOST_ROUNDS,
        valid_sets=[train.create_valid(*parts[1])],
        callbacks=[lightgbm.early_stopping(_PATIENCE, verbose=False)],
    )
    ROUNDS.append(model.best_iteration)
    return model.predict(test)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", choices=["xgboost", "lightgbm"])
    parser.add_argument("data")
    parser.add_argument("--target", default="y")
    parser.add_argument("--classify", action="store_true")
    given = parser.parse_args()
    loss = test_loss(given.library, pd.read_parquet(given.data), given.target, given.classify)
    print(json.dumps({"metrics": {"loss": loss}, "rounds": ROUNDS}))
