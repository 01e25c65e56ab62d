"""Classes in the target's own type, and the names that settings call them by."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from tallwide.errors import InputError, listing


def label_names(labels: pa.Array) -> list[str]:
    return [
        it.decode(errors="backslashreplace") if isinstance(it, bytes) else str(it)
        for it in labels.to_pylist()
    ]


def label_position(name: str, labels: Sequence[str]) -> int | None:
    """Settings hold text, so `true` and `1` must find the labels True and 1.0."""
    for spell in (str, lambda text: text.lower().removesuffix(".0")):
        if spell(name) in (spelled := list(map(spell, labels))):
            return spelled.index(spell(name))
    return None


def are_listed(column: pa.ChunkedArray, names: Sequence[str]) -> pa.ChunkedArray:
    found = pc.unique(column).drop_null()
    listed = {label_position(name, label_names(found)) for name in names} - {None}
    return pc.is_in(column, found.take(pa.array(listed, pa.int64())))


def with_listed(labels: pa.Array, names: Sequence[str]) -> pa.Array:
    """And those of `data.classes` that no row has."""
    absent = [name for name in dict.fromkeys(names) if label_position(name, label_names(labels)) is None]
    try:
        return pa.concat_arrays([labels, pa.array(absent, pa.string()).cast(labels.type)])
    except pa.ArrowException:
        raise InputError(f"data.classes has {listing(absent)}, and the target is {labels.type}.") from None
