"""Telling which library a frame is from, without importing any."""

from typing import Any


def is_dask(frame: Any) -> bool:
    return hasattr(type(frame), "to_delayed")


def library_of(frame: Any) -> str:
    return type(frame).__module__.partition(".")[0].lstrip("_")


def is_pandas(frame: Any) -> bool:
    return hasattr(type(frame), "iloc") and not is_dask(frame)


def is_lazy_polars(frame: Any) -> bool:
    return library_of(frame) == "polars" and hasattr(frame, "collect")
