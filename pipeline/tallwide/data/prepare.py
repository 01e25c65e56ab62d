"""From a source to keyed, split rows on the workers' scratch disks."""

import math
from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property, partial
from operator import attrgetter
from typing import Any

import numpy as np
import pyarrow as pa
from dask.utils import format_bytes

from tallwide import progress
from tallwide.data import shard
from tallwide.data.batch import NOT_TEST, Batch
from tallwide.data.identity import earlier_duplicates, runs_in_range
from tallwide.data.ingest import Intake, Stored, ingest
from tallwide.data.pool import ClusterPool
from tallwide.data.roles import Roles, assign_roles, predictor_groups
from tallwide.data.source import Source
from tallwide.data.split import Splitter
from tallwide.data.target import Target, infer_task, label_names
from tallwide.data.values import to_values, value_hashes
from tallwide.errors import InputError
from tallwide.hashing import KEY_SPACE
from tallwide.settings.schema import Settings
from tallwide.summaries import Grouped, merge_all
from tallwide.team import Team

_HASHES_PER_TASK = 1_000_000
_INDEX_BYTES_PER_ROW = 28
LARGEST_VALIDATION_SHARE = 0.2


@dataclass(frozen=True)
class Prepared:
    """A table that is ready for any number of fits."""

    source: Source
    roles: Roles
    target: Target
    pool: ClusterPool
    intake: Intake
    class_rows: list[int]
    """Rows of each class, test rows aside."""
    validates_by_row: bool
    """Groups or times were too few for validation rows to respect them."""

    @cached_property
    def fingerprint(self) -> tuple[int, int]:
        """The same for the same rows, in whatever files."""
        return self.intake.rows, self.pool.summarise(_sum_keys, NOT_TEST.with_unlabelled(), []) % KEY_SPACE

    def level_names(self, column: str) -> dict[int, str]:
        """The text behind each hash, for a column with few enough levels to list."""
        distinct = self.intake.distinct.get(column)
        if distinct is None or distinct.values is None:
            return {}
        return dict(
            zip(to_values(distinct.values, "text").tolist(), label_names(distinct.values), strict=True)
        )


def check_roles(source: Source, settings: Settings) -> Roles:
    if settings.data.target is None:
        raise InputError("Name the column to predict with --target (data.target).")
    roles = assign_roles(source.schema, settings)
    predictor_groups(roles, settings)
    if not source.rows:
        raise InputError(f"{source.name} has no rows{' that pass data.filter' if source.filters else ''}.")
    if not roles.predictors:
        raise InputError(f"{source.name} has no column left to predict {settings.data.target!r} from.")
    return roles


def prepare(source: Source, settings: Settings, team: Team) -> Prepared:
    roles = check_roles(source, settings)
    name = str(settings.data.target)
    held, intake = _ingest(source, roles, settings, team)
    if not intake.rows:
        why = (
            f"all {intake.skipped:,} lack a usable {name!r}" if intake.skipped else "none passes data.filter"
        )
        raise InputError(f"No rows of {source.name} are left to train on: {why}.")
    labels = intake.distinct[name].values
    has_classes = infer_task(settings, source.schema.types[name], labels, intake.rows) == "classification"

    with progress.stage("Splitting"):
        pool, by_row = _split(held, intake.rows, Splitter(settings.split, settings.seed, name, has_classes))
        if not pool.count(NOT_TEST):
            raise InputError(f"The split column {settings.split.column!r} marks no usable row as 'train'.")
        classes, class_rows = _training_classes(pool, name, labels) if has_classes else (None, [])
    target = Target.of(name, roles.kinds[name], settings.data.weight, classes)
    if len(class_rows) == 1:
        raise InputError(
            f"The target {name!r} has only one class in the training rows: {target.class_names[0]!r}."
        )
    target = target.judged_by(settings.loss, class_rows)
    return Prepared(source, roles, target, pool, intake, class_rows, by_row)


def _ingest(source: Source, roles: Roles, settings: Settings, team: Team) -> tuple[ClusterPool, Intake]:
    partitions = source.partitions(list(roles.kinds), team.threads)
    homes = team.spread([partition.rows for partition in partitions])
    if not source.filters:
        _check_scratch(
            source, roles, team, [(home, it.rows) for home, it in zip(homes, partitions, strict=True)]
        )
    stored: dict[str, dict[int, Any]] = {}
    intakes = []
    for number, (partition, home) in enumerate(zip(partitions, homes, strict=True)):
        task = partial(ingest, partition, roles.kinds, settings)
        future = team.submit(task, source.payloads_of(partition), on=home)
        stored.setdefault(home, {})[number] = future
        intakes.append(team.submit(attrgetter("intake"), future, on=home))
    intake = merge_all(team.results(intakes, f"Reading {source.rows:,} rows"))
    return ClusterPool(team, {home: team.submit(dict, own, on=home) for home, own in stored.items()}), intake


def _check_scratch(source: Source, roles: Roles, team: Team, shares: list[tuple[str, int]]) -> None:
    narrow = sum(not _takes_eight_bytes(source.schema.types[name]) for name in roles.kinds)
    row_bytes = 8 * len(roles.kinds) - 4 * narrow + _INDEX_BYTES_PER_ROW
    members = {member.address: member for member in team.members}
    needed: Counter[str] = Counter()
    for home, rows in shares:
        needed[members[home].scratch_device] += rows * row_bytes
    for member in team.members:
        if needed[member.scratch_device] > member.free_scratch:
            raise InputError(
                f"This job needs about {format_bytes(needed[member.scratch_device])} of scratch space on "
                f"{member.address}, which has {format_bytes(member.free_scratch)} free. Point "
                "cluster.scratch at a larger disk, add machines, or read less with --drop or --filter."
            )


def _takes_eight_bytes(arrow_type: pa.DataType) -> bool:
    return not (pa.types.is_integer(arrow_type) or arrow_type in (pa.float32(), pa.bool_()))


def _split(held: ClusterPool, rows: int, splitter: Splitter) -> tuple[ClusterPool, bool]:
    parts = math.ceil(rows / _HASHES_PER_TASK)

    def find_duplicates(part: int) -> Any:
        runs = held.each(partial(_runs, part, parts), held.shards)
        return held.team.submit(earlier_duplicates, *runs, on=held.addresses[part % len(held.addresses)])

    # A few slices of the hash space at a time, so that memory does not follow the table.
    found = held.team.completed(map(find_duplicates, range(parts)), window=len(held.addresses))
    duplicates = [[future for _, future in found]] * len(held.shards)
    survey = held.merged(held.each(partial(shard.survey, splitter), held.shards, duplicates))

    def placed(splitter: Splitter) -> ClusterPool:
        shards = held.each(partial(shard.Shard.of, splitter), held.shards, duplicates)
        return ClusterPool(held.team, dict(zip(held.addresses, shards, strict=True)))

    splitter = splitter.informed(survey, splitter.split.validation or LARGEST_VALIDATION_SHARE)
    pool = placed(splitter)
    if splitter.split.group or splitter.split.time:
        share = pool.count(NOT_TEST.within(0, 0.1)) / max(pool.count(NOT_TEST), 1)
        if not 0 < share < 0.9:
            return placed(replace(splitter, validate_by_row=True)), True
    return pool, False


def _runs(part: int, parts: int, partitions: dict[int, Stored]) -> np.ndarray:
    return runs_in_range(shard.numbered_hashes(partitions), part, parts)


def _training_classes(pool: ClusterPool, name: str, labels: pa.Array) -> tuple[pa.Array, list[int]]:
    counted = pool.summarise(partial(_count_classes, name), NOT_TEST, [name])
    counts = dict(zip(counted.keys.tolist(), counted.sums[0].astype(int).tolist(), strict=True))
    labels = labels.sort()
    rows = [counts.pop(value, 0) for value in to_values(labels, "text").tolist()]
    return labels.filter([count > 0 for count in rows]), [count for count in rows if count]


def _sum_keys(batch: Batch) -> int:
    return int(batch.keys.sum())


def _count_classes(name: str, batch: Batch) -> Grouped:
    return Grouped.of(value_hashes(batch[name]), [np.ones(len(batch))])
