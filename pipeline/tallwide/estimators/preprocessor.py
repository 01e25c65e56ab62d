"""`Preprocessor`: the preprocessing steps as a scikit-learn transformer that scales out."""

import math
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import _check_feature_names_in, check_is_fitted

from tallwide.api.job import Config, Job
from tallwide.data.io.libraries import is_dask, is_pandas, library_of
from tallwide.data.io.source import Partition, Source
from tallwide.errors import InputError
from tallwide.estimators.inputs import checked_frame, has_columns, is_path, settled
from tallwide.execution.session import callers_client
from tallwide.model.scoring import check_columns, model_values
from tallwide.preprocess.step import apply_steps
from tallwide.settings.sources import job_settings
from tallwide.sizes import batch_rows
from tallwide.training.preprocessing import Preprocessing, check_preprocessing, learn_preprocessing

_PARTITION_CELLS = 4_000_000


class Preprocessor(TransformerMixin, BaseEstimator):
    """Learns preprocessing steps across the cluster, from a Dask frame, a path or a frame in memory.

    Parameters:
        preprocess: a list of steps. Unset: `date_parts`, `impute`, `center_scale` and `one_hot`.
        keep: columns that pass through untouched, and come first, such as the target.
        drop: columns to leave out.
        categorical: numeric columns whose values are labels.
        settings: any others, such as `{"cluster.address": "tcp://scheduler:8786"}`.
        config: a job file.

    `transform` gives a lazy Dask frame for a path or for Dask input, and otherwise what it was given.
    """

    def __init__(
        self,
        preprocess: Sequence[Any] | None = None,
        *,
        keep: Sequence[str] | str = (),
        drop: Sequence[str] | str = (),
        categorical: Sequence[str] | None = None,
        settings: Mapping[str, Any] | None = None,
        config: Config = None,
    ) -> None:
        self.preprocess, self.keep, self.drop, self.categorical = preprocess, keep, drop, categorical
        self.settings, self.config = settings, config

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def fit(self, X: Any, y: Any = None) -> Self:
        job = self._job(X, reset=True)
        settings = job.settings.updated(
            {"data.drop": [*job.settings.data.drop, *_listed(self.drop), *_listed(self.keep)]}
        )

        def work(source: Source, workers: Any) -> Preprocessing:
            if is_path(X):
                self.feature_names_in_ = np.array(list(source.schema.types), object)
                self.n_features_in_ = len(self.feature_names_in_)
            return learn_preprocessing(settings, source, workers)

        self.preprocessing_ = replace(job, settings=settings).run(
            work, partial(check_preprocessing, settings)
        )
        self.left_out_ = self.preprocessing_.left_out
        return self

    def transform(self, X: Any) -> Any:
        check_is_fitted(self)
        job, learned = self._job(X, reset=False), self.preprocessing_
        bare = replace(job, frame=None, key_kinds=learned.stored_kinds, readings=learned.readings)
        transform = _Transform(learned, _listed(self.keep), bare)
        if is_path(X):
            return transform.of_path()
        if is_dask(X):
            return job.frame.map_partitions(transform.of_frame, meta=transform.of_frame(job.frame._meta))
        frame = transform.of_frame(job.frame)
        if library_of(X) == "polars":
            import polars

            return polars.DataFrame(pa.Table.from_pandas(frame, preserve_index=False))
        return frame if has_columns(X) else frame.to_numpy()

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        check_is_fitted(self)
        _check_feature_names_in(self, input_features)
        return np.array([*_listed(self.keep), *self.preprocessing_.names.values()], object)

    def _job(self, X: Any, reset: bool) -> Job:
        named = {"preprocess.steps": self.preprocess, "data.categorical": self.categorical}
        named |= {"data.path": X if is_path(X) else None}
        settings = job_settings(
            self.config,
            **{**(self.settings or {}), **{key: it for key, it in named.items() if it is not None}},
        )
        if settings.data.target or settings.split.column or settings.split.time:
            raise InputError(
                "A Preprocessor learns from every row and has no target. Pass the target in `keep`."
            )
        if is_path(X):
            return Job(settings)
        is_named = has_columns(X) and (is_pandas(X) or is_dask(X)) and hasattr(self, "feature_names_in_")
        if is_named and not reset and (self.keep or self.drop):
            # New rows need not have the columns that were dropped.
            return Job(settings, settled(X) if is_dask(X) else X)
        return Job(settings, checked_frame(self, X, reset))


@dataclass(frozen=True)
class _Transform:
    learned: Preprocessing
    keep: list[str]
    job: Job

    def of_frame(self, frame: pd.DataFrame) -> pd.DataFrame:
        learned, expected = self.learned, self.learned.stored_kinds
        source = replace(self.job, frame=frame).open(expected, list(expected))
        check_columns(expected, [], source)
        if absent := [it for it in self.keep if it not in frame]:
            raise InputError(f"keep names {absent[0]!r}, which is not a column.")
        tables = list(source.tables(list(expected))) or [source.partitions(list(expected))[0].empty()]
        made = self._made(pa.concat_tables(tables), []).set_axis(frame.index)
        for place, name in enumerate(self.keep):
            made.insert(place, name, frame[name].array)
        for name in (
            it
            for it in learned.names
            if it not in learned.numbers and it in frame and it not in learned.readings
        ):
            made[name] = frame[name].array
        return made

    def of_path(self) -> Any:
        import dask.dataframe as dd

        expected = self.learned.stored_kinds
        columns, check = [*expected, *self.keep], partial(check_columns, expected, self.keep)
        read = [*columns, *(it.column for it in self.job.settings.data.filter)]
        if callers_client() and not self.job.settings.cluster.address:
            # The rows of CSV files then wait on the workers' disks.
            source = self.job.run(lambda source, _: source, check, expected, read)
        else:
            check(source := self.job.open(expected, read))
        width, reads, payloads = len(self.learned.names) + len(columns), [], []
        # Dask finds a future only if it is an argument by itself, so a partition keeps to one payload.
        for group, spans in groupby(source.spans, lambda it: it.group if source.payloads else None):
            part, payload = replace(source, spans=list(spans)), source.payloads.get(group or 0)
            for partition in part.partitions(columns, math.ceil(part.rows * width / _PARTITION_CELLS / 2)):
                reads.append(_Read(self, partition, None if source.on_workers else payload))
                payloads.append(payload if source.on_workers else None)
        empty = self._made(source.partitions(columns)[0].empty(), self.keep)
        if not reads:
            return dd.from_pandas(empty)
        return dd.from_map(
            _Read.rows, reads, payloads, meta=empty, enforce_metadata=False, label="preprocess"
        )

    def _made(self, table: pa.Table, keep: list[str]) -> pd.DataFrame:
        learned = self.learned
        numbers, size = np.empty((len(learned.numbers), len(table))), batch_rows(len(learned.numbers))
        for start in range(0, len(table), size):
            values = model_values(learned, table.slice(start, size), learned.stored_kinds)
            values = apply_steps(learned.steps, values)
            for row, name in zip(numbers, learned.numbers, strict=True):
                row[start : start + size] = values[name]
        made = pd.DataFrame(numbers.T, columns=[learned.names[it] for it in learned.numbers], copy=False)
        for place, name in enumerate([*keep, *learned.names]):
            if name not in learned.numbers:
                made.insert(place, name, table[name].to_pandas())
        return made


class _Read:
    def __init__(self, transform: _Transform, partition: Partition, payload: Any) -> None:
        self._transform, self._partition, self._payload = transform, partition, payload
        self._token = uuid.uuid4().hex

    def __dask_tokenize__(self) -> str:
        return self._token

    def rows(self, sent: Any) -> pd.DataFrame:
        partition, payload = self._partition, self._payload if sent is None else sent
        tables = partition.tables({it.group: payload for it in partition.spans})
        return self._transform._made(pa.concat_tables([partition.empty(), *tables]), self._transform.keep)


def _listed(names: Sequence[str] | str) -> list[str]:
    return [names] if isinstance(names, str) else list(names)
