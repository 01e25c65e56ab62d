"""scikit-learn's `X` and `y`, as the frames that the rest of the package takes."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from sklearn.utils import check_array
from sklearn.utils.validation import validate_data

from tallwide.data.io.libraries import is_dask, is_pandas, library_of
from tallwide.errors import InputError


def is_path(X: Any) -> bool:
    return isinstance(X, str | os.PathLike)


def has_columns(X: Any) -> bool:
    return hasattr(type(X), "columns")


def column_names(estimator: Any) -> list[str]:
    named = getattr(estimator, "feature_names_in_", None)
    return [f"x{it}" for it in range(estimator.n_features_in_)] if named is None else list(named)


def checked_frame(estimator: Any, X: Any, reset: bool) -> Any:
    """A pandas or Dask frame, under the names that `fit` knew. With `reset`, this is `fit`."""
    if is_dask(X):
        X = settled(X) if has_columns(X) else _from_dask_array(X)
        names = checked_frame(estimator, X._meta, reset).columns
        return X if names.equals(X.columns) else X.rename(columns=dict(zip(X.columns, names, strict=True)))
    if library_of(X) in ("polars", "pyarrow") and has_columns(X):
        X = pa.table(X.collect() if hasattr(X, "collect") else X).to_pandas(types_mapper=_exact_integers)
    if not (is_pandas(X) and X.ndim == 2):
        X = _from_array(estimator, X)
    validate_data(estimator, X, reset=reset, skip_check_array=True)
    return X.set_axis(column_names(estimator), axis=1)


def settled(frame: Any) -> Any:
    """Dask may join a frame's partitions once it is built on. This one keeps those that it says it has."""
    return frame.map_partitions(_same, meta=frame._meta, enforce_metadata=False).optimize()


def _same(frame: pd.DataFrame) -> pd.DataFrame:
    return frame


def with_columns(frame: Any, added: Mapping[str, Any]) -> Any:
    """By position, as scikit-learn matches them, and never by index."""
    if not is_dask(frame):
        return _joined(frame, list(added), *(it.compute() if is_dask(it) else it for it in added.values()))
    import dask.array as da
    import dask.dataframe as dd
    from dask import delayed

    lengths, columns, empty = tuple(frame.map_partitions(len).compute().tolist()), [], []
    for values in added.values():
        if is_dask(values) and hasattr(values, "to_dask_array"):
            # Through objects, a pandas type that NumPy lacks keeps its values.
            values = (values if isinstance(values.dtype, np.dtype) else values.astype(object)).to_dask_array(
                True
            )
        values = values if is_dask(values) else da.from_array(np.asarray(values), chunks=-1, name=False)
        _check_length(
            sum(lengths), len(values.compute_chunk_sizes() if np.isnan(values.shape[0]) else values)
        )
        columns.append(values.rechunk((lengths,)).to_delayed())
        empty.append(np.empty(0, values.dtype))
    parts = [
        delayed(_joined)(it, list(added), *own) for it, *own in zip(frame.to_delayed(), *columns, strict=True)
    ]
    return dd.from_delayed(parts, _joined(frame._meta, list(added), *empty), verify_meta=False)


def _joined(frame: pd.DataFrame, names: Sequence[str], *columns: Any) -> pd.DataFrame:
    for values in columns:
        _check_length(len(frame), len(values))
    return frame.assign(**{name: np.asarray(it) for name, it in zip(names, columns, strict=True)})


def _check_length(rows: int, values: int) -> None:
    if rows != values:
        raise InputError(f"X has {rows:,} rows, and y or sample_weight has {values:,}.")


def _from_array(estimator: Any, X: Any) -> pd.DataFrame:
    # NumPy would make text of the numbers in a list that holds both.
    X = np.array(X, object) if isinstance(X, list) else X
    X = check_array(X, dtype=None, ensure_all_finite=False, estimator=estimator)
    if X.dtype != object:
        return pd.DataFrame(X)
    return pd.DataFrame({at: it if str in map(type, it) else it.astype(float) for at, it in enumerate(X.T)})


def _from_dask_array(X: Any) -> Any:
    import dask.dataframe as dd

    if X.ndim != 2:
        raise InputError(f"X must have rows and columns, and has {X.ndim} dimensions.")
    return dd.from_dask_array(X.rechunk({1: -1}))


def _exact_integers(arrow_type: pa.DataType) -> Any:
    """A null would otherwise turn 64-bit ids into floats."""
    return pd.ArrowDtype(arrow_type) if pa.types.is_integer(arrow_type) else None
