"""A model's ONNX graph, for `export` and for `predict_one`."""

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tallwide.errors import InputError, TallwideError
from tallwide.export.compiling import Compiled, compiled
from tallwide.export.records import RecordScorer
from tallwide.model.ensemble import Ensemble
from tallwide.model.level_names import LevelNames, from_bytes
from tallwide.results import Result
from tallwide.settings.schema import DataSettings


def write_graph(
    model: Ensemble, origin: Mapping[str, Any], levels: LevelNames | None, path: str, out: str
) -> Result:
    graph = _graph(model, origin, levels)
    Path(path).write_bytes(graph.content)
    inputs = [it.described() for it in graph.inputs]
    return Result(
        "export",
        {
            "out": out,
            "bytes": len(graph.content),
            "inputs": inputs,
            "outputs": graph.outputs,
            **graph.checked,
        },
    )


def record_scorer(model: Ensemble, origin: Mapping[str, Any]) -> RecordScorer | None:
    """`None` for a model that has no graph."""
    try:
        return RecordScorer(model, _graph(model, origin, None))
    except InputError:
        return None
    except TallwideError as error:
        warnings.warn(f"predict_one will take the slower way. {error}", stacklevel=2)
        return None


def _graph(model: Ensemble, origin: Mapping[str, Any], levels: LevelNames | None) -> Compiled:
    nulls = origin["settings"]["data"].get("nulls", DataSettings().nulls)
    return compiled(model, from_bytes(origin.get("levels")) if levels is None else levels, nulls)
