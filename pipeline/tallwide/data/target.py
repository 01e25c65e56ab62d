"""The column to predict: its task, its classes and its weights."""

import base64
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel

from tallwide.data.batch import Columns
from tallwide.data.costs import Costs
from tallwide.data.labels import label_names, label_position
from tallwide.data.schema import Kind, kind_of
from tallwide.data.values import to_values
from tallwide.errors import InputError, listing
from tallwide.settings.losses import (
    AREAS,
    FOR_CLASSES,
    deviance_name,
    fitted_power,
    job_metric,
    metric_parameter,
)
from tallwide.settings.schema import Settings, Task

_AFFIRMATIVE = ("yes", "y", "true", "t", "1")
_MOST_CLASSES_FOR_AREAS = 12


class Target(BaseModel, frozen=True):
    name: str
    kind: Kind
    weight: str | None = None
    labels: str | None = None
    """The classes as an Arrow stream in base 64, which keeps any type exactly. Of two, the event is last."""
    metric: str | None = None
    """What the job judges by, if not RMSE or log loss."""
    parameter: float | None = None
    """That deviance's power, or the pinball's quantile."""
    costs: Costs | None = None
    threshold: float | None = None
    exposure: str | None = None
    power: float | None = None
    """Of the deviance that boosting and linear models minimise, with a log link."""
    serial: bool = False
    """Coordinates follow time, and the errors of rows that are close in time may go together."""

    @classmethod
    def of(cls, name: str, kind: Kind, weight: str | None, classes: pa.Array | None) -> "Target":
        if classes is None:
            return cls(name=name, kind=kind, weight=weight)
        table = pa.table({"class": classes})
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, table.schema) as writer:
            writer.write_table(table)
        return cls(name=name, kind=kind, weight=weight, labels=base64.b64encode(sink.getvalue()).decode())

    def for_job(self, settings: Settings, class_rows: list[int]) -> "Target":
        loss, metric, exposure = settings.loss, job_metric(settings), settings.data.exposure
        priced = bool(loss.costs or loss.profits or loss.value)
        if (priced or metric) and (priced or metric in FOR_CLASSES) != bool(class_rows):
            what = "data.exposure does" if exposure and class_rows else "The [loss] settings do"
            raise InputError(f"{what} not suit {self.task}, which is the task for {self.name!r}.")
        if metric in AREAS and len(class_rows) > _MOST_CLASSES_FOR_AREAS:
            raise InputError(f"loss.metric = {metric!r} takes up to {_MOST_CLASSES_FOR_AREAS} classes.")
        if metric == "pinball" and exposure:
            raise InputError(
                "A quantile is not in proportion to data.exposure. Make that column a predictor."
            )
        found: dict[str, Any] = {
            "exposure": exposure,
            "power": fitted_power(settings),
            "metric": None if metric in ("rmse", "log_loss") else metric,
            "parameter": metric_parameter(metric, settings),
        }
        if priced:
            costs = Costs.of(loss, self.class_names, int(np.argmax(class_rows)))
            plain = not costs.as_profit and min(np.min(costs.fixed), np.min(costs.per_value)) >= 0
            found |= {"metric": "cost" if plain else "regret", "costs": costs}
        return self.model_copy(update=found).with_threshold(settings.predict.threshold)

    def with_threshold(self, threshold: float | None) -> "Target":
        if threshold and len(self.classes) != 2:
            raise InputError(
                f"predict.threshold needs two classes, and {self.name!r} has {len(self.classes) or 'none'}."
            )
        return self.model_copy(update={"threshold": threshold or self.threshold})

    @property
    def plain(self) -> "Target":
        """Judged by the smooth loss that is fitted, which tells small differences apart on fewer rows."""
        metric = self.power and deviance_name(self.power)
        return self.model_copy(update={"metric": metric, "parameter": self.power, "costs": None})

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
        return [name for name in (self.name, self.weight, self.exposure, self.value) if name]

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
    def shown_order(self) -> list[int]:
        """Users see the classes sorted, whichever is the event."""
        return pc.sort_indices(self.classes).to_pylist() if self.labels else []

    @property
    def shown_classes(self) -> list[Any]:
        return [self.classes[index].as_py() for index in self.shown_order]

    @property
    def event(self) -> Any:
        return self.classes[1].as_py() if len(self.classes) == 2 else None

    @cached_property
    def class_values(self) -> np.ndarray:
        return to_values(self.classes, self.kind)

    def outcomes(self, columns: Columns) -> np.ndarray:
        """Numbers, or class indices with -1 for a class that training never saw."""
        values = columns[self.name]
        if self.labels is None:
            return values.real.astype(np.float64)
        order = np.argsort(self.class_values)
        nearest = order[self.class_values.searchsorted(values, sorter=order).clip(max=len(order) - 1)]
        return np.where(self.class_values[nearest] == values, nearest, -1)

    def choices(self, probabilities: np.ndarray, columns: Columns) -> np.ndarray:
        """The class to predict: by the threshold, or the cheapest on average, or else the likeliest."""
        if self.threshold:
            return (probabilities[:, 1] >= self.threshold).astype(np.intp)
        return self.costs.cheapest(probabilities, columns) if self.costs else probabilities.argmax(axis=1)

    def weights(self, columns: Columns) -> np.ndarray:
        return (
            columns[self.weight].real.astype(np.float64) if self.weight else np.ones(len(columns[self.name]))
        )

    def rates(self, columns: Columns) -> np.ndarray:
        """What a learner fits: the outcomes, for each unit of any exposure."""
        return (
            self.outcomes(columns) / columns[self.exposure].real if self.exposure else self.outcomes(columns)
        )

    def rate_weights(self, columns: Columns) -> np.ndarray:
        """With these, fitting `rates` is exactly fitting the outcomes with a log offset for exposure."""
        if not self.exposure:
            return self.weights(columns)
        return self.weights(columns) * columns[self.exposure].real.astype(np.float64) ** (
            2 - (self.power or 1)
        )

    def exposed(self, rates: np.ndarray, columns: Columns) -> np.ndarray:
        """From a learner's predictions, or one for every row, to the expected outcomes."""
        return rates * columns[self.exposure].real.astype(np.float64)[:, None] if self.exposure else rates


def with_event_last(name: str, classes: pa.Array, rows: list[int], event: str | bool | None) -> list[int]:
    """The order of sorted classes. Of two, the second is what metrics and constraints call positive."""
    names = label_names(classes)
    if event is not None and len(names) != 2:
        raise InputError(
            f"An event needs a target with two classes, and {name!r} has {len(names) or 'none'}."
        )
    if len(names) != 2:
        return list(range(len(names)))
    if event is not None:
        if (position := label_position(str(event), names)) is None:
            raise InputError(f"The event {event!r} is not a class of {name!r}. Choose from {listing(names)}.")
    elif kind_of(classes.type) != "text":
        position = 1
    else:
        yes = [it.strip().lower() in _AFFIRMATIVE for it in names]
        position = yes.index(True) if sum(yes) == 1 else int(rows[1] <= rows[0])
    return [1 - position, position]
