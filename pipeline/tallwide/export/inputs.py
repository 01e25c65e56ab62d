"""A graph's inputs: one for each column, holding doubles or strings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from tallwide.data.readings import LABEL
from tallwide.data.schema import Kind
from tallwide.data.values import to_values
from tallwide.errors import InputError
from tallwide.export.graph import Graph
from tallwide.export.operations import looked_up
from tallwide.export.tensor import Tensor
from tallwide.hashing import salt
from tallwide.model.ensemble import Ensemble
from tallwide.model.scoring import Scorer, expected_kinds

UNSEEN = "\0a level that training never saw"
NULL_WORDS = ("", "None", "nan", "<NA>", "<null>")
"""ONNX has no null string. Python's missing values reach it as the middle three."""


@dataclass(frozen=True)
class Input:
    column: str
    name: str
    """The column's, unless an output has that."""
    kind: Kind
    """What the column held."""
    levels: pa.Array | None
    """For a category."""
    keys: np.ndarray | None = None
    """The levels as the graph gets them."""
    nulls: Sequence[str] = ()
    """Strings that the graph takes for null."""
    stated_nulls: Sequence[str] = ()
    """Those that `predict` does."""

    @property
    def is_string(self) -> bool:
        return self.keys is not None and self.keys.dtype == object

    def described(self) -> dict[str, Any]:
        form = "string" if self.is_string else "seconds since 1970" if self.kind == "time" else "double"
        return {"name": self.name, "holds": form} | ({"null": self.nulls[0]} if self.is_string else {})

    def traced(self, graph: Graph) -> Any:
        """The column as `to_values` would give it."""
        dtype = object if self.is_string else np.float64
        values: Any = Tensor(graph, np.empty(0, dtype), graph.input(self.name, dtype))
        if self.kind == "time" and not self.is_string:
            values = np.rint(values * 1e6)
        if self.keys is None:
            return values
        count, nulls = len(self.keys), np.array(self.nulls if self.is_string else [np.nan], dtype)
        codes = looked_up(
            values, np.r_[self.keys, nulls], count + 1, np.arange(count + len(nulls)).clip(max=count)
        )
        hashes = np.r_[to_values(self.levels, "text"), np.uint64(0), salt(UNSEEN)]
        return Tensor(graph, hashes[:0], codes.name, hashes)


def inputs_of(model: Ensemble, levels: Mapping[str, pa.Array], null_words: Sequence[str]) -> list[Input]:
    """`null_words` are the job's, which count in columns that it read as labels."""
    kinds, inputs = expected_kinds(model), []
    for column, name in Scorer(model).free_names(list(kinds)).items():
        kind, name = kinds[column], name or "input_"
        if model.kinds.get(column) != "text":
            inputs.append(Input(column, name, kind, None, stated_nulls=null_words))
            continue
        keys = _keys(column, kind, levels[column])
        stated = ["", *null_words] if model.provenance.readings.get(column) == LABEL else []
        nulls = [it for it in dict.fromkeys([*stated, *NULL_WORDS]) if not (keys.astype(object) == it).any()]
        inputs.append(Input(column, name, kind, levels[column], keys, nulls, stated))
    return inputs


def _keys(column: str, kind: Kind, levels: pa.Array) -> np.ndarray:
    if kind != "text":
        numbers = to_values(levels, kind)
        if np.array_equal(numbers, rounded := numbers.real.astype(np.float64)):
            return rounded
    try:
        return levels.cast(pa.large_string()).to_numpy(zero_copy_only=False)
    except pa.ArrowException:
        raise InputError(
            f"Column {column!r} holds bytes that are not text, which ONNX cannot take."
        ) from None
