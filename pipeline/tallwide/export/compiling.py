"""From a model to an ONNX graph that has been checked against it."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

import numpy as np
import pyarrow as pa
from google.protobuf.message import EncodeError

from tallwide.errors import InputError, listing
from tallwide.export import checking
from tallwide.export.graph import Graph
from tallwide.export.inputs import Input, inputs_of
from tallwide.export.primitives import as_output
from tallwide.learners.kinds.linear import Linear
from tallwide.learners.trees.predictor import Trees
from tallwide.model.ensemble import Ensemble
from tallwide.model.level_names import LevelNames, known_levels, unnamed
from tallwide.model.outputs import Outputs, output_names

_MOST_BYTES = 2**31 - 1
_ERRORS_ONLY = 3


@dataclass(frozen=True)
class Compiled:
    content: bytes
    session: Any
    inputs: list[Input]
    outputs: list[str]
    checked: dict[str, Any]


def check_exportable(model: Ensemble) -> None:
    for member in model.all_members:
        if not isinstance(member.predictor, Trees | Linear):
            raise InputError(
                f"A {member.predictor.saved()[0]['form']!r} model cannot be exported. These can: "
                "boosted, forest, tree, linear, elastic_net, pls and additive."
            )


def _check_named(model: Ensemble, levels: LevelNames) -> None:
    known = known_levels(model)
    if absent := [name for name in known if name not in levels]:
        raise InputError(
            f"This model holds only hashes of the levels of {listing(absent)}. Name the data that it was "
            "trained on too: tallwide export MODEL DATA --out FILE."
        )
    for name, left in unnamed(known, levels).items():
        if left is not None:
            raise InputError(
                f"The data lacks {len(left):,} of the levels of {name!r} that the model knows. Export it "
                "with all the data that it was trained on."
            )


def compiled(model: Ensemble, levels: LevelNames, null_words: Sequence[str]) -> Compiled:
    check_exportable(model)
    _check_named(model, levels)
    inputs, names = inputs_of(model, levels, null_words), output_names(model)
    graph = Graph([*names, *(it.name for it in inputs)])
    columns = {it.column: it.traced(graph) for it in inputs}
    arrays = (
        as_output(it) if isinstance(it, pa.Array) else it for it in Outputs.of(model, columns, 1).arrays()
    )
    outputs = dict(zip(names, map(columns[inputs[0].column].spread, arrays), strict=True))
    metadata = {
        "target": model.target.name,
        "tallwide": version("tallwide"),
        "inputs": json.dumps([it.described() for it in inputs]),
    }
    try:
        content = graph.model(
            {name: (it.name, it.dtype) for name, it in outputs.items()}, metadata
        ).SerializeToString()
    except EncodeError:
        content = b""
    if not 0 < len(content) <= _MOST_BYTES:
        raise InputError("This model would take more than the 2 GB that an ONNX file can hold.")
    session = open_session(content)
    with np.errstate(all="ignore"):
        return Compiled(content, session, inputs, names, checking.check(model, session, inputs))


def open_session(content: bytes) -> Any:
    """It has no threads and no memory pool of its own, and so no lock that a fork could leave held."""
    # Otherwise it reports to its makers, from a thread of its own.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.enable_cpu_mem_arena = options.enable_mem_pattern = False
    options.log_severity_level = _ERRORS_ONLY
    return onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
