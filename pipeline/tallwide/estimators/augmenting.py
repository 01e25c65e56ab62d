"""Noise and permutation for Dask frames.

As in training, a row's draws follow from its content and from its rank among exact duplicates. So they are
the same however the rows are partitioned or ordered.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd

from tallwide.augment.noise import Noise
from tallwide.augment.permute import Permutation
from tallwide.data.batch import Batch
from tallwide.data.identity import content_hashes, earlier_runs, row_keys, runs_in_range
from tallwide.data.io.frames import from_pandas
from tallwide.data.io.libraries import is_dask, is_pandas
from tallwide.data.schema import conform, kind_of, leaf_types
from tallwide.data.values import to_values
from tallwide.errors import InputError, suggestion
from tallwide.estimators.inputs import settled
from tallwide.preprocess.step import sample_rows
from tallwide.settings.sources import job_settings

_FAN_IN = 4


def add_noise(
    frame: Any,
    columns: Sequence[str] | str,
    noise: float | Mapping[str, float] = 0.1,
    *,
    copies: int = 0,
    seed: int = 0,
) -> Any:
    """`frame` with Gaussian noise on `columns`, and `copies` more of each row, each with noise of its own.

    `noise` is a share of each column's standard deviation, or a dict of column to standard deviation.
    """
    names, settings = _named(frame, columns), job_settings(augment={"noise": noise, "copies": copies}).augment
    for name in (*names, *(noise if isinstance(noise, Mapping) else [])):
        if name not in names or frame[name].dtype.kind not in "iuf":
            raise InputError(f"{name!r} cannot take noise: it must be in `columns`, and hold numbers.")
    keyed = _Keyed.of(frame, seed)
    sample = frame[names].head(0) if isinstance(noise, Mapping) else keyed.sample(names)
    drawn = Noise.of(settings, _batch(sample, names, np.zeros(len(sample), np.uint64)), names)
    return keyed.mapped(partial(_with_noise, drawn, names))


def add_permuted(frame: Any, columns: Sequence[str] | str, *, copies: int = 1, seed: int = 0) -> Any:
    """`frame` with permuted copies of `columns`: the same distribution, and no link to the rest of the row.

    A copy of `age` is `age_permuted`, or with several, `age_permuted_1` and so on.
    """
    names = _named(frame, columns)
    if copies < 1:
        raise InputError("copies must be 1 or more.")
    sources = {f"{it}_permuted{f'_{at + 1}' * (copies > 1)}": it for it in names for at in range(copies)}
    if taken := [it for it in sources if it in frame.columns]:
        raise InputError(f"The frame already has a column {taken[0]!r}.")
    keyed = _Keyed.of(frame, seed)
    donors = keyed.sample(names)
    return keyed.mapped(partial(_with_permuted, Permutation({it: donors[it].array for it in names}, sources)))


@dataclass(frozen=True)
class _Keyed:
    given: Any
    frame: Any
    earlier: Any
    """For each partition, how many rows before it share a hash with its own."""
    seed: int

    @classmethod
    def of(cls, given: Any, seed: int) -> "_Keyed":
        """One pass over the rows."""
        with dask.config.set({"dataframe.convert-string": False}):
            frame = settled(given) if is_dask(given) else dd.from_pandas(given, npartitions=1, sort=False)
        empty = _runs(frame._meta, seed, {"number": 0})
        runs = frame.map_partitions(_runs, seed, meta=empty, clear_divisions=True)
        earlier = runs.shuffle("hash").map_partitions(_earlier, meta=empty)
        earlier = earlier.set_index("chunk", divisions=list(range(frame.npartitions + 1)))
        return cls(given, frame, earlier.clear_divisions().persist(), seed)

    def sample(self, names: list[str]) -> pd.DataFrame:
        """Another pass."""
        samples = self._each(partial(_sampled, names))
        least = partial(_least, sample_rows(len(names)))
        return samples.reduction(least, least, meta=samples._meta, split_every=_FAN_IN).compute()

    def mapped(self, function: Callable[[pd.DataFrame, np.ndarray], pd.DataFrame]) -> Any:
        return self._each(function) if is_dask(self.given) else self._each(function).compute()

    def _each(self, function: Callable[[pd.DataFrame, np.ndarray], pd.DataFrame]) -> Any:
        empty, shared = (
            function(self.frame._meta, np.zeros(0, np.uint64)),
            dask.delayed([function], traverse=False),
        )
        return dd.map_partitions(
            _with_keys, self.frame, self.earlier, shared, self.seed, meta=empty, enforce_metadata=False
        )


def _sampled(names: list[str], frame: pd.DataFrame, keys: np.ndarray) -> pd.DataFrame:
    return frame[names].set_axis(keys)


def _least(size: int, rows: pd.DataFrame) -> pd.DataFrame:
    """The rows with the smallest keys, in that order."""
    return rows.sort_index().iloc[:size]


def _named(frame: Any, columns: Sequence[str] | str) -> list[str]:
    if not ((is_dask(frame) or is_pandas(frame)) and hasattr(type(frame), "columns")):
        raise InputError(f"Expected a Dask or pandas frame, not {type(frame).__name__}.")
    if not (names := [columns] if isinstance(columns, str) else list(dict.fromkeys(columns))):
        raise InputError("Name at least one column.")
    for name in (it for it in names if it not in frame.columns):
        raise InputError(f"{name!r} is not a column. {suggestion(str(name), map(str, frame.columns))}")
    return names


def _hashes(frame: pd.DataFrame, seed: int) -> np.ndarray:
    table = from_pandas(frame.reset_index(drop=True), None, [])
    types = {name: it for name, it in leaf_types(table.schema) if kind_of(it) != "nested"}
    table = conform(table, types, {})
    return content_hashes({name: to_values(table[name], kind_of(it)) for name, it in types.items()}, seed)


def _runs(frame: pd.DataFrame, seed: int, partition_info: Any = None) -> pd.DataFrame:
    return pd.DataFrame(runs_in_range([(partition_info["number"], np.sort(_hashes(frame, seed)))], 0, 1))


def _earlier(runs: pd.DataFrame) -> pd.DataFrame:
    return pd.DataFrame(earlier_runs(runs.sort_values("chunk").to_records(index=False), "stable"))


def _with_keys(frame: pd.DataFrame, earlier: pd.DataFrame, shared: list[Any], seed: int) -> pd.DataFrame:
    hashes, found = (
        _hashes(frame, seed),
        {name: it.to_numpy() for name, it in earlier.assign(chunk=0).items()},
    )
    order, keys = np.argsort(hashes, kind="stable"), np.empty_like(hashes)
    keys[order] = row_keys(0, hashes[order], [found])
    return shared[0](frame, keys)


def _batch(frame: pd.DataFrame, names: list[str], keys: np.ndarray) -> Batch:
    return Batch(
        {it: frame[it].to_numpy(np.float64, na_value=np.nan) for it in names}, keys, np.zeros(len(keys))
    )


def _with_noise(noise: Noise, names: list[str], frame: pd.DataFrame, keys: np.ndarray) -> pd.DataFrame:
    versions = [_assigned(frame, it) for it in noise.versions(_batch(frame, names, keys))]
    # Each row's copies follow it.
    return pd.concat(versions).iloc[
        np.arange(len(versions) * len(frame)).reshape(len(versions), -1).T.ravel()
    ]


def _with_permuted(permutation: Permutation, frame: pd.DataFrame, keys: np.ndarray) -> pd.DataFrame:
    return _assigned(frame, permutation.applied(Batch({}, keys, np.zeros(len(keys)))))


def _assigned(frame: pd.DataFrame, batch: Batch) -> pd.DataFrame:
    frame = frame.copy()
    for name, values in batch.columns.items():
        frame[name] = values
    return frame
