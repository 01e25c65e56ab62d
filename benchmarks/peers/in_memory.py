"""Early-stopped LightGBM, XGBoost or CatBoost in one process, as a careful user would write it.

Learning rate 0.1, native categoricals, calendar parts, and a tenth of the training rows for stopping.
"""

import argparse
import json
import math
import time
from collections.abc import Callable, Iterator
from itertools import pairwise
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
import psutil

_PATIENCE = 30
_MOST_ROUNDS = 5000
Part = tuple[pd.DataFrame, np.ndarray]
Fitted = tuple[int, Callable[[int, int], np.ndarray]]
"""The best round, and the test rows' margins from a range of rounds."""


def _lightgbm(parts: list[Part], classes: int, options: dict, is_late: Callable[[], bool]) -> Fitted:
    import lightgbm

    def stop_if_late(state: Any) -> None:
        if is_late():
            raise lightgbm.EarlyStopException(int(np.argmin(seen["valid_0"][metric])), [])

    seen: dict = {}
    metric = {0: "l2", 2: "binary_logloss"}.get(classes, "multi_logloss")
    options = options | {"objective": {0: "regression", 2: "binary"}.get(classes, "multiclass")}
    options |= {"learning_rate": 0.1, "verbose": -1, "num_class": classes if classes > 2 else 1}
    # Without a cap on its steps, LightGBM diverges on rare classes.
    options |= {"max_delta_step": 2.0, "lambda_l2": 1.0} if classes > 2 else {}
    train, stop_if_late.order = lightgbm.Dataset(*parts[0]), 40
    callbacks = [lightgbm.record_evaluation(seen), lightgbm.early_stopping(_PATIENCE, verbose=False)]
    model = lightgbm.train(
        options, train, _MOST_ROUNDS, [train.create_valid(*parts[1])], callbacks=[*callbacks, stop_if_late]
    )
    return model.best_iteration, lambda start, stop: model.predict(
        parts[2][0], start_iteration=start, num_iteration=stop - start, raw_score=True
    )


def _xgboost(parts: list[Part], classes: int, options: dict, is_late: Callable[[], bool]) -> Fitted:
    import xgboost

    class StopIfLate(xgboost.callback.TrainingCallback):
        def after_iteration(self, *state: Any) -> bool:
            return is_late()

    objective = {0: "reg:squarederror", 2: "binary:logistic"}.get(classes, "multi:softprob")
    options = options | {"objective": objective, "learning_rate": 0.1}
    train = xgboost.QuantileDMatrix(*parts[0], enable_categorical=True)
    model = xgboost.train(
        options | ({"num_class": classes} if classes > 2 else {}),
        train,
        _MOST_ROUNDS,
        evals=[(xgboost.QuantileDMatrix(*parts[1], ref=train, enable_categorical=True), "validation")],
        callbacks=[xgboost.callback.EarlyStopping(rounds=_PATIENCE), StopIfLate()],
        verbose_eval=False,
    )

    def margins(start: int, stop: int) -> np.ndarray:
        # Only the first range may add the intercept.
        base = np.zeros((len(parts[2][1]), classes if classes > 2 else 1)) if start else None
        return model.inplace_predict(parts[2][0], (start, stop), "margin", base_margin=base)

    return model.best_iteration + 1, margins


def _catboost(parts: list[Part], classes: int, options: dict, is_late: Callable[[], bool]) -> Fitted:
    import catboost

    named = [name for name, column in parts[0][0].items() if column.dtype == "category"]
    train, validation, test = (
        catboost.Pool(rows.assign(**{it: rows[it].cat.codes for it in named}), labels, cat_features=named)
        for rows, labels in parts
    )
    options = options | {"iterations": _MOST_ROUNDS, "learning_rate": 0.1, "allow_writing_files": False}
    model = catboost.CatBoostClassifier(**options) if classes else catboost.CatBoostRegressor(**options)
    if classes > 2:
        model.set_params(classes_count=classes, loss_function="MultiClass")
    timer = SimpleNamespace(after_iteration=lambda state: not is_late())
    model.fit(train, eval_set=validation, early_stopping_rounds=_PATIENCE, verbose=False, callbacks=[timer])
    return model.tree_count_, lambda start, stop: model.predict(test, "RawFormulaVal", start, stop)


PEERS: dict[str, tuple[Callable[..., Fitted], dict]] = {
    "lightgbm-31": (_lightgbm, {"num_leaves": 31}),
    "lightgbm-255": (_lightgbm, {"num_leaves": 255}),
    "xgboost-6": (_xgboost, {"max_depth": 6}),
    "xgboost-8": (_xgboost, {"max_depth": 8}),
    "catboost": (_catboost, {}),
}


def features_and_labels(frame: pd.DataFrame, target: str, classify: bool) -> tuple[pd.DataFrame, Any, Any]:
    """And which rows are test rows."""
    frame = frame[frame[target].notna()]
    labels = pd.factorize(frame[target], sort=True)[0] if classify else frame[target].to_numpy(float)
    features = frame.drop(columns=[target, "split"])
    for name, column in list(features.items()):
        if pd.api.types.is_datetime64_any_dtype(column):
            features[name] = column.astype("int64")
            for part in ("month", "day_of_week", "day_of_year", "hour"):
                features[f"{name}_{part}"] = getattr(column.dt, part)
        elif not pd.api.types.is_numeric_dtype(column):
            features[name] = column.astype("category")
        elif isinstance(column.dtype, pd.api.extensions.ExtensionDtype):
            features[name] = column.astype(float)
    return features, labels, (frame["split"].str.lower() == "test").to_numpy()


def _parts(frame: pd.DataFrame, target: str, classify: bool) -> tuple[list[Part], int]:
    """Training, validation and test rows, and the number of classes."""
    features, labels, test = features_and_labels(frame, target, classify)
    share = 0.1 if len(test) > 20_000 else 0.15
    validation = ~test & (np.random.default_rng(0).random(len(test)) < share)
    parts = [(features[rows], labels[rows]) for rows in (~test & ~validation, validation, test)]
    return parts, int(labels.max()) + 1 if classify else 0


def _loss(margins: np.ndarray, labels: np.ndarray, classes: int) -> float:
    if not classes:
        return float(np.sqrt(np.mean((margins - labels) ** 2)))
    margins = np.c_[np.zeros(len(labels)), margins] if classes == 2 else margins
    return float(np.mean(np.logaddexp.reduce(margins, axis=1) - margins[np.arange(len(labels)), labels]))


def curve(
    peer: str, frame: pd.DataFrame, target: str, classify: bool, limit: float = math.inf, points: int = 1
) -> Iterator[dict[str, float]]:
    """The test loss at some rounds, and the seconds that this process would take if it stopped at each.

    The last point is the whole run, with the rounds that early stopping threw away.
    """
    started, ends = psutil.Process().create_time(), []

    def is_late() -> bool:
        ends.append(time.time() - started)
        return ends[-1] > limit

    (fit, options), (parts, classes) = PEERS[peer], _parts(frame, target, classify)
    best, margins_of = fit(parts, classes, options, is_late)
    before = time.time()
    margins = margins_of(0, best)
    scoring, whole = time.time() - before, time.time() - started
    edges, so_far = np.unique(np.round(best * np.linspace(0, 1, points + 1) ** 1.5).astype(int)).tolist(), 0
    for start, stop in pairwise(edges[:-1]):
        so_far = so_far + margins_of(start, stop).astype(np.float64)
        seconds = ends[stop - 1] + scoring * stop / best
        yield {"rounds": stop, "seconds": seconds, "loss": _loss(so_far, parts[2][1], classes)}
    yield {"rounds": best, "seconds": whole, "loss": _loss(margins.astype(np.float64), parts[2][1], classes)}


def test_loss(peer: str, frame: pd.DataFrame, target: str, classify: bool) -> float:
    """`frame` marks its test rows in the column `split`."""
    return next(curve(peer, frame, target, classify))["loss"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=PEERS)
    parser.add_argument("data")
    parser.add_argument("--target", default="y")
    parser.add_argument("--classify", action="store_true")
    parser.add_argument("--limit", type=float, default=math.inf, help="seconds, after which it adds no tree")
    parser.add_argument("--points", type=int, default=1)
    given = parser.parse_args()
    rows = pd.read_parquet(given.data)
    found = list(curve(given.peer, rows, given.target, given.classify, given.limit, given.points))
    print(json.dumps({"curve": found, "metrics": {"loss": found[-1]["loss"]}}))
