"""What each column is for, as far as the schema and the settings say."""

import fnmatch
import re
from dataclasses import dataclass

import numpy as np

from tallwide.data.schema import KIND_NAMES, Kind, Schema
from tallwide.data.values import is_null
from tallwide.errors import InputError, suggestion
from tallwide.settings.schema import Settings

_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|key|uuid|index|rowid))$|[a-z](Id|ID)$|^Unnamed: 0$")
_LEAST_ROWS_FOR_ID = 20


@dataclass(frozen=True)
class Roles:
    role: dict[str, str]
    reasons: dict[str, str]
    """Why each column that is left out is."""
    kinds: dict[str, Kind]
    """Of the columns that are read."""
    predictors: list[str]

    @property
    def keyed(self) -> dict[str, Kind]:
        """Those that go into a row's key. One that is read only for a report must not change the split."""
        return {name: kind for name, kind in self.kinds.items() if self.role[name] != "segment"}


def assign_roles(schema: Schema, settings: Settings) -> Roles:
    data, split = settings.data, settings.split
    replicates = settings.study.replicates
    special = {
        "target": ("data.target", data.target),
        "weight": ("data.weight", data.weight),
        "exposure": ("data.exposure", data.exposure),
        "split": ("split.column", split.column),
        "group": ("split.group", split.group or None),
        "time": ("split.time", split.time),
        "treatment": ("uplift.treatment", settings.uplift.treatment),
        "replicates": ("study.replicates", None if replicates == split.group else replicates),
    }
    role = dict.fromkeys(schema.types, "predictor")
    reasons = {}
    for name in schema.types:
        if schema.kind(name) == "nested":
            reasons[name] = "a list or map"
        elif schema.kind(name) == "empty":
            reasons[name] = "all null"
        elif name in schema.index_columns and name not in (data.columns or []):
            reasons[name] = "a stored pandas index"
    role |= dict.fromkeys(reasons, "left out")
    if data.columns is not None:
        role |= dict.fromkeys(set(role) - set(expand(schema, data.columns, "data.columns")), "dropped")
    role |= dict.fromkeys(expand(schema, data.drop, "data.drop"), "dropped")
    predictors = [name for name in role if role[name] == "predictor"]

    for purpose, (setting, column) in special.items():
        if column is None:
            continue
        schema.require(column, setting)
        if role[column] in special:
            raise InputError(f"{column!r} cannot be both {special[role[column]][0]} and {setting}.")
        if purpose == "target" and role[column] == "dropped" and column in data.drop:
            raise InputError(f"The target {column!r} is also in data.drop.")
        _check_kind(purpose, setting, column, schema.kind(column))
        role[column] = purpose
    predictors = [name for name in predictors if role[name] in ("predictor", "time")]

    if value := settings.loss.value:
        schema.require(value, "loss.value")
        _check_kind("value", "loss.value", value, schema.kind(value))
        role[value] = "value" if role[value] == "dropped" else role[value]

    if segment := settings.study.segment:
        schema.require(segment, "study.segment")
        _check_kind("group", "study.segment", segment, schema.kind(segment))
        role[segment] = "segment" if role[segment] in ("dropped", "left out") else role[segment]

    kinds = {name: schema.kind(name) for name in role if role[name] not in ("dropped", "left out")}
    categories = {*expand(schema, data.categorical, "data.categorical"), *schema.categories}
    kinds |= dict.fromkeys(categories & set(predictors), "text")
    if arms := settings.uplift.treatment:
        kinds[arms] = "text"
    return Roles(
        role, {name: why for name, why in reasons.items() if role[name] == "left out"}, kinds, predictors
    )


def predictor_groups(roles: Roles, settings: Settings) -> dict[str, list[str]]:
    """The members of each group in `data.groups`, which may be given by pattern."""
    groups = {}
    for group, patterns in settings.data.groups.items():
        members: set[str] = set()
        for pattern in patterns:
            if not (matched := [pattern] if pattern in roles.role else fnmatch.filter(roles.role, pattern)):
                hint = suggestion(pattern, roles.role)
                raise InputError(f"data.groups.{group} names {pattern!r}, which is not a column. {hint}")
            members.update(matched)
        groups[group] = [name for name in roles.predictors if name in members]
    return groups


def expand(schema: Schema, names: list[str], setting: str) -> list[str]:
    """A struct's name stands for all its fields."""
    expanded = []
    for name in names:
        fields = [name] if name in schema.types else [it for it in schema.types if it.startswith(f"{name}.")]
        if not fields:
            schema.require(name, setting)
        expanded += fields
    return expanded


def is_named_as_id(name: str) -> bool:
    return bool(_ID_NAME.search(name))


def is_identifier(name: str, kind: Kind, values: np.ndarray, rows: int = 0) -> bool:
    """Text that hardly ever repeats, or whole numbers that never do under a name such as `order_id`.

    If `values` are a sample of more `rows`, each has that many more chances to repeat.
    """
    if kind != "text" and not (kind == "number" and is_named_as_id(name)):
        return False
    present = values[~is_null(values)]
    distinct = len(np.unique(present))
    if len(present) < _LEAST_ROWS_FOR_ID:
        return kind == "text" and distinct == len(values) > 2
    if kind == "text":
        return (len(present) - distinct) * max(rows / len(values), 1) < 0.05 * len(present)
    return distinct == len(present) and bool(np.all(present.real == np.floor(present.real)))


def _check_kind(purpose: str, setting: str, column: str, kind: Kind) -> None:
    allowed = {
        "target": ("number", "text"),
        "weight": ("number",),
        "exposure": ("number",),
        "split": ("text",),
        "group": ("number", "text", "time"),
        "time": ("number", "time"),
        "replicates": ("number", "text", "time"),
        "treatment": ("number", "text"),
        "value": ("number",),
    }[purpose]
    if kind not in allowed:
        wanted = "'train' or 'test'" if purpose == "split" else " or ".join(KIND_NAMES[it] for it in allowed)
        holds = KIND_NAMES.get(kind, "only nulls")
        raise InputError(f"{setting} names {column!r}, which holds {holds}; it must hold {wanted}.")
