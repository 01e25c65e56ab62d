"""`Regressor` and `Classifier`: `train` as a scikit-learn estimator."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import pyarrow as pa
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import check_random_state, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from tallwide.api.job import Config, Job
from tallwide.api.predicting import predictions_for
from tallwide.api.training import run_training
from tallwide.data.batch import Columns
from tallwide.data.io.libraries import is_dask
from tallwide.errors import InputError
from tallwide.estimators.inputs import checked_frame, has_columns, with_columns
from tallwide.model.scoring import Scorer
from tallwide.settings.sources import job_settings

_PARAMETERS = """

    Parameters:
        model: the learner's kind, such as `"linear"`, or a dict of `model` settings.
        rounds, max_depth, learning_rate: those settings of `model`. Unset, tallwide chooses.
        preprocess: a list of preprocessing steps.
        categorical: numeric columns whose values are labels. An array's columns are `x0`, `x1` and so on.
        random_state: the seed. Unset, it is 0.
        settings: any others, such as `{"loss": {"metric": "mae"}}` or `{"train.folds": 1}`.
        config: a job file.

    `fit` learns from every row that it is given. It sets `model_`, a `tallwide.Model`, and `result_`.
    """


@dataclass(frozen=True)
class _Predictions(Scorer):
    """Without the domain and the intervals. For classes, the last column is the position of the choice."""

    @property
    def names(self) -> list[str]:
        return list(map(str, range(len(self.model.target.classes) + 1)))

    def outputs(self, table: pa.Table, columns: Columns) -> tuple[list[Any], Any]:
        predictions, target = self.model.predict(columns, len(table)), self.model.target
        return [*predictions.T, *([target.choices(predictions, columns)] if target.labels else [])], None


class _Estimator(BaseEstimator):
    _task: ClassVar[str]

    def __init__(
        self,
        model: str | Mapping[str, Any] | None = None,
        *,
        rounds: int | None = None,
        max_depth: int | None = None,
        learning_rate: float | None = None,
        preprocess: Sequence[Any] | None = None,
        categorical: Sequence[str] | None = None,
        random_state: Any = None,
        settings: Mapping[str, Any] | None = None,
        config: Config = None,
    ) -> None:
        self.model, self.rounds, self.max_depth, self.learning_rate = model, rounds, max_depth, learning_rate
        self.preprocess = preprocess
        self.categorical, self.random_state, self.settings, self.config = (
            categorical,
            random_state,
            settings,
            config,
        )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        frame = checked_frame(self, X, reset=True)
        if y is None:
            raise InputError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        target = _free_name(
            name if isinstance(name := getattr(y, "name", None), str) and not is_dask(y) else "y", frame
        )
        added, weight = {target: self._outcomes(y)}, None
        if sample_weight is not None:
            weights = sample_weight if is_dask(sample_weight) else _weights(sample_weight)
            added[weight := _free_name(f"{target}_weight", frame)] = weights
        if not is_dask(frame) and len(frame) < 2:
            raise InputError(f"There is nothing to learn from {len(frame)} sample.")
        seed = self.random_state
        named = {
            "model.kind" if isinstance(self.model, str) else "model": self.model,
            **{f"model.{it}": getattr(self, it) for it in ("rounds", "max_depth", "learning_rate")},
            "preprocess.steps": self.preprocess,
            "data.categorical": self.categorical,
            "seed": check_random_state(seed).randint(2**31) if hasattr(seed, "randint") else seed,
            "data.target": target,
            "data.task": self._task,
            "data.weight": weight,
        }
        given = {"split.test": 0, "importance.columns": 0, **(self.settings or {})}
        if isinstance(self.model, Mapping) and isinstance(given.get("model"), Mapping):
            named["model"] = {**given["model"], **self.model}
        settings = job_settings(
            self.config, **given | {key: it for key, it in named.items() if it is not None}
        )
        self.result_ = run_training("train", Job(settings, with_columns(frame, added)))
        self.model_ = self.result_.model
        return self

    def _outcomes(self, y: Any) -> Any:
        raise NotImplementedError

    def _predicted(self, X: Any, finish: Any, dtype: Any, width: int | None = None) -> Any:
        """Dask input gives a lazy Dask array."""
        check_is_fitted(self)
        frame, shape = checked_frame(self, X, reset=False), (width,) if width else ()
        if not is_dask(frame):
            return _predict(frame, self.model_, finish, dtype, shape)
        import dask.array as da
        from dask import delayed

        model, predict = (
            delayed(self.model_, traverse=False),
            partial(_predict, finish=finish, dtype=dtype, shape=shape),
        )
        lengths = [np.nan] * frame.npartitions if has_columns(X) else X.chunks[0]
        parts = zip(frame.to_delayed(), lengths, strict=True)
        return da.concatenate(
            [da.from_delayed(delayed(predict)(it, model), (rows, *shape), dtype) for it, rows in parts]
        )


class Regressor(RegressorMixin, _Estimator):
    __doc__ = f"Predicts a number from NumPy, pandas, Polars or Dask input.{_PARAMETERS}"
    _task = "regression"

    def predict(self, X: Any) -> Any:
        return self._predicted(X, _first_column, np.float64)

    def _outcomes(self, y: Any) -> Any:
        if is_dask(y):
            return y
        y = column_or_1d(y, warn=True, dtype=np.float64)
        if not np.isfinite(y).all():
            raise InputError("Input y contains NaN or infinity.")
        return y


class Classifier(ClassifierMixin, _Estimator):
    __doc__ = f"Predicts a class from NumPy, pandas, Polars or Dask input.{_PARAMETERS}"
    _task = "classification"

    def predict(self, X: Any) -> Any:
        check_is_fitted(self)
        return self._predicted(X, partial(_chosen, self.classes_[self._places()]), self.classes_.dtype)

    def predict_proba(self, X: Any) -> Any:
        check_is_fitted(self)
        count = len(self.classes_)
        return self._predicted(X, partial(_probabilities, self._places(), count), np.float64, count)

    def _outcomes(self, y: Any) -> Any:
        if is_dask(y):
            import dask.array as da

            distinct = np.asarray((y.unique() if hasattr(y, "unique") else da.unique(y)).compute())
        else:
            distinct = y = column_or_1d(y, warn=True)
        if pd.isna(distinct).any():
            raise InputError("Input y contains NaN.")
        check_classification_targets(distinct)
        self.classes_ = np.unique(distinct)
        return y

    def _places(self) -> np.ndarray:
        """Of the model's classes. It lacks any whose rows have no weight."""
        return pd.Index(self.classes_).get_indexer(self.model_._ensemble.target.classes.to_pylist())


def _predict(frame: pd.DataFrame, model: Any, finish: Any, dtype: Any, shape: tuple[int, ...]) -> np.ndarray:
    if not len(frame):
        return np.empty((0, *shape), dtype)
    return finish(predictions_for(_Predictions(model._ensemble), model._job(frame, None, {}), []).to_numpy())


def _first_column(found: np.ndarray) -> np.ndarray:
    return found[:, 0].copy()


def _chosen(classes: np.ndarray, found: np.ndarray) -> np.ndarray:
    return classes[found[:, -1].astype(int)]


def _probabilities(places: np.ndarray, count: int, found: np.ndarray) -> np.ndarray:
    probabilities = np.zeros((len(found), count))
    probabilities[:, places] = found[:, :-1]
    return probabilities


def _weights(given: Any) -> np.ndarray:
    if (weights := np.asarray(given, np.float64)).ndim != 1:
        raise InputError("sample_weight must have one number for each row.")
    if not weights.any():
        raise InputError("Every sample_weight is zero.")
    return weights


def _free_name(name: str, frame: Any) -> str:
    return _free_name(f"{name}_", frame) if name in frame.columns else name
