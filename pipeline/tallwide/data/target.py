"""The column to predict: its task, its classes and its weights."""

import base64
from functools import cached_property

import numpy as np
import pyarrow as pa
from pydantic import BaseModel

from tallwide.data.batch import Columns
from tallwide.data.costs import Costs
from tallwide.data.ingest import MAX_CLASSES
from tallwide.data.schema import Kind, kind_of
from tallwide.data.values import to_values
from tallwide.errors import InputError
from tallwide.settings.schema import Loss, Settings, Task

_MOST_INFERRED_CLASSES = 10


class Target(BaseModel, frozen=True):
    name: str
    kind: Kind
    weight: str | None = None
    labels: str | None = None
    """The classes in order, as an Arrow stream in base 64, which keeps any type exactly."""
    metric: str | None = None
    """What the job judges by, if not RMSE or log loss."""
    costs: Costs | None = None

    @classmethod
    def of(cls, name: str, kind: Kind, weight: str | None, classes: pa.Array | None) -> "Target":
        if classes is None:
            return cls(name=name, kind=kind, weight=weight)
        table = pa.table({"class": classes})
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, table.schema) as writer:
            writer.write_table(table)
        return cls(name=name, kind=kind, weight=weight, labels=base64.b64encode(sink.getvalue()).decode())

    def judged_by(self, loss: Loss, class_rows: list[int]) -> "Target":
        priced = bool(loss.costs or loss.profits or loss.value)
        if (priced or loss.metric) and (loss.metric in ("rmse", "mae")) == bool(class_rows):
            raise InputError(
                f"The [loss] settings do not suit {self.task}, which is the task for {self.name!r}."
            )
        if not priced:
            return self.model_copy(
                update={"metric": loss.metric if loss.metric in ("mae", "error_rate") else None}
            )
        costs = Costs.of(loss, self.class_names, int(np.argmax(class_rows)))
        plain = not costs.as_profit and min(np.min(costs.fixed), np.min(costs.per_value)) >= 0
        return self.model_copy(update={"metric": "cost" if plain else "regret", "costs": costs})

    @property
    def plain(self) -> "Target":
        """Judged by RMSE or log loss, which tell small differences apart on fewer rows."""
        return self.model_copy(update={"metric": None, "costs": None})

    @property
    def loss_name(self) -> str:
        return self.metric or ("rmse" if self.labels is None else "log_loss")

    @property
    def value(self) -> str | None:
        return self.costs.value if self.costs else None

    @property
    def task(self) -> Task:
        return "regression" if self.labels is None else "classification"

    @property
    def columns(self) -> list[str]:
        return [name for name in (self.name, self.weight, self.value) if name]

    @cached_property
    def classes(self) -> pa.Array:
        """Empty for regression."""
        if self.labels is None:
            return pa.nulls(0)
        return pa.ipc.open_stream(base64.b64decode(self.labels)).read_all()["class"].combine_chunks()

    @cached_property
    def class_names(self) -> list[str]:
        return label_names(self.classes)

    @cached_property
    def class_values(self) -> np.ndarray:
        return to_values(self.classes, self.kind)

    def outcomes(self, columns: Columns) -> np.ndarray:
        """Numbers, or class indices with -1 for a class that training never saw."""
        values = columns[self.name]
        if self.labels is None:
            return values.astype(np.float64)
        order = np.argsort(self.class_values)
        nearest = order[self.class_values.searchsorted(values, sorter=order).clip(max=len(order) - 1)]
        return np.where(self.class_values[nearest] == values, nearest, -1)

    def choices(self, probabilities: np.ndarray, columns: Columns) -> np.ndarray:
        """The class to predict: the cheapest on average, or else the likeliest."""
        return self.costs.cheapest(probabilities, columns) if self.costs else probabilities.argmax(axis=1)

    def weights(self, columns: Columns) -> np.ndarray:
        return columns[self.weight].astype(np.float64) if self.weight else np.ones(len(columns[self.name]))


def label_names(labels: pa.Array) -> list[str]:
    return [
        it.decode(errors="backslashreplace") if isinstance(it, bytes) else str(it)
        for it in labels.to_pylist()
    ]


def infer_task(settings: Settings, arrow_type: pa.DataType, distinct: pa.Array | None, rows: int) -> Task:
    """`distinct` is `None` when the target has too many values to be classes."""
    name, task = settings.data.target, settings.data.task
    is_text = kind_of(arrow_type) == "text"
    objective = settings.model.objective or settings.model.params.get("objective")
    if task is None and objective:
        task = "classification" if str(objective).startswith(("binary:", "multi:")) else "regression"
    if task is None:
        task = "classification" if is_text or _looks_like_classes(distinct, rows) else "regression"
    if task == "regression" and is_text:
        raise InputError(f"The target {name!r} is text, so it cannot be used for regression.")
    if task == "classification" and distinct is None:
        cure = "Group them, or convert it if it holds numbers." if is_text else "Use --task regression."
        raise InputError(
            f"The target {name!r} has more than {MAX_CLASSES} classes, which is the limit. {cure}"
        )
    return task


def _looks_like_classes(distinct: pa.Array | None, rows: int) -> bool:
    if distinct is None or len(distinct) > _MOST_INFERRED_CLASSES:
        return False
    values = to_values(distinct, "number")
    return bool(np.all(values == np.floor(values))) and len(values) <= max(2, rows // 3)
