"""Steps that are learned on their own, with no target and no model after them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any

from tallwide.data.batch import NOT_TEST
from tallwide.data.io.source import Source
from tallwide.data.prepare import unsplit
from tallwide.data.roles import Roles, assign_roles
from tallwide.data.row_sample import names_by_hash
from tallwide.data.schema import Kind
from tallwide.errors import InputError
from tallwide.execution.workers import Workers
from tallwide.model.level_names import find_names
from tallwide.preprocess.cell_means import FOLD_BITS
from tallwide.preprocess.learn import find_identifiers
from tallwide.preprocess.step import Stage, Step, check_steps
from tallwide.settings.schema import Settings

DEFAULT_STEPS = ("date_parts", "impute", "center_scale", "one_hot")


@dataclass(frozen=True)
class Preprocessing:
    steps: tuple[Step, ...]
    kinds: dict[str, Kind]
    """How each column that it reads is used."""
    stored_kinds: dict[str, Kind]
    zones: dict[str, str | None]
    readings: dict[str, str]
    names: dict[str, str]
    """Each output, and what users see it called."""
    numbers: list[str]
    """The other outputs are labels or times that no step has changed."""
    left_out: dict[str, str]


def check_preprocessing(settings: Settings, source: Source) -> Roles:
    roles = assign_roles(source.schema, settings)
    if not roles.predictors:
        raise InputError(f"{source.name} has no column to preprocess.")
    check_steps(_steps(settings), roles.predictors)
    return roles


def learn_preprocessing(settings: Settings, source: Source, workers: Workers) -> Preprocessing:
    roles, schema = check_preprocessing(settings, source), source.schema
    dataset, ingested = unsplit(source, roles, settings, workers)
    kinds = {name: roles.kinds[name] for name in roles.predictors}
    zones = {name: getattr(schema.types[name], "tz", None) for name in kinds if kinds[name] == "time"}
    stage = Stage(dataset, NOT_TEST, list(kinds), kinds, zones)
    identifiers = stage.on_sample(partial(find_identifiers, kinds, ingested.rows))
    kinds = {name: it for name, it in kinds.items() if name not in identifiers}
    stage = reduce(Stage.after, _steps(settings), replace(stage, kinds=kinds))

    levels = {name: it for step in stage.steps for name, it in step.known_levels().items()}
    wanted = {name: it[it != 0] >> FOLD_BITS for name, it in levels.items()}
    found = find_names(wanted, ingested.levels, source, workers)
    labels: dict[str, str] = {}
    for name, hashes in levels.items():
        named = names_by_hash(found[name])
        labels |= {
            f"{name}\0level {at}": f"{name}_{named.get(it, 'null')}"
            for at, it in enumerate(hashes.tolist(), 1)
        }
    # In the table's order, with what several columns went into last.
    places = {name: place for place, name in enumerate(kinds)}
    outputs = sorted(stage.kinds, key=lambda it: places.get(it.partition("\0")[0], len(places)))
    return Preprocessing(
        stage.steps,
        kinds,
        {name: schema.kind(name) for name in kinds},
        {name: it for name, it in zones.items() if name in kinds},
        schema.readings,
        _distinct({it: labels.get(it) or _plain(it) for it in outputs}, settings.data.drop),
        [it for it in outputs if stage.kinds[it] == "number"],
        roles.reasons | dict.fromkeys(identifiers, "an identifier"),
    )


def _steps(settings: Settings) -> Sequence[Mapping[str, Any]]:
    listed = settings.preprocess.steps
    return [{"kind": it} for it in DEFAULT_STEPS] if listed is None else listed


def _plain(output: str) -> str:
    column, *parts = output.split("\0")
    if not column and parts:
        # A component, such as `step 3 PC001`.
        parts[0] = f"PC{int(parts[0].rpartition('PC')[2])}"
    return "_".join(filter(None, [column, *(it.replace(" ", "_") for it in parts)]))


def _distinct(names: dict[str, str], kept: Sequence[str]) -> dict[str, str]:
    """A new column gives way to one of the table's own."""
    taken = {*kept, *(it for it in names if "\0" not in it)}
    for output in (it for it in names if "\0" in it):
        while names[output] in taken:
            names[output] += "_"
        taken.add(names[output])
    return names
