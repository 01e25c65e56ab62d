"""`load`, and a model's `predict` and `evaluate`."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from tallwide.api.job import Config, Job
from tallwide.api.keywords import with_keywords
from tallwide.data.io.frames import float_columns, is_dask, passing_rows
from tallwide.data.io.source import Source
from tallwide.errors import InputError
from tallwide.model import scoring
from tallwide.model.ensemble import Ensemble
from tallwide.model.folder import load_model, save_model
from tallwide.model.jobs import evaluate_source, predict_source
from tallwide.operations.store import model_folder
from tallwide.output import Folder
from tallwide.publishing import writing
from tallwide.results import Result
from tallwide.settings.schema import Settings

if TYPE_CHECKING:
    import pandas as pd

    from tallwide.execution.workers import Workers

_MOST_COLLECTED_ROWS = 2_000_000
_FEW_ROWS = 500


def load(path: str | os.PathLike[str], *, storage: Mapping[str, Any] | None = None) -> "Model":
    """Open a model folder or a store's current version, on disk or at a URL. `storage` is for fsspec."""
    folder = model_folder(Folder.at(path, storage or {}))
    return Model(*load_model(folder), folder)


class Model:
    """A trained model. `train` and `compare` give one as `result.model`, and `load` opens a saved one."""

    def __init__(self, ensemble: Ensemble, origin: dict[str, Any], folder: Folder | None) -> None:
        self._ensemble, self._origin, self._folders = ensemble, origin, [folder] if folder else []
        self.settings, self.files = origin["settings"], origin["files"]
        self.target = ensemble.target.name
        self.task = ensemble.target.task
        self.classes = ensemble.target.shown_classes
        self.event = ensemble.target.event
        self.predictors = ensemble.predictors

    def __repr__(self) -> str:
        return f"<tallwide.Model: {self.task} of {self.target!r} from {len(self.predictors)} predictors>"

    @with_keywords
    def predict(
        self, data: Any = None, *, keep: Sequence[str] | str = (), config: Config = None, **settings: Any
    ) -> Any:
        """One row of predictions for each row of `data`, in order, after the columns in `keep`.

        With `out`, writes a Parquet folder and returns a `Result`. Without it, needs no cluster and returns
        an Arrow table for an Arrow table, a lazy Dask frame for a Dask frame, and otherwise a pandas frame.
        """
        job = Job.of(data, config, settings)
        keep = ([keep] if isinstance(keep, str) else list(keep)) or job.settings.predict.keep
        if job.out is None:
            return (
                self._predict_lazily(job, keep)
                if is_dask(job.frame)
                else _predict_here(self._ensemble, job, keep)
            )
        with job.output(*self._folders) as folder:
            assert folder
            work = partial(predict_source, self._ensemble, keep, folder)
            result = Result("predict", self._run(job, work, keep, with_target=False) | {"out": str(job.out)})
            # Parquet readers pass over a name that starts with an underscore.
            folder.write("_result.json", result.to_json())
        return result

    @with_keywords
    def evaluate(self, data: Any = None, *, config: Config = None, **settings: Any) -> Result:
        """Metrics, with intervals, on rows that have the target."""
        job = Job.of(data, config, settings)
        if trial := self._ensemble.trial:
            conditions = [*job.settings.data.filter, (trial["treatment"], "==", trial["control"])]
            job = Job.of(data, config, {**settings, "data.filter": conditions})
        with job.output(*self._folders) as folder:
            split, known = job.settings.split, self._ensemble.provenance
            work = partial(evaluate_source, self._ensemble, split, self.files)
            grouped = known.grouping.columns if known.grouping else []
            others = [it for it in (*known.kinds, *grouped, known.time, split.group, split.time) if it]
            job = replace(job, key_kinds=known.stored_kinds)
            result = Result("evaluate", self._run(job, work, [], with_target=True, others=others))
            if folder:
                result.save(folder)
        return result

    def preprocessing(self) -> "pd.DataFrame":
        """What was learned for each predictor, by the first member."""
        import pandas as pd

        return pd.DataFrame(self._ensemble.members[0].recipe.table())

    def save(
        self,
        path: str | os.PathLike[str],
        *,
        overwrite: bool = False,
        storage: Mapping[str, Any] | None = None,
    ) -> None:
        with writing(Folder.at(path, storage or {}), overwrite) as folder:
            save_model(folder, self._ensemble, self._origin)

    def _run(
        self,
        job: Job,
        work: Callable[[Source, "Workers | None"], dict[str, Any]],
        keep: list[str],
        with_target: bool,
        others: Sequence[str] = (),
    ) -> dict[str, Any]:
        expected = scoring.expected_kinds(self._ensemble, with_target)
        columns = [*expected, *keep, *others, *self._ensemble.target.columns, *_filtered(job.settings)]
        check = partial(scoring.check_columns, expected, keep)
        if job.frame is None or is_dask(job.frame):
            return job.run(work, check, expected, columns)
        check(source := job.open(columns=columns))
        return work(source, None)

    def _predict_lazily(self, job: Job, keep: list[str]) -> Any:
        from dask import delayed

        def predict(
            frame: "pd.DataFrame", model: Ensemble, settings: Settings = job.settings
        ) -> "pd.DataFrame":
            return _predict_here(model, Job(settings, frame), keep)

        empty = predict(job.frame._meta, self._ensemble)
        return job.frame.map_partitions(predict, delayed(self._ensemble, traverse=False), meta=empty)


def _filtered(settings: Settings) -> list[str]:
    return [condition.column for condition in settings.data.filter]


def _predict_here(model: Ensemble, job: Job, keep: list[str]) -> Any:
    expected, given = scoring.expected_kinds(model), job.frame
    ready: dict[str, Any] = {}
    is_pandas = hasattr(given, "iloc")
    if is_pandas and 0 < len(given) <= _FEW_ROWS and not job.settings.data.filter and given.columns.is_unique:
        # For a few rows, most of the time would go on passing each column through Arrow.
        ready = float_columns(given, {it for it in model.kinds if model.kinds[it] == "number"} - set(keep))
        expected = {name: kind for name, kind in expected.items() if name not in ready}
    source = job.open(expected=expected, columns=[*expected, *keep, *_filtered(job.settings)])
    scoring.check_columns(expected, keep, source)
    if given is None and source.rows > _MOST_COLLECTED_ROWS:
        raise InputError(f"{source.name} has {source.rows:,} rows, too many to return at once. Pass out=.")
    kept = scoring.kept_names(model, source.schema, keep)
    columns = list(dict.fromkeys([*expected, *kept])) or list(source.schema.types)
    read = scoring.in_batches(model, source.tables(columns))
    tables = [scoring.predict_table(model, each, kept, ready)[0] for each in read]
    table = pa.concat_tables(
        tables or [scoring.predict_table(model, source.partitions(columns)[0].empty(), kept)[0]]
    )
    if isinstance(given, pa.Table):
        return table
    frame = table.to_pandas(use_threads=False)
    if is_pandas:
        frame.index = given.index[passing_rows(source)] if source.filters else given.index
    return frame
