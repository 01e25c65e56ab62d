"""The loops that a user would write on a real table: choosing among four learners, and a learning curve."""

import argparse
import json
from collections.abc import Callable

import lightgbm
import numpy as np
import pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.model_selection import KFold, train_test_split
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from peers.in_memory import Part, features_and_labels

LEARNERS = ["boosted", "forest", "linear", "neural"]
SIZES = [2_500, 5_000, 10_000, 20_000, 40_000, 80_000, 150_000]
_FOREST = {"boosting_type": "rf", "num_leaves": 1023, "subsample": 0.63, "subsample_freq": 1}


def fitted(learner: str, rows: Part, classify: bool) -> Callable[[Part], float]:
    """Returns the model's loss on other rows."""
    trees = lightgbm.LGBMClassifier if classify else lightgbm.LGBMRegressor
    if learner == "boosted":
        x, held_x, y, held_y = train_test_split(*rows, test_size=0.1, random_state=0)
        stopping = [lightgbm.early_stopping(30, verbose=False)]
        model = trees(n_estimators=5000, verbose=-1).fit(
            x, y, eval_set=[(held_x, held_y)], callbacks=stopping
        )
    elif learner == "forest":
        model = trees(**_FOREST, colsample_bytree=0.5, verbose=-1).fit(*rows)
    else:
        numbers = make_pipeline(SimpleImputer(), StandardScaler())
        levels = OneHotEncoder(handle_unknown="infrequent_if_exist", max_categories=50)
        encoder = make_column_transformer(
            (levels, make_column_selector(dtype_include="category")), remainder=numbers
        )
        linear = LogisticRegression(max_iter=300) if classify else Ridge()
        neural = (MLPClassifier if classify else MLPRegressor)(
            hidden_layer_sizes=64, batch_size=512, early_stopping=True
        )
        model = make_pipeline(encoder, linear if learner == "linear" else neural).fit(*rows)
    if classify:
        return lambda other: log_loss(other[1], model.predict_proba(other[0]))
    return lambda other: root_mean_squared_error(other[1], model.predict(other[0]))


def _at(rows: Part, positions: np.ndarray) -> Part:
    return rows[0].iloc[positions], rows[1][positions]


def compare(train: Part, test: Part, classify: bool) -> dict:
    folds = [
        (_at(train, a), _at(train, b)) for a, b in KFold(3, shuffle=True, random_state=0).split(train[1])
    ]
    winner = min(LEARNERS, key=lambda it: sum(fitted(it, rows, classify)(held) for rows, held in folds))
    return {"loss": fitted(winner, train, classify)(test)}


def size(train: Part, test: Part, classify: bool) -> dict:
    order = np.random.default_rng(0).permutation(len(train[1]))
    held = _at(train, order[SIZES[-1] :])
    for rows in (_at(train, order[:it]) for it in SIZES):
        for learner in ("linear", "boosted"):
            fitted(learner, rows, classify)(held)
    return {}


if __name__ == "__main__":
    jobs = {"compare": compare, "size": size}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=jobs)
    parser.add_argument("data")
    parser.add_argument("--target")
    parser.add_argument("--classify", action="store_true")
    given = parser.parse_args()
    features, labels, is_test = features_and_labels(pd.read_parquet(given.data), given.target, given.classify)
    sides = ((features[it], labels[it]) for it in (~is_test, is_test))
    print(json.dumps(jobs[given.job](*sides, given.classify)))
