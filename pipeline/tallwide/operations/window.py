"""The rolling window. It ends at the latest row, not at the clock, so the same files give the same rows."""

from dataclasses import replace
from typing import Any

import pandas as pd
import pyarrow.compute as pc

from tallwide.data.io.filters import ScanFilter
from tallwide.data.io.source import Partition, Source
from tallwide.errors import InputError
from tallwide.execution.workers import Workers
from tallwide.settings.conditions import Condition
from tallwide.settings.schema import Settings


def latest_rows(source: Source, settings: Settings, workers: Workers) -> tuple[Source, Condition | None]:
    window, column = settings.retrain.window, settings.retrain.window_column or settings.split.time
    if window is None:
        return source, None
    if column is None:
        raise InputError("retrain.window needs retrain.window_column, or split.time.")
    source.schema.require(column, "retrain.window_column")
    kind = source.schema.kind(column)
    try:
        if kind not in ("time", "number") or (kind == "time") != isinstance(window, str):
            raise ValueError
        length = (
            pd.Timedelta(window.replace("d", "D") if window.endswith("d") else window)
            if isinstance(window, str)
            else window
        )
    except ValueError:
        raise InputError(
            f"retrain.window = {window!r} does not suit {column!r}: "
            "give a length such as '30 days' for dates, or a number for numbers."
        ) from None

    partitions = source.partitions([column], workers.threads)
    latest = workers.gather(
        [it for _, it in source.map(_latest, partitions, workers, "Finding the latest rows")]
    )
    if not (present := [value for value in latest if value is not None]):
        raise InputError(f"retrain.window_column {column!r} holds only nulls.")
    start = max(present) - length
    inside = ScanFilter.of(condition := Condition(column, ">", start), source.schema.types[column])
    spans = [
        span
        for it, value in zip(partitions, latest, strict=True)
        if value is not None and value > start
        for span in it.spans
    ]
    return replace(source, spans=spans, filters=[*source.filters, inside]), condition


def _latest(partition: Partition, payloads: Any) -> Any:
    values = (pc.max(table[0]).as_py() for table in partition.tables(payloads))
    return max((value for value in values if value is not None), default=None)
