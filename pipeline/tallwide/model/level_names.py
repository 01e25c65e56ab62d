"""The levels behind a model's hashes. Scoring needs only the hashes, but ONNX cannot hash text."""

from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tallwide.data.io.source import Partition, Source
from tallwide.data.readings import is_string
from tallwide.data.values import to_values
from tallwide.model.ensemble import Ensemble
from tallwide.preprocess.cell_means import FOLD_BITS
from tallwide.preprocess.levels import Levels

if TYPE_CHECKING:
    from tallwide.execution.workers import Workers

Wanted = Mapping[str, np.ndarray | None]
"""For each category, its levels' hashes less their last bits. `None` stands for any level."""
LevelNames = dict[str, pa.Array]


def known_levels(model: Ensemble) -> dict[str, np.ndarray | None]:
    """A cross knows only its cells, so a column that has no encoder of its own gets `None`."""
    found = {it: [np.zeros(1, np.uint64)] for it in model.predictors if model.kinds[it] == "text"}
    unlisted = set()
    for recipe in (it.recipe for it in model.all_members):
        encoded = {it.column: it.seen for it in recipe.encoders if isinstance(it, Levels)}
        by_steps = [
            (name, it >> FOLD_BITS) for step in recipe.steps for name, it in step.known_levels().items()
        ]
        for name, hashes in (*encoded.items(), *by_steps):
            found.get(name, []).append(hashes)
        unlisted |= {it.column for cross in recipe.crosses for it in cross.factors} - encoded.keys()
    for name, (hashes, _) in model.domain.view.levels.items() if model.domain else []:
        found.get(name, []).append(hashes >> FOLD_BITS)
    # The first hash is that of null.
    return {
        name: None if name in unlisted else np.unique(np.concatenate(it))[1:] for name, it in found.items()
    }


def unnamed(wanted: Wanted, names: LevelNames) -> dict[str, np.ndarray | None]:
    """What is left of `wanted`. Of any level, there may always be more."""
    left = {
        name: it
        if it is None or name not in names
        else np.setdiff1d(it, _hashes(names[name]), assume_unique=True)
        for name, it in wanted.items()
    }
    return {name: it for name, it in left.items() if it is None or len(it)}


def find_names(wanted: Wanted, at_hand: LevelNames, source: Source, workers: "Workers | None") -> LevelNames:
    """Reads no more of the table than it takes."""
    names = {
        name: _among(it, at_hand.get(name, pa.nulls(0, source.schema.types[name])))
        for name, it in wanted.items()
    }
    left, threads = unnamed(wanted, names), workers.threads if workers else 1
    partitions = source.partitions(list(left), threads)
    while left and partitions:
        some, partitions = partitions[:threads], partitions[threads:]
        if workers is None:
            found = [_named_in(some[0], left, source.payloads_of(some[0]))]
        else:
            shared = workers.share(left)
            found = workers.results(
                [workers.submit(partial(_named_in, it), shared, source.payloads_of(it)) for it in some]
            )
        names |= {name: _among(wanted[name], names[name], *(it[name] for it in found)) for name in left}
        left = unnamed(left, names)
    return names


def to_bytes(names: LevelNames) -> bytes:
    """An Arrow file of one row, with a list for each column."""
    table = pa.table({name: pa.LargeListArray.from_arrays([0, len(it)], it) for name, it in names.items()})
    sink = pa.BufferOutputStream()
    with pa.ipc.new_file(sink, table.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")) as writer:
        writer.write_table(table)
    return sink.getvalue().to_pybytes()


def from_bytes(saved: bytes | None) -> LevelNames:
    table = pa.ipc.open_file(saved).read_all() if saved else pa.table({})
    return {name: table[name][0].values for name in table.column_names}


def _named_in(partition: Partition, wanted: Wanted, payloads: Any) -> LevelNames:
    found = {name: [pa.nulls(0, partition.types[name])] for name in wanted}
    for table in partition.tables(payloads):
        for name, hashes in wanted.items():
            found[name].append(_among(hashes, pc.unique(table[name])))
    return {name: _among(None, *it) for name, it in found.items()}


def _among(hashes: np.ndarray | None, *parts: pa.Array) -> pa.Array:
    """Each once, in the order of their hashes."""
    import pandas as pd

    levels = pa.concat_arrays([it.cast(pa.large_string()) if is_string(it.type) else it for it in parts])
    own, firsts = np.unique(_hashes(levels), return_index=True)
    return levels.take(firsts[own != 0 if hashes is None else pd.Index(own).isin(hashes)])


def _hashes(levels: pa.Array) -> np.ndarray:
    return to_values(levels, "text") >> FOLD_BITS
