"""Dicts as rows to score: one record, a list of them, or a list for each column."""

from collections.abc import Mapping
from typing import Any

from tallwide.errors import InputError
from tallwide.model.ensemble import Ensemble
from tallwide.model.scoring import expected_kinds
from tallwide.settings.schema import DataSettings


def as_table(data: Any, model: Ensemble) -> Any:
    """A pandas frame, or anything else as it came."""
    if not (form := _form(data, model)):
        return data
    import pandas as pd

    if form == "records" and not all(isinstance(it, Mapping) for it in data):
        raise InputError("A list to score must hold records: dicts of column to value.")
    if form == "columns" and len(set(map(len, data.values()))) > 1:
        raise InputError("The columns to score have different lengths.")
    rows = dict(data) if form == "columns" else list(map(dict, [data] if form == "record" else data))
    # As objects, or a null would turn 64-bit ids into floats.
    return pd.DataFrame(rows or {name: [] for name in expected_kinds(model)}, dtype=object)


def like_records(data: Any, found: Any, model: Ensemble) -> Any:
    if (form := _form(data, model)) is None:
        return found
    if form == "columns":
        return found.to_dict("list")
    records = found.to_dict("records")
    return records if form == "records" else next(iter(records), None)


def _form(data: Any, model: Ensemble) -> str | None:
    if isinstance(data, list | tuple):
        return "records"
    if not isinstance(data, Mapping):
        return None
    # `data` is also the name of a section of the settings.
    is_section = "path" in data or data.keys() <= DataSettings.model_fields.keys()
    if is_section and not data.keys() >= {it.partition(".")[0] for it in model.predictors}:
        return None
    lists = (hasattr(it, "__len__") and not isinstance(it, str | bytes | Mapping) for it in data.values())
    return "columns" if all(lists) and data.keys() & set(model.predictors) else "record"
