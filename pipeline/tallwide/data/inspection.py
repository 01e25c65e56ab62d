"""What a table holds, from its footers and a bounded sample."""

from dataclasses import replace
from typing import Any

import numpy as np

from tallwide.data.batch import Columns
from tallwide.data.io.source import Source
from tallwide.data.roles import assign_roles, is_identifier
from tallwide.data.schema import Kind
from tallwide.data.values import to_values, value_hashes
from tallwide.settings.schema import Settings
from tallwide.sizes import batch_rows

_SAMPLE_CELLS = 10_000_000
_SAMPLE_GROUPS = 200


def inspect_source(source: Source, settings: Settings, rows: int | None = None) -> dict[str, Any]:
    """`rows` is the size of the table, if `source` is only a part of it."""
    roles = assign_roles(source.schema, settings)
    if rows is None:
        rows = sum(map(len, source.tables([source.filters[0].column]))) if source.filters else source.rows
    reasons = dict(roles.reasons)
    for name, values in _sample(source, {it: roles.kinds[it] for it in roles.predictors}).items():
        if is_identifier(name, roles.kinds[name], values):
            reasons[name] = "an identifier"
        elif len(values) == rows > 1 and len(np.unique(value_hashes(values))) == 1:
            reasons[name] = "constant"
    columns = [
        {
            "name": name,
            "type": str(arrow_type),
            "reading": source.schema.conversions.get(name)
            or source.schema.conversions.get(name.rpartition(".")[0]),
            "role": "left out" if name in reasons and roles.role[name] == "predictor" else roles.role[name],
            "reason": reasons.get(name),
            "missing_from_files": source.schema.missing_from.get(name, 0),
        }
        for name, arrow_type in source.schema.types.items()
    ]
    return {
        "rows": rows,
        "files": len(source.files),
        "bytes": sum(file["size"] for file in source.files),
        "columns": columns,
        "snapshot": source.snapshot,
        "notes": source.notes + source.schema.missing_notes(source.schema.types),
    }


def _sample(source: Source, columns: dict[str, Kind]) -> Columns:
    """The whole of a small table; otherwise the first rows of row groups from all over it."""
    spans = source.spans[:: max(1, len(source.spans) // _SAMPLE_GROUPS)]
    if source.rows * len(columns) > _SAMPLE_CELLS:
        spans = spans[:: max(1, len(spans) // 5)]
        spans = [replace(span, stop=min(span.stop, batch_rows(len(columns)))) for span in spans]
    tables = replace(source, spans=spans).tables(list(columns)) if columns else []
    pieces = [{name: to_values(it[name], kind) for name, kind in columns.items()} for it in tables]
    return {name: np.concatenate([it[name] for it in pieces]) for name in columns if pieces}
