"""From a source to keyed, split rows on the workers' scratch disks."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa
from dask.utils import format_bytes

from tallwide import progress
from tallwide.data.batch import NOT_TEST, Batch
from tallwide.data.dataset import ClusterDataset
from tallwide.data.entities import Grouping
from tallwide.data.examine import TableFacts, count_labels, examine
from tallwide.data.ingest import IngestSummary, StoredPartition, ingest
from tallwide.data.io.source import Partition, Source
from tallwide.data.keyed import KeyedRows
from tallwide.data.labels import label_names, with_listed
from tallwide.data.roles import Roles, assign_roles, predictor_groups
from tallwide.data.row_sample import names_by_hash
from tallwide.data.split import Splitter, TimeCut
from tallwide.data.target import Target, with_event_last
from tallwide.data.task import stated_task
from tallwide.errors import InputError, listing, suggestion
from tallwide.execution.workers import Workers
from tallwide.hashing import KEY_SPACE
from tallwide.settings.schema import Settings, SplitSettings
from tallwide.summaries import merge_all

_INDEX_BYTES_PER_ROW = 28
_SEASONS_REPEAT_AFTER = 400 * 86_400e6


@dataclass(frozen=True)
class PreparedTable:
    """A table that is ready for any number of fits."""

    source: Source
    roles: Roles
    target: Target
    dataset: ClusterDataset
    ingested: IngestSummary
    splitter: Splitter
    facts: TableFacts
    repeats: float
    """The share of rows that are exact copies of another."""
    notes: list[str]
    partitions: list[tuple[Partition, str]]
    """As the source was read, each with its worker."""

    @cached_property
    def fingerprint(self) -> tuple[int, int]:
        """The same for the same rows, in whatever files."""
        return self.ingested.rows, self.dataset.summarise(
            sum_keys, NOT_TEST.with_unlabelled(), []
        ) % KEY_SPACE

    def level_names(self, column: str) -> dict[int, str]:
        """The text behind each hash, for a column with few enough levels to list."""
        levels = self.ingested.levels
        return names_by_hash(levels[column]) if column in levels else {}

    def common_level_names(self, column: str) -> dict[int, str]:
        examples = self.ingested.examples
        return self.level_names(column) or (examples.level_names(column) if examples else {})


def check_roles(source: Source, settings: Settings) -> Roles:
    if settings.data.target is None:
        raise InputError("Name the column to predict with --target (data.target).")
    roles = assign_roles(source.schema, settings)
    predictor_groups(roles, settings)
    # A plan may name a column that the job now drops.
    dropped = [name for name, role in roles.role.items() if role == "dropped"]
    times = [it for it in roles.predictors if roles.kinds[it] == "time"]
    for part in settings.parts:
        _check_named(roles.predictors + dropped, "train.predictors", part.train.predictors)
        _check_named(times + dropped, "train.date_parts", part.train.date_parts)
    _check_named(roles.predictors, "split.entity", settings.split.entity)
    if not source.rows:
        raise InputError(f"{source.name} has no rows{' that pass data.filter' if source.filters else ''}.")
    if not roles.predictors:
        raise InputError(f"{source.name} has no column left to predict {settings.data.target!r} from.")
    return roles


def _check_named(suitable: list[str], setting: str, named: Any) -> None:
    for name in sorted(set([] if isinstance(named, str) else named or []) - set(suitable)):
        hint = suggestion(name, suitable) if suitable else "No predictor does."
        raise InputError(f"{setting} names {name!r}, which is not a predictor that suits it. {hint}")


def prepare(
    source: Source, settings: Settings, workers: Workers, cut: TimeCut | None = None
) -> PreparedTable:
    roles = check_roles(source, settings)
    name, split = str(settings.data.target), settings.split
    held, ingested, partitions = _ingest(source, roles, settings, workers)
    if not ingested.rows:
        why = (
            f"all {ingested.skipped:,} lack a usable {name!r}"
            if ingested.skipped
            else "none passes data.filter"
        )
        raise InputError(f"No rows of {source.name} are left to train on: {why}.")

    with progress.stage("Splitting"):
        keyed = KeyedRows(held, ingested.rows)
        grouping = Grouping(columns=[split.group]) if split.group else None
        may_have_classes = (
            ingested.distinct[name].values is not None and stated_task(settings) != "regression"
        )
        splitter = Splitter(split, settings.seed, name, may_have_classes, grouping, cut or TimeCut())
        # The rows are split once as if nothing were known of them, so that no test row has a say in the rest.
        dataset, _ = keyed.split(splitter, has_classes=False)
        if not dataset.count(NOT_TEST):
            raise InputError(f"The split column {split.column!r} marks no usable row as 'train'.")
        found = examine(dataset, source.schema, roles, ingested, settings)
        splitter = replace(splitter, grouping=grouping or found.entities)
        dataset, splitter = keyed.split(splitter, has_classes=found.labels is not None)
        target = _target(dataset, roles, found.labels, settings)

    if splitter.times is not None and split.time in found.calendar.times:
        first_year = np.ptp(splitter.times[splitter.times < splitter.test_from]) < _SEASONS_REPEAT_AFTER
        found = replace(found, calendar=replace(found.calendar, first_year=bool(first_year)))
    notes = source.notes + source.schema.missing_notes(roles.kinds)
    if found.entities and not split.entity:
        where = "validation split" if split.column else "test and validation splits"
        notes.append(
            f"Rows with the same {listing(found.entities.columns)} look like one entity, or like copies, so "
            f"they are kept on one side of the {where}. --group names another column, and "
            "split.group = false splits row by row."
        )
    if ingested.unlisted:
        notes.append(f"Skipped {ingested.unlisted:,} rows whose {name!r} is not one of the model's classes.")
    return PreparedTable(
        source, roles, target, dataset, ingested, splitter, found, keyed.repeats, notes, partitions
    )


def unsplit(
    source: Source, roles: Roles, settings: Settings, workers: Workers
) -> tuple[ClusterDataset, IngestSummary]:
    """Keyed rows that need no target, and are all training rows."""
    held, ingested, _ = _ingest(source, roles, settings, workers)
    if not ingested.rows:
        raise InputError(f"{source.name} has no rows.")
    return KeyedRows(held, ingested.rows).split_by(
        Splitter(SplitSettings(test=0), settings.seed, None, False)
    ), ingested


def _target(dataset: ClusterDataset, roles: Roles, labels: pa.Array | None, settings: Settings) -> Target:
    name, data, response = str(settings.data.target), settings.data, settings.uplift.response
    classes, rows = pa.nulls(0), []
    if labels is not None:
        classes = with_listed(labels, data.classes or []).sort()
        rows = count_labels(dataset, name, classes)
        if np.count_nonzero(rows) < 2:
            only = label_names(classes)[np.argmax(rows)]
            raise InputError(f"The target {name!r} has only one class in the training rows: {only!r}.")
        if not data.classes:
            classes, rows = classes.filter(np.array(rows) > 0), list(filter(None, rows))
    order = with_event_last(name, classes, rows, data.event if response is None else response)
    rows = [rows[index] for index in order]
    target = Target.of(name, roles.kinds[name], data.weight, classes.take(order) if order else None)
    return target.for_job(settings, rows).model_copy(update={"serial": bool(settings.split.time)})


def _ingest(
    source: Source, roles: Roles, settings: Settings, workers: Workers
) -> tuple[ClusterDataset, IngestSummary, list[tuple[Partition, str]]]:
    partitions = source.partitions(list(roles.kinds), workers.threads)
    homes = workers.spread([partition.rows for partition in partitions])
    if not source.filters:
        _check_scratch(
            source, roles, workers, [(home, it.rows) for home, it in zip(homes, partitions, strict=True)]
        )
    stored: dict[str, dict[int, Any]] = {}
    read = source.map(partial(ingest, roles, settings), partitions, workers, f"Reading {source.rows:,} rows")
    for number, (home, future) in enumerate(read):
        stored.setdefault(home, {})[number] = future
    held = ClusterDataset(workers, {home: workers.submit(dict, own, on=home) for home, own in stored.items()})
    ingested = held.merged(held.each(_ingested, held.shards))
    return (
        held,
        ingested,
        [(it, home) for it, (home, _) in zip(partitions, read, strict=True)],
    )


def _ingested(partitions: dict[int, StoredPartition]) -> IngestSummary:
    return merge_all(it.ingested for it in partitions.values())


def _check_scratch(source: Source, roles: Roles, workers: Workers, shares: list[tuple[str, int]]) -> None:
    narrow = sum(not _takes_eight_bytes(source.schema.types[name]) for name in roles.kinds)
    row_bytes = 8 * len(roles.kinds) - 4 * narrow + _INDEX_BYTES_PER_ROW
    infos = {worker.address: worker for worker in workers.infos}
    needed: Counter[str] = Counter()
    for home, rows in shares:
        needed[infos[home].scratch_device] += rows * row_bytes
    for worker in workers.infos:
        if needed[worker.scratch_device] > worker.free_scratch:
            raise InputError(
                f"This job needs about {format_bytes(needed[worker.scratch_device])} of scratch space on "
                f"{worker.address}, which has {format_bytes(worker.free_scratch)} free. Point "
                "cluster.scratch at a larger disk, add machines, or read less with --drop or --filter."
            )


def _takes_eight_bytes(arrow_type: pa.DataType) -> bool:
    return not (pa.types.is_integer(arrow_type) or arrow_type in (pa.float32(), pa.bool_()))


def sum_keys(batch: Batch) -> int:
    return int(batch.keys.sum())
