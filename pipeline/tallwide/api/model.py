"""`load`, and what a model can do with new rows."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from tallwide.api.job import Config, Job
from tallwide.api.keywords import with_keywords
from tallwide.api.predicting import predictions_for
from tallwide.api.records import as_table, like_records
from tallwide.data.io.libraries import is_dask
from tallwide.data.io.source import Source
from tallwide.errors import InputError
from tallwide.model import scoring
from tallwide.model.csv_output import CSV_NAME, write_csv
from tallwide.model.ensemble import Ensemble
from tallwide.model.folder import load_model, save_model
from tallwide.model.jobs import evaluate_source, predict_source
from tallwide.model.scoring import Scorer
from tallwide.operations.store import model_folder
from tallwide.output import Folder
from tallwide.publishing import writing
from tallwide.publishing_file import writing_file
from tallwide.results import Result
from tallwide.settings.sources import job_settings

if TYPE_CHECKING:
    import pandas as pd

    from tallwide.execution.workers import Workers
    from tallwide.export.records import RecordScorer


def load(path: str | os.PathLike[str], *, storage: Mapping[str, Any] | None = None) -> "Model":
    """Open a model folder or a store's current version, on disk or at a URL. `storage` is for fsspec."""
    folder = model_folder(Folder.at(path, storage or {}))
    return Model(*load_model(folder), folder)


class Model:
    """A trained model. `train` and `compare` give one as `result.model`, and `load` opens a saved one."""

    def __init__(self, ensemble: Ensemble, origin: dict[str, Any], folder: Folder | None) -> None:
        self._ensemble, self._origin, self._folders = ensemble, origin, [folder] if folder else []
        self.settings, self.files = origin["settings"], origin["files"]
        self.snapshot = origin.get("snapshot")
        self.target = ensemble.target.name
        self.task = ensemble.target.task
        self.classes = ensemble.target.shown_classes
        self.event = ensemble.target.event
        self.predictors = ensemble.predictors
        self._scorer: RecordScorer | Literal[False] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_scorer": None}

    def __repr__(self) -> str:
        return f"<tallwide.Model: {self.task} of {self.target!r} from {len(self.predictors)} predictors>"

    @with_keywords
    def predict(
        self, data: Any = None, *, keep: Sequence[str] | str = (), config: Config = None, **settings: Any
    ) -> Any:
        """One row of predictions for each row of `data`, in order, after the columns in `keep`.

        With `out`, writes a Parquet folder, or a file if it is named as a CSV, and returns a `Result`.
        Without it, needs no cluster and returns the kind of frame that it was given, or pandas for a path.
        A list of records gives a list of dicts, and one record gives one dict.
        """
        job = self._job(data, config, settings)
        return self._written("predict", Scorer(self._for(job)), job, keep, data)

    def predict_one(self, record: Mapping[str, Any]) -> dict[str, Any]:
        """What `predict` gives for one row, as a dict. The first call takes longer, to compile the model."""
        if not isinstance(record, Mapping):
            raise InputError(f"predict_one takes a dict of column to value, not {type(record).__name__}.")
        if self._scorer is None:
            from tallwide.api.exporting import record_scorer

            # No lock, which a fork could leave held. At worst, two threads each compile it.
            self._scorer = record_scorer(self._ensemble, self._origin) or False
        return (self._scorer and self._scorer.scored(record)) or self.predict([record])[0]

    @with_keywords
    def export(
        self,
        out: str | os.PathLike[str] | None = None,
        *,
        data: Any = None,
        config: Config = None,
        **settings: Any,
    ) -> Result:
        """Write one ONNX file that goes from raw columns to what `predict` gives, and check that it does.

        A model from before 0.6 knows only the hashes of its levels, and needs `data` that holds them.
        """
        from tallwide.api.exporting import write_graph
        from tallwide.export.compiling import check_exportable
        from tallwide.model.level_names import find_names, known_levels

        settings = {"out": out, **settings}
        job = Job(job_settings(config, **settings)) if data is None else self._job(data, config, settings)
        if not job.out:
            raise InputError("Say where to write the ONNX file, with --out FILE.")
        check_exportable(model := self._for(job))
        with writing_file(job.out, job.settings.overwrite) as path:
            work = partial(find_names, known_levels(model), {})
            levels = None if data is None else self._run(job, work, [], with_target=False)
            return write_graph(model, self._origin, levels, path, str(job.out))

    @with_keywords
    def explain(
        self, data: Any = None, *, keep: Sequence[str] | str = (), config: Config = None, **settings: Any
    ) -> Any:
        """For each row: a baseline, each column's contribution, and the main reasons in words.

        It writes or returns its rows as `predict` does. With `out`, the result has a report too.
        """
        from tallwide.explain.explainer import Explainer

        job = self._job(data, config, settings)
        return self._written("explain", Explainer(self._for(job), job.settings.explain), job, keep, data)

    def _written(self, command: str, scorer: Scorer, job: Job, keep: Sequence[str] | str, data: Any) -> Any:
        kept = ([keep] if isinstance(keep, str) else list(keep)) or job.settings.predict.keep
        if (out := job.out) is None:
            return like_records(data, predictions_for(scorer, job, kept), self._ensemble)

        def written_to(folder: Folder) -> Result:
            work = partial(predict_source, scorer, kept, folder)
            return Result(command, self._run(job, work, kept, with_target=False) | {"out": str(out)})

        if CSV_NAME.search(out.path) and not out.filesystem.isdir(out.path):
            with writing_file(out, job.settings.overwrite) as path:
                result = written_to(Folder.at(parts := Path(path).parent, {}))
                with open(path, "wb") as sink:
                    write_csv(parts, out.path, sink)
            return result
        with job.output(*self._folders) as folder:
            assert folder
            # Parquet readers pass over a name that starts with an underscore.
            folder.write("_result.json", (result := written_to(folder)).to_json())
            if command == "explain":
                folder.write("_report.html", result.to_html())
        return result

    @with_keywords
    def monitor(self, data: Any = None, *, config: Config = None, **settings: Any) -> Result:
        """Which columns of new rows have moved enough to matter. If they have the target, also the loss."""
        from tallwide.operations.monitoring import monitor_source
        from tallwide.operations.reference import Reference

        job = self._job(data, config, settings)
        if not (saved := self._origin.get("reference")):
            raise InputError(
                "This model is from before 0.5, and has no summary of its rows to compare with. "
                "Train it again; `--config MODEL/plan.toml` gives the same kind of model."
            )
        reference = Reference.model_validate_json(saved)
        with job.output(*self._folders) as folder:
            work = partial(monitor_source, self._for(job), reference, job.settings)
            others = [*self._known_columns, *filter(None, [reference.clock])]
            result = Result("monitor", self._run(job, work, [], with_target=False, others=others))
            if folder:
                result.save(folder)
        return result

    @property
    def _known_columns(self) -> list[str]:
        """What lets it know its rows again, and which of them go together."""
        known = self._ensemble.provenance
        return [
            *known.kinds,
            *(known.grouping.columns if known.grouping else []),
            *filter(None, [known.time]),
        ]

    @with_keywords
    def evaluate(self, data: Any = None, *, config: Config = None, **settings: Any) -> Result:
        """Metrics, with intervals, on rows that have the target."""
        job = self._job(data, config, settings)
        if trial := self._ensemble.trial:
            conditions = [*job.settings.data.filter, (trial["treatment"], "==", trial["control"])]
            job = self._job(data, config, {**settings, "data.filter": conditions})
        with job.output(*self._folders) as folder:
            work, split = (
                partial(evaluate_source, self._for(job), job.settings, self.files),
                job.settings.split,
            )
            others = [
                *self._known_columns,
                *(it for it in (split.group, split.time, job.settings.study.segment) if it),
            ]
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
        columns = [
            *expected,
            *keep,
            *others,
            *self._ensemble.target.columns,
            *(it.column for it in job.settings.data.filter),
        ]
        check = partial(scoring.check_columns, expected, keep)
        if job.frame is None or is_dask(job.frame):
            return job.run(work, check, expected, columns)
        check(source := job.open(expected, columns))
        return work(source, None)

    def _for(self, job: Job) -> Ensemble:
        model, threshold = self._ensemble, job.settings.predict.threshold
        return replace(model, target=model.target.with_threshold(threshold)) if threshold else model

    def _job(self, data: Any, config: Config, settings: Mapping[str, Any]) -> Job:
        """It reads columns as training did."""
        job, known = Job.of(as_table(data, self._ensemble), config, settings), self._ensemble.provenance
        given, nulls = job.settings, self.settings["data"].get("nulls")
        if nulls not in (None, given.data.nulls) and "nulls" not in given.data.model_fields_set:
            given = given.updated({"data.nulls": nulls})
        kinds = known.stored_kinds | self._ensemble.stored_kinds
        return replace(job, settings=given, key_kinds=kinds, readings=known.readings)
