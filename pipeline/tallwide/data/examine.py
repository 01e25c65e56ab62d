"""What a sample of the training rows says of a table before any fit: its task, calendar and entities."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from tallwide.data.batch import NOT_TEST, Batch
from tallwide.data.calendar_columns import Calendar, find_calendar
from tallwide.data.dataset import ClusterDataset
from tallwide.data.entities import Grouping, entities_by, find_entities
from tallwide.data.ingest import MAX_CLASSES, Distinct, IngestSummary
from tallwide.data.roles import Roles
from tallwide.data.schema import Schema
from tallwide.data.task import infer_task, stated_task
from tallwide.data.values import to_values, value_hashes
from tallwide.errors import InputError
from tallwide.settings.schema import Settings
from tallwide.sizes import gathered_rows
from tallwide.summaries import Grouped

_SAMPLE_ROWS = 40_000


@dataclass(frozen=True)
class TableFacts:
    labels: pa.Array | None
    """The target's values, if they are classes."""
    task_reason: str
    """Empty unless the rows had to decide."""
    calendar: Calendar
    entities: Grouping | None


def examine(
    dataset: ClusterDataset, schema: Schema, roles: Roles, ingested: IngestSummary, settings: Settings
) -> TableFacts:
    name, split, workers = str(settings.data.target), settings.split, dataset.workers
    columns = list(dict.fromkeys([*roles.predictors, name, *filter(None, [split.time])]))
    sample = dataset.gather(NOT_TEST, columns, min(_SAMPLE_ROWS, gathered_rows(len(columns)) // 2))
    kinds = {it: roles.kinds[it] for it in columns if it != name}
    zones = {it: getattr(schema.types[it], "tz", None) for it in kinds}
    levels = {it: each.values for it, each in ingested.distinct.items() if it in kinds}
    calendar = workers.submit(
        lambda batch: find_calendar(batch.columns, kinds, zones, split.time, levels),
        sample,
        on=dataset.addresses[0],
    )
    futures = [calendar]
    if named := split.entity:
        futures.append(workers.submit(lambda it: entities_by(named, it.columns, ingested.rows), sample))
    elif split.group is None and split.entity is None and not split.time:
        search = partial(_entities, roles.predictors, name, ingested.rows)
        futures.append(workers.submit(search, sample, calendar, on=dataset.addresses[0]))
    labels, reason = _labels(dataset, sample, schema, roles, ingested, settings)
    found, *entities = workers.results(futures)
    return TableFacts(labels, reason, found, entities[0] if entities else None)


def count_labels(dataset: ClusterDataset, name: str, labels: pa.Array) -> list[int]:
    """Among the training rows."""
    counted = dataset.summarise(partial(_count_values, name), NOT_TEST, [name])
    counts = dict(zip(counted.keys.tolist(), counted.sums[0].astype(int).tolist(), strict=True))
    return [counts.pop(value, 0) for value in to_values(labels, "text").tolist()]


def _labels(
    dataset: ClusterDataset,
    sample: object,
    schema: Schema,
    roles: Roles,
    ingested: IngestSummary,
    settings: Settings,
) -> tuple[pa.Array | None, str]:
    name, task, reason = str(settings.data.target), stated_task(settings), ""
    labels, is_text = ingested.distinct[name].values, roles.kinds[name] == "text"
    if task is None and name in schema.categories:
        task, reason = "classification", "its type is a category"
    if task == "regression" and is_text:
        raise InputError(f"The target {name!r} is text, so it cannot be used for regression.")
    if task == "regression":
        return None, reason
    if (
        labels is None
        and not is_text
        and dataset.workers.result(dataset.workers.submit(partial(_distinct, name), sample)).values
    ):
        # The values that made them too many may all be in test rows.
        found = dataset.summarise(partial(_distinct, name), NOT_TEST, [name]).values
        labels = found and found.cast(schema.types[name], safe=False)
    if task is None and not is_text:
        if labels is None:
            return None, reason
        labels = labels.sort()
        values, counts = to_values(labels, "number"), np.array(count_labels(dataset, name, labels))
        floats = pa.types.is_floating(schema.types[name]) or pa.types.is_decimal(schema.types[name])
        present = values[counts > 0].real.astype(np.float64), counts[counts > 0]
        inferred = dataset.workers.submit(
            lambda it: infer_task(name, *present, floats, it.columns, roles.predictors), sample
        )
        task, reason = dataset.workers.result(inferred)
        if task == "regression":
            return None, reason
    if labels is None:
        cure = "Group them, or convert it if it holds numbers." if is_text else "Use --task regression."
        raise InputError(
            f"The target {name!r} has more than {MAX_CLASSES} classes, which is the limit. {cure}"
        )
    return labels, reason


def _entities(
    predictors: list[str], target: str, rows: int, sample: Batch, calendar: Calendar
) -> Grouping | None:
    return find_entities(sample.columns, predictors, target, calendar.columns, rows)


def _distinct(name: str, batch: Batch) -> Distinct:
    return Distinct.of(pa.chunked_array([batch[name].real.astype(np.float64)]))


def _count_values(name: str, batch: Batch) -> Grouped:
    return Grouped.of(value_hashes(batch[name]), [np.ones(len(batch))])
