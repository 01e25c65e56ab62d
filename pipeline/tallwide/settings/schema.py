"""Every setting, with its default and its meaning."""

import re
import shlex
from collections.abc import Mapping
from functools import partial
from typing import Annotated, Any, Literal, Required, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    field_validator,
    model_validator,
)
from typing_extensions import TypedDict

from tallwide.settings import catalogue
from tallwide.settings.conditions import Condition, parse_conditions
from tallwide.settings.crosses import Grain
from tallwide.settings.losses import SHORT_NAMES, Metric
from tallwide.storage import redact

Command = Literal[
    "train",
    "compare",
    "retrain",
    "predict",
    "evaluate",
    "explain",
    "monitor",
    "study size",
    "study noise",
    "study variance",
    "study bins",
    "study local",
]
Task = Literal["regression", "classification"]
Kind = Annotated[str, AfterValidator(partial(catalogue.known, catalogue.LEARNERS))]
_ONE_OR_MANY = BeforeValidator(lambda value: [value] if isinstance(value, str | int | float) else value)
Names = Annotated[list[str], _ONE_OR_MANY]
NonNegative = Annotated[float, Field(ge=0)]
Share = Annotated[float, Field(gt=0, le=1)]
DatePart = Literal["time", "month", "day of week", "day of year", "hour", "time of day"]
Matrix = dict[str, dict[str, float | Literal["value", "-value"]]]


def _as_text(values: Any) -> Any:
    return list(map(str, values)) if isinstance(values, list | tuple) else values


def _named_step(step: Any) -> dict[str, Any]:
    spec = dict(step) if isinstance(step, dict) else {"kind": step}
    catalogue.known(catalogue.STEPS, str(spec.get("kind")))
    return spec


Steps = Annotated[list[Annotated[dict[str, Any], BeforeValidator(_named_step)]], _ONE_OR_MANY]


class SettingsSection(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        use_attribute_docstrings=True,
        coerce_numbers_to_str=True,
        allow_inf_nan=False,
        defer_build=True,
    )


def _reading(value: str) -> str:
    value = {"date": "time", "category": "text", "string": "text"}.get(value, value)
    if value not in ("text", "number", "time", "1,234.5", "1.234,5") and not re.search("%[YyG]", value):
        raise ValueError(
            'give "text", "number", "time", "1,234.5", "1.234,5", or a format such as "%d/%m/%Y"'
        )
    return value


class CsvSettings(SettingsSection):
    delimiter: str | None = Field(None, min_length=1, max_length=4)
    """What stands between fields. Unset, it is worked out for each file."""
    encoding: Literal["utf-8", "utf-16", "latin-1"] = "utf-8"
    """Of the files' text."""


class DataSettings(SettingsSection):
    path: str | None = None
    """A file, folder, glob or fsspec URL: Parquet, CSV, or a Delta or Iceberg table."""
    format: Literal["parquet", "csv"] | None = None
    """Unset, files are CSV if all their names say so, and otherwise Parquet."""
    version: int | str | None = None
    """A Delta table's version, or an Iceberg table's snapshot id, tag or branch. Unset, the current one."""
    csv: CsvSettings = CsvSettings()
    types: dict[str, Annotated[str, AfterValidator(_reading)]] = {}
    """How to read a column: as `text`, `number` or `time`; in the style `1,234.5` or `1.234,5`; or by a
    format such as `%d/%m/%Y`."""
    nulls: Names = ["NA", "N/A", "n/a", "#N/A", "NULL", "null", "NaN", "nan", "\\N"]
    """Words that mean null in a CSV file, and among numbers or times that are stored as text."""
    target: str | None = None
    """The column to predict."""
    task: Task | None = None
    """Unset, text and two values are classes, and the training rows show what other whole numbers are."""
    event: str | bool | None = None
    """Of two classes, the positive one. Unset: the higher number, true or yes; else the rarer class."""
    classes: Annotated[list[str], BeforeValidator(_as_text)] | None = None
    """The target's classes. Rows of any other are skipped. Unset, those of the training rows."""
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
    exposure: str | None = None
    """A column that says over how much time, or how many units, each row's count or amount arose. Predictions
    are in proportion to it."""
    filter: Annotated[list[Condition], BeforeValidator(parse_conditions)] = []
    """Conditions that every row must meet, such as `["year >= 2020", "region in ['EU', 'US']"]`."""


class SplitSettings(SettingsSection):
    test: float = Field(0.2, ge=0, lt=1)
    """The share of rows held out for testing; 0 holds out none."""
    column: str | None = None
    """A column that holds `train` or `test`, in any letter case."""
    time: str | None = None
    """Test on the latest rows by this column."""
    group: str | Literal[False] | None = None
    """Keep rows that share this column's value on one side. Unset, rows of one entity are found and kept
    together; `false` splits row by row."""
    entity: Names | None = None
    """Predictors that together identify an entity, whose rows stay on one side. Unset, they are sought."""
    validation: float | None = Field(None, ge=0, le=0.5)
    """The share of the other rows that each fit holds out, to decide when to stop and to set the prediction
    intervals. Unset, it suits the table's size."""

    @model_validator(mode="after")
    def _one_rule(self) -> Self:
        if self.time and (self.group or self.column):
            raise ValueError("split.time cannot be combined with split.group or split.column; choose one")
        if self.entity and (self.time or self.group):
            raise ValueError("split.entity cannot be combined with split.time or split.group; choose one")
        return self


class PreprocessSettings(SettingsSection):
    steps: Steps | None = None
    """Steps in order, such as `["yeo_johnson", {kind = "pca", components = 5}]`. Unset, the learner's own."""
    unlabelled: bool = False
    """Let rows without a target inform the steps."""


class LossSettings(SettingsSection):
    metric: Annotated[Metric, BeforeValidator(lambda it: SHORT_NAMES.get(str(it), it))] | None = None
    """What stops boosting, and what `compare`, `retrain` and the studies judge by. A deviance or `pinball` is
    also what the model minimises. Unset, it follows [other settings](losses.md), or is RMSE or log loss."""
    power: float | None = Field(None, gt=1, lt=2)
    """Of the Tweedie deviance. Unset, 1.5."""
    quantile: float | None = Field(None, gt=0, lt=1)
    """The one to predict, under the pinball loss. Unset, 0.5."""
    costs: Matrix | None = None
    """True class, then predicted class, then its cost: `{fraud = {ok = "value"}, ok = {fraud = 5}}`."""
    profits: Matrix | None = None
    """The same, as profits."""
    value: str | None = None
    """The column that `"value"` stands for. Alone, it is the cost of missing any class but the commonest."""
    other: float | None = None
    """The entry for a wrong prediction that the matrix leaves out. Unset: a cost of 1, or a profit of 0."""

    @model_validator(mode="after")
    def _one_loss(self) -> Self:
        if sum(map(bool, (self.metric, self.costs, self.profits))) > 1 or (self.metric and self.value):
            raise ValueError("give one of loss.metric, loss.costs and loss.profits")
        for name, metric in (("power", "tweedie_deviance"), ("quantile", "pinball")):
            if getattr(self, name) and (self.metric not in (None, metric) or (self.power and self.quantile)):
                raise ValueError(f"loss.{name} is only for loss.metric = {metric!r}")
        entries = [it for row in (self.costs or self.profits or {}).values() for it in row.values()]
        if entries and any(isinstance(it, str) for it in entries) != bool(self.value):
            raise ValueError('loss.value and a matrix entry of "value" or "-value" need each other')
        return self


class TreeParameters(TypedDict, total=False):
    """The XGBoost parameters that may change as boosting goes on."""

    learning_rate: Share
    grow_policy: Literal["depthwise", "lossguide"]
    max_leaves: Annotated[int, Field(ge=0)]
    max_depth: Annotated[int, Field(ge=1, le=24)]
    min_child_weight: NonNegative
    colsample_bytree: Share
    colsample_bynode: Share


class BoostingStage(TreeParameters, total=False):
    rounds: Required[Annotated[int, Field(ge=1)]]


class MemberSettings(TypedDict, total=False):
    rounds: Annotated[int, Field(ge=1)]
    schedule: list[BoostingStage]
    penalty: NonNegative
    params: dict[str, Any]


class ModelSettings(SettingsSection):
    kind: Kind = "boosted"
    """The learner: `boosted`, `forest`, `tree`, `linear`, `elastic_net`, `pls`, `additive`, `svm`, `neural`
    or `knn`."""
    rounds: int | None = Field(None, ge=1)
    """Boosting rounds, or a forest's trees. When set, there is no early stopping."""
    max_rounds: int = Field(5_000, ge=1)
    """The most rounds that early stopping may reach."""
    max_depth: int | None = Field(None, ge=1, le=24)
    """The greatest depth of a tree. Unset, it suits the table's size."""
    learning_rate: float | None = Field(None, gt=0, le=1)
    """The shrinkage of each round. Unset, it suits the table's size."""
    trend: bool | None = None
    """Start boosting from smooth curves and their products. Unset, pilot fits try both."""
    tree_sizes: bool | dict[Literal["small", "medium", "large"], TreeParameters] | None = None
    """Let validation rows choose among three sizes of tree while boosting. A table changes their parameters.
    Unset, from 50,000 training rows, or 25,000 with five or more classes."""
    effort: float = Field(1, gt=0)
    """How much work a gain in validation loss is worth. At 4, boosting goes on about four times as long, if
    the loss still falls."""
    crosses: list[Annotated[dict[str, Grain], Field(min_length=1)]] | None = None
    """Groups of rows whose mean outcome becomes a feature: `[{origin = "value", at = "day"}]`. See
    [crosses](training.md#crosses). Unset, held-out rows choose up to eight, from 5,000 training rows."""
    gradient_sampling: bool | None = None
    """Grow each class's trees on the rows that it still gets wrong. Unset, with `tree_sizes` and five or more
    classes."""
    schedule: list[BoostingStage] | None = None
    """Boost in these stages, with no early stopping. Each has `rounds` and the tree parameters that change.
    The other `model` settings override a stage's."""
    members: list[MemberSettings] | None = None
    """For each of `train.folds` in turn, its own `rounds`, `schedule`, `penalty` or
    `params`. The other `model` settings override a member's."""
    penalty: NonNegative | None = None
    """A linear model's ridge penalty on scaled features. Unset, validation rows choose it."""
    objective: str | None = None
    """An XGBoost objective, such as `count:poisson`. Unset, it follows `loss.metric`."""
    params: dict[str, Any] = {}
    """The learner's own options. For trees, XGBoost parameters, which pass through."""

    def of_member(self, index: int) -> "ModelSettings":
        own: Any = self.members[index % len(self.members)] if self.members else {}
        unset = {name: value for name, value in own.items() if getattr(self, name) is None}
        return self.model_copy(
            update=unset | {"params": own.get("params", {}) | self.params, "members": None}
        )


class TrainSettings(SettingsSection):
    rows: Literal["auto", "all"] = "auto"
    """`auto` may sample a very common class down, and stop before the last block; `all` uses every training
    row."""
    max_rows: Annotated[int, Field(ge=1)] | Literal[False] | None = None
    """The most training rows for one fit, or `false` for no limit."""
    predictors: Literal["auto", "all"] | list[str] = "auto"
    """From 30 predictors, `auto` drops those that do no better than permuted copies; `all` keeps them. A list
    names those to use, and unlike `data.columns` leaves the split as it was."""
    date_parts: dict[str, list[DatePart]] | None = None
    """The features to make from a time column: `{at = ["time", "month", "day of week", "day of year",
    "time of day"]}`, and `hour` for whole hours. Unset, those five, less any that a time split shows to
    mislead."""
    block_rows: int | None = Field(None, ge=100)
    """The most rows in the cluster's memory at once. Unset, about 400 MB of them."""
    max_seconds: float | None = Field(None, gt=0)
    """Stop adding trees after about this long, and keep those grown so far."""
    folds: int | None = Field(None, ge=1, le=20)
    """Average this many models, each validated on another fold. Unset: 5 or 10 on small tables, else 1."""
    majority: Annotated[float, Field(ge=1)] | Literal[False] | None = None
    """Sample the commonest class down to this many rows for each other row, and correct the probabilities.
    `false` keeps them all. Unset, `rows = "auto"` does so on large, severely imbalanced tables."""
    refit: bool | None = None
    """Fit again with the validation rows included, repeating the first fit's choices. Unset, with a time
    split."""
    learn_test_rows: bool = False
    """After the test, fit once more on every row. The metrics are of the model before that."""
    save_predictions: bool = False
    """Write the test rows' predictions to `test_predictions/` in the model folder, after the target and the
    columns in `predict.keep`."""
    keep_levels: bool = True
    """Save the names of the categories' levels, and not only their hashes. Without them, `export` needs the
    data, and `predict_one` is slower."""


class BlendSettings(SettingsSection):
    model: ModelSettings = ModelSettings()
    preprocess: PreprocessSettings = PreprocessSettings()
    train: TrainSettings = TrainSettings()
    validation: float | None = Field(None, ge=0, le=0.5)

    @classmethod
    def of(cls, job: "Settings") -> "BlendSettings":
        return cls(
            model=job.model, preprocess=job.preprocess, train=job.train, validation=job.split.validation
        )


class AugmentSettings(SettingsSection):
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


class ImportanceSettings(SettingsSection):
    columns: int = Field(20, ge=0)
    """How many predictors `train` measures, taking those the model uses most. 0 measures none."""
    rows: int | None = Field(None, ge=10)
    """The held-out rows to measure on. Unset, as many as take about a second."""


class CompareSettings(SettingsSection):
    candidates: list[dict[str, Any] | str] | None = None
    """Learners, or tables of `name`, `steps` and `model` settings, where a list of values makes a
    candidate of each. Unset, every learner."""
    resampling: Literal["kfold", "bootstrap"] = "kfold"
    """With `split.time`, each fold trains on the past alone."""
    folds: int | None = Field(None, ge=2, le=100)
    """Folds, or bootstrap samples. Unset: 10 up to 2,000 rows; else 5, of which a race uses only enough."""
    repeats: int = Field(1, ge=1, le=50)
    """How many times the folds are drawn."""
    race: bool = True
    """On more than 30,000 rows, or fewer wide ones, try growing samples and drop the hopeless."""
    choose: Literal["best", "simplest"] = "best"
    """`simplest` takes the simplest candidate within one standard error of the best."""
    blend: bool | None = None
    """Also try the average of the three best learners. Unset, only when no candidates are listed."""


class UpliftSettings(SettingsSection):
    treatment: str | None = None
    """The column that holds each row's arm. It makes `train` model uplift."""
    control: str | bool | None = None
    """Its value for rows that were left alone."""
    method: Literal["auto", "two_model", "doubly_robust"] = "auto"
    """`auto` lets validation rows choose, and may find the same effect for everyone."""
    response: str | bool | None = None
    """The class that counts as a response. Unset, the event (`data.event`)."""
    cost: NonNegative | dict[str, NonNegative] | None = None
    """The cost of one contact, or a table of arm to cost."""
    value: float | None = None
    """The worth of one response, or of one unit of a numeric outcome."""
    pairs: str | None = None
    """A column that marks matched pairs: one contacted row and one control."""


class StudySettings(SettingsSection):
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
    """`size`: how to choose fewer predictors. `auto` is every way, and `random` also takes the most
    important ones, which the verdict needs; `all` skips the predictor axis."""
    forecast_rows: Annotated[list[Annotated[int, Field(ge=2)]], _ONE_OR_MANY] | None = None
    """`size`: the sizes to forecast. Unset: 2, 4 and 8 times the largest measured."""
    tolerance: float = Field(0.01, gt=0, lt=1)
    """`size`: the share of the loss that is worth having."""
    segment: str | None = None
    """`train` and `evaluate`: a column whose values, or bands of them, are each scored apart. `size`: one
    whose values each get a curve; unset, the classes do. `local`: the segments."""
    on: Literal["outcome", "predictors", "irrelevant"] = "outcome"
    """`noise`: where to add it."""
    levels: Annotated[list[NonNegative], _ONE_OR_MANY] | None = None
    """`noise`: standard deviations in the outcome's units, or shares of labels to flip; shares of each
    predictor's standard deviation; or numbers of irrelevant predictors."""
    replicates: str | None = None
    """`noise`: a column that marks repeated measurements of one thing. Unset, equal predictors do."""
    measurement_error: NonNegative | dict[str, NonNegative] | None = None
    """`noise`: the outcome's known error, as a standard deviation or a share of wrong labels; or a table of
    column to error."""
    factors: Names = []
    """`variance`: the columns that group the measurements. `a/b` nests b in a."""
    measured: Names = []
    """`variance`: more columns to study, by name or pattern."""
    wanted: Names | None = None
    """`variance`: the factors whose variation is signal and not noise. Unset, the first."""
    cut: float | None = None
    """`bins`: where the outcome is cut in two. Unset, at its mean."""
    middle: tuple[float, float] | None = None
    """`bins`: the indeterminate range. Unset, within one standard deviation of the cut."""
    clusters: int = Field(4, ge=2, le=50)
    """`local`: how many segments to find when `segment` is unset."""


class TlsSettings(SettingsSection):
    ca_file: str | None = None
    """The certificate authority's file, which turns TLS on."""
    cert: str | None = None
    """The certificate's file."""
    key: str | None = Field(None, repr=False)
    """The private key's file."""


class ClusterSettings(SettingsSection):
    workers: int | None = Field(None, ge=1)
    """Workers to start, or to wait for. Unset, a local cluster has one for each core, up to eight,
    and no more than leave each 1.2 GB. A `cluster.class` has those that its options ask for."""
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
    tls: TlsSettings = TlsSettings()
    wait_seconds: float = Field(120, gt=0)
    """How long to wait for a `class` to start, and then for workers."""
    hang_seconds: float = Field(20, ge=2)
    """A worker that is silent or paused for this long counts as lost."""
    retries: int = Field(4, ge=0)
    """How many times a job goes on after losing a worker."""
    tree_workers: int | None = Field(None, ge=1)
    """The most workers that grow trees together. Unset, as many as pay, or as it takes to hold a block."""
    tracker_port: int | None = Field(None, ge=1, le=65535)
    """The first port for XGBoost's tracker, which runs on a worker. Unset, any."""
    worker_port: int | None = Field(None, ge=1, le=65535)
    """The first port for XGBoost on each worker. Unset, any. Needs XGBoost 3.3."""
    port_count: int = Field(50, ge=1)
    """How many ports from each first one may be used. Each must rest a minute between runs of trees."""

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


class PredictSettings(SettingsSection):
    model: str | None = None
    """For `submit`: the model folder or store to score with. Unset, `store.path`."""
    keep: Names = []
    """Columns to copy to the predictions."""
    threshold: float | None = Field(None, gt=0, lt=1)
    """Of two classes, predict the event when its probability is at least this. Given in training, it stays
    with the model. Unset, the likelier class, or the cheaper one under `loss.costs`."""


class ExplainSettings(SettingsSection):
    method: Literal["exact", "approximate"] = "exact"
    """For trees: TreeSHAP, or Saabas's much faster credit to each split on a row's path."""
    reasons: int = Field(3, ge=0, le=50)
    """How many of each row's largest contributions are put in words."""
    of_class: str | bool | None = None
    """The class to explain. Unset, the event, or with more than two classes each row's predicted one."""


class MonitorSettings(SettingsSection):
    tolerance: float = Field(0.1, gt=0)
    """A column's move matters if it shifts the predictions by about this share of their standard deviation. A
    loss matters if it is measurably this share above the test loss."""
    exit_code: int = Field(0, ge=0, le=125)
    """The exit code when either happens."""


class StoreSettings(SettingsSection):
    path: str | None = None
    """The folder or URL of the model store."""
    keep: int = Field(10, ge=1)
    """How many of the newest versions stay. The current one and the one before it always do."""


class RetrainSettings(SettingsSection):
    window: Annotated[int | float, Field(gt=0)] | str | None = None
    """Train only on the latest rows: a length such as `"90 days"`, or a number for a numeric column."""
    window_column: str | None = None
    """The column that the window runs along. Unset, `split.time`."""
    tolerance: NonNegative = 0.005
    """A new model is worse if its loss is measurably higher, and by more than this share."""
    checks: bool = True
    """Keep the current model when the new rows look broken."""
    notify: Annotated[
        list[str], BeforeValidator(lambda it: shlex.split(it) if isinstance(it, str) else it)
    ] = Field([], repr=False)
    """A command to run after each run, without a shell. It gets the result as JSON on standard input."""
    kept_exit_code: int = Field(0, ge=0, le=125)
    """The exit code when the current model is kept."""


class ScheduleSettings(SettingsSection):
    cron: str | None = None
    """When to retrain, in cron's five fields."""
    kind: Literal["cron", "systemd", "kubernetes"] = "cron"
    """What runs it."""
    timezone: str | None = None
    """A zone such as `Europe/Paris`. Unset, this machine's."""
    image: str = "tallwide"
    """The CronJob's container image."""
    cpu: str = "2"
    """The cores that its pod asks for."""
    memory: str = "4Gi"
    """And its memory, which is also the limit."""
    deadline_hours: float = Field(12, gt=0)
    """A CronJob's run is stopped after this long, so that one that hangs does not hold up the next."""


class MlflowSettings(SettingsSection):
    experiment: str | None = None
    """The MLflow experiment to which `train`, `compare` and `retrain` log. It needs the `mlflow` extra."""
    tracking_uri: str | None = Field(None, repr=False)
    """The tracking server. Unset, MLflow's own default, such as `MLFLOW_TRACKING_URI`. Never saved."""


class Settings(SettingsSection):
    command: Command | None = None
    """What `submit` runs. Unset: `retrain` if there is a `store.path`, else `train`."""
    seed: int = Field(0, ge=0)
    """Decides splits, samples and noise."""
    out: str | None = None
    """The folder to write. For `predict`, a name that ends in `.csv` or `.tsv` gives one such file. For
    `export`, it is the ONNX file."""
    overwrite: bool = False
    """Replace `out`, if tallwide wrote it."""
    blend: list[BlendSettings] = []
    """Other models to average with this one. Each has its own `model`, `preprocess` and `train` tables, and
    `validation` share."""
    data: DataSettings = DataSettings()
    split: SplitSettings = SplitSettings()
    preprocess: PreprocessSettings = PreprocessSettings()
    model: ModelSettings = ModelSettings()
    loss: LossSettings = LossSettings()
    train: TrainSettings = TrainSettings()
    augment: AugmentSettings = AugmentSettings()
    importance: ImportanceSettings = ImportanceSettings()
    compare: CompareSettings = CompareSettings()
    uplift: UpliftSettings = UpliftSettings()
    study: StudySettings = StudySettings()
    predict: PredictSettings = PredictSettings()
    explain: ExplainSettings = ExplainSettings()
    monitor: MonitorSettings = MonitorSettings()
    store: StoreSettings = StoreSettings()
    retrain: RetrainSettings = RetrainSettings()
    schedule: ScheduleSettings = ScheduleSettings()
    mlflow: MlflowSettings = MlflowSettings()
    cluster: ClusterSettings = ClusterSettings()
    storage: dict[str, Any] = Field({}, repr=False)
    """fsspec options for URLs, such as `endpoint_url`. Never saved or shown."""

    @property
    def unread(self) -> list[str]:
        """A dropped column with another role is no predictor, but is still needed."""
        needed: tuple[Any, ...] = (
            self.loss.value,
            self.split.time,
            self.split.group,
            self.split.column,
            self.data.weight,
        )
        needed += (self.data.exposure, self.study.segment)
        needed += tuple(self.predict.keep) if self.train.save_predictions else ()
        return [name for name in self.data.drop if name not in needed]

    @property
    def named_columns(self) -> list[str]:
        """Every column that the job speaks of by name."""
        data, split, study = self.data, self.split, self.study
        names = [data.target, data.weight, split.column, split.time, split.group, self.loss.value]
        names += [
            data.exposure,
            self.uplift.treatment,
            study.segment,
            study.replicates,
            self.retrain.window_column,
        ]
        names += self.predict.keep if self.train.save_predictions else []
        names += [*data.drop, *(data.columns or []), *data.categorical, *data.types, *(split.entity or [])]
        names += [
            *(it.column for it in data.filter),
            *(it for each in study.factors for it in each.split("/")),
        ]
        return [it for it in names if isinstance(it, str)]

    @property
    def parts(self) -> list["Settings"]:
        """A job for each model of the blend, this one first."""
        return [self] + [
            self.updated(
                {
                    "model": it.model,
                    "preprocess": it.preprocess,
                    "train": it.train,
                    "split.validation": it.validation,
                }
            )
            for it in self.blend
        ]

    def updated(self, changes: Mapping[str, Any]) -> "Settings":
        """With these values, unchecked. A key is a section, or a setting such as `model.rounds`."""
        tree: dict[str, Any] = {}
        for key, value in changes.items():
            section, _, name = key.partition(".")
            old = tree.get(section, getattr(self, section))
            tree[section] = old.model_copy(update={name: value}) if name else value
        return self.model_copy(update=tree)

    @model_validator(mode="before")
    @classmethod
    def _pairs_stay_together(cls, tree: Any) -> Any:
        uplift, split = tree.get("uplift"), tree.get("split", {})
        if isinstance(uplift, dict) and isinstance(split, dict) and (pairs := uplift.get("pairs")):
            if split.get("group", pairs) not in (pairs, None, False) or split.get("time"):
                raise ValueError(
                    "uplift.pairs keeps each pair on one side, so it allows no split.group or split.time"
                )
            return tree | {"split": split | {"group": pairs}}
        return tree

    def public(self, exclude_defaults: bool = False) -> dict[str, Any]:
        """The settings that decide a result, free of credentials."""
        hidden: dict[str, Any] = dict.fromkeys(
            ("storage", "cluster", "out", "overwrite", "store", "schedule", "command", "explain", "monitor"),
            True,
        )
        hidden |= {"mlflow": True, "retrain": {"notify", "kept_exit_code"}, "predict": {"model", "keep"}}
        saved = self.model_dump(
            mode="json", exclude=hidden, exclude_defaults=exclude_defaults, warnings=False
        )
        saved.setdefault("data", {})["path"] = self.data.path and redact(self.data.path)
        return {name: value for name, value in saved.items() if value != {}}
