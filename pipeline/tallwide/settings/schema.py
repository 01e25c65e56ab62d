"""Every setting, with its default and its meaning."""

import shlex
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, field_validator, model_validator

from tallwide.settings.conditions import Condition, parse_conditions
from tallwide.storage import redact

Task = Literal["regression", "classification"]
Kind = Literal["boosted", "linear", "tree", "forest"]
_ONE_OR_MANY = BeforeValidator(lambda value: [value] if isinstance(value, str | int | float) else value)
Names = Annotated[list[str], _ONE_OR_MANY]
NonNegative = Annotated[float, Field(ge=0)]


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        use_attribute_docstrings=True,
        coerce_numbers_to_str=True,
        allow_inf_nan=False,
        defer_build=True,
    )


class Data(Section):
    path: str | None = None
    """A Parquet file, folder, glob or fsspec URL."""
    target: str | None = None
    """The column to predict."""
    task: Task | None = None
    """Inferred when unset: text, booleans and up to ten whole numbers are classes."""
    drop: Names = []
    """Columns that are not read."""
    columns: Names | None = None
    """Use only these predictors."""
    categorical: Names = []
    """Numeric columns whose values are labels, such as postcodes."""
    groups: dict[str, Names] = {}
    """Named groups of columns, to be valued together, such as `{weather = ["temp", "wind_*"]}`."""
    weight: str | None = None
    """A column of row weights, for fitting and for metrics."""
    filter: Annotated[list[Condition], BeforeValidator(parse_conditions)] = []
    """Conditions that every row must meet, such as `["year >= 2020", "region in ['EU', 'US']"]`."""


class Split(Section):
    test: float = Field(0.2, ge=0, lt=1)
    """The share of rows held out for testing; 0 holds out none."""
    column: str | None = None
    """A column that holds `train` or `test`, in any letter case."""
    time: str | None = None
    """Test on the latest rows by this column."""
    group: str | None = None
    """Keep rows that share this column's value on one side."""
    validation: float | None = Field(None, gt=0, le=0.5)
    """The share of the other rows that decides when to stop. Unset, it suits the table's size."""

    @model_validator(mode="after")
    def _one_rule(self) -> Self:
        if self.time and (self.group or self.column):
            raise ValueError("split.time cannot be combined with split.group or split.column; choose one")
        return self


class Model(Section):
    kind: Kind = "boosted"
    """The learner."""
    rounds: int | None = Field(None, ge=1)
    """Boosting rounds, or a forest's trees. When set, there is no early stopping."""
    max_depth: int | None = Field(None, ge=1, le=24)
    """The depth of each tree. Unset, it suits the table's size."""
    learning_rate: float | None = Field(None, gt=0, le=1)
    """The shrinkage of each round. Unset, it suits the table's size."""
    penalty: NonNegative | None = None
    """A linear model's ridge penalty on scaled features. Unset, validation rows choose it."""
    objective: str | None = None
    """An XGBoost objective, such as `count:poisson`. Unset: squared error or log loss."""
    params: dict[str, Any] = {}
    """Other XGBoost parameters, passed through."""


class Train(Section):
    rows: Literal["auto", "all"] = "auto"
    """`auto` uses the rows that measurably help; `all` uses every training row."""
    predictors: Literal["auto", "all"] = "auto"
    """`auto` drops predictors that do no better than permuted copies; `all` keeps them."""
    block_rows: int | None = Field(None, ge=100)
    """The most rows in the cluster's memory at once. Unset, about 400 MB of them."""
    max_seconds: float | None = Field(None, gt=0)
    """Stop adding trees after about this long, and keep those grown so far."""
    folds: int | None = Field(None, ge=1, le=20)
    """Average this many models, each validated on another fold. Unset: 5 on small tables, else 1."""


class Augment(Section):
    noise: NonNegative | dict[str, NonNegative] = 0.0
    """Gaussian noise on numeric training predictors: a share of each column's standard deviation,
    or a table of column to standard deviation in its own units."""
    copies: int = Field(0, ge=0, le=100)
    """Extra copies of each training row, each with noise of its own."""

    @model_validator(mode="after")
    def _copies_differ(self) -> Self:
        if self.copies and not self.noise:
            raise ValueError("augment.copies would only repeat rows; set augment.noise too")
        return self


class Importance(Section):
    columns: int = Field(20, ge=0)
    """How many predictors `train` measures, taking those the model uses most. 0 measures none."""
    rows: int | None = Field(None, ge=10)
    """The held-out rows to measure on. Unset, as many as take about a second."""


class Study(Section):
    models: Annotated[list[Kind], _ONE_OR_MANY] | None = None
    """The learners to compare. Unset: `model.kind` if given, or else the study's own panel."""
    max_rows: int | None = Field(None, ge=10)
    """The most training rows for one fit. Unset: all for `size`, 20,000 for `noise`."""
    max_seconds: float | None = Field(None, gt=0)
    """A time budget. Fits that would overrun it are left out."""
    rows: Annotated[list[Annotated[int, Field(ge=2)]], _ONE_OR_MANY] | None = None
    """`size`: the numbers of training rows to measure. Unset, halvings of the largest."""
    repeats: int | None = Field(None, ge=1, le=50)
    """`size`: disjoint samples of each size. Unset, up to four where they are small."""
    predictors: Literal["auto", "all", "random", "importance", "groups"] = "auto"
    """`size`: how to choose fewer predictors. `auto` is every way; `all` skips the predictor axis."""
    forecast_rows: Annotated[list[Annotated[int, Field(ge=2)]], _ONE_OR_MANY] | None = None
    """`size`: the sizes to forecast. Unset: 2, 4 and 8 times the largest measured."""
    tolerance: float = Field(0.01, gt=0, lt=1)
    """`size`: the share of the loss that is worth having."""
    segment: str | None = None
    """`size`: a column whose values each get a curve. Unset, the classes do."""
    on: Literal["outcome", "predictors", "irrelevant"] = "outcome"
    """`noise`: where to add it."""
    levels: Annotated[list[NonNegative], _ONE_OR_MANY] | None = None
    """`noise`: standard deviations in the outcome's units, or shares of labels to flip; shares of each
    predictor's standard deviation; or numbers of irrelevant predictors."""
    replicates: str | None = None
    """`noise`: a column that marks repeated measurements of one thing. Unset, rows with equal predictors are."""
    measurement_error: NonNegative | None = None
    """`noise`: the outcome's known error, as a standard deviation or a share of wrong labels."""


class Tls(Section):
    ca_file: str | None = None
    """The certificate authority's file, which turns TLS on."""
    cert: str | None = None
    """The certificate's file."""
    key: str | None = Field(None, repr=False)
    """The private key's file."""


class Cluster(Section):
    workers: int | None = Field(None, ge=1)
    """Workers to start, or to wait for. Unset, a local cluster has one for each core, up to eight."""
    threads: int | None = Field(None, ge=1)
    """Threads for each local worker. Unset, the cores are shared out."""
    memory_limit: str | None = None
    """Memory for each local worker, such as `1GB`. Unset, the machine's is shared out."""
    scratch: str | None = None
    """The folder for local workers' scratch files. Unset, the system's temporary folder."""
    dashboard: bool = True
    """Serve the local cluster's dashboard, on loopback."""
    address: str | None = None
    """The scheduler of a running cluster."""
    cluster_class: str | None = Field(None, alias="class")
    """A Dask cluster class to start and stop, such as `dask_jobqueue.SLURMCluster`."""
    options: dict[str, Any] = Field({}, repr=False)
    """The keywords for `cluster.class`. Never saved or shown."""
    tls: Tls = Tls()
    wait_seconds: float = Field(120, gt=0)
    """How long to wait for workers."""
    hang_seconds: float = Field(20, ge=2)
    """A worker that is silent for this long counts as lost."""
    retries: int = Field(4, ge=0)
    """How many times a job goes on after losing a worker."""
    tracker_port: int | None = Field(None, ge=1, le=65535)
    """A fixed port for XGBoost's tracker, which runs on a worker."""
    worker_port: int | None = Field(None, ge=1, le=65535)
    """A fixed port for XGBoost on each worker; workers on one host count up from it. Needs XGBoost 3.3."""

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if self.address and self.cluster_class:
            raise ValueError("give cluster.address or cluster.class, not both")
        if self.options and not self.cluster_class:
            raise ValueError("cluster.options are for a cluster.class, which is not set")
        return self

    @field_validator("memory_limit")
    @classmethod
    def _is_a_size(cls, value: str | None) -> str | None:
        from dask.utils import parse_bytes

        if value is not None and parse_bytes(value) < 1e6:
            raise ValueError("give a size with its unit, such as 1GB")
        return value


class Predict(Section):
    model: str | None = None
    """For `submit`: the model folder or store to score with. Unset, `store.path`."""
    keep: Names = []
    """Columns to copy to the predictions."""


class Store(Section):
    path: str | None = None
    """The folder or URL of the model store."""
    keep: int = Field(10, ge=1)
    """How many of the newest versions stay. The current one and the one before it always do."""


class Retrain(Section):
    window: Annotated[int | float, Field(gt=0)] | str | None = None
    """Train only on the latest rows: a length such as `"90 days"`, or a number for a numeric column."""
    window_column: str | None = None
    """The column that the window runs along. Unset, `split.time`."""
    tolerance: NonNegative = 0.005
    """A new model is worse if its loss is measurably higher, and by more than this share."""
    checks: bool = True
    """Keep the current model when the new files look broken."""
    notify: Annotated[
        list[str], BeforeValidator(lambda it: shlex.split(it) if isinstance(it, str) else it)
    ] = Field([], repr=False)
    """A command to run after each run, without a shell. It gets the result as JSON on standard input."""
    kept_exit_code: int = Field(0, ge=0, le=125)
    """The exit code when the current model is kept."""


class Schedule(Section):
    cron: str | None = None
    """When to retrain, in cron's five fields."""
    kind: Literal["cron", "systemd", "kubernetes"] = "cron"
    """What runs it."""
    timezone: str | None = None
    """A zone such as `Europe/Paris`. Unset, this machine's."""
    image: str = "tallwide"
    """The CronJob's container image."""


class Settings(Section):
    command: Literal["train", "retrain", "predict", "evaluate", "study size", "study noise"] | None = None
    """What `submit` runs. Unset: `retrain` if there is a `store.path`, else `train`."""
    seed: int = Field(0, ge=0)
    """Decides splits, samples and noise."""
    out: str | None = None
    """The folder to write."""
    overwrite: bool = False
    """Replace `out`, if tallwide wrote it."""
    data: Data = Data()
    split: Split = Split()
    model: Model = Model()
    train: Train = Train()
    augment: Augment = Augment()
    importance: Importance = Importance()
    study: Study = Study()
    predict: Predict = Predict()
    store: Store = Store()
    retrain: Retrain = Retrain()
    schedule: Schedule = Schedule()
    cluster: Cluster = Cluster()
    storage: dict[str, Any] = Field({}, repr=False)
    """fsspec options for URLs, such as `endpoint_url`. Never saved or shown."""

    def public(self, exclude_defaults: bool = False) -> dict[str, Any]:
        """The settings that decide a result, free of credentials."""
        hidden: dict[str, Any] = dict.fromkeys(
            ("storage", "cluster", "out", "overwrite", "store", "schedule", "command", "predict"), True
        )
        hidden["retrain"] = {"notify", "kept_exit_code"}
        saved = self.model_dump(mode="json", exclude=hidden, exclude_defaults=exclude_defaults)
        saved.setdefault("data", {})["path"] = self.data.path and redact(self.data.path)
        return {name: value for name, value in saved.items() if value != {}}
