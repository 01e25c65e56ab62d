"""Logging a finished job to MLflow. Its model is safe by then, so whatever goes wrong is only a note."""

import json
import os
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tallwide import progress
from tallwide.errors import InputError
from tallwide.results import Result
from tallwide.settings.schema import Settings
from tallwide.storage import redact

if TYPE_CHECKING:
    from tallwide.api.training import TrainResult
    from tallwide.data.schema import Schema
    from tallwide.model.ensemble import Ensemble

_DEFAULTS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    # MLflow would try a server that is down for several minutes.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "30",
}
_MOST_SECONDS = 900


def check_tracking(settings: Settings) -> None:
    if settings.mlflow.experiment and not find_spec("mlflow"):
        raise InputError("mlflow.experiment needs MLflow. Install tallwide's 'mlflow' extra.")


def tracked(result: Result, settings: Settings, trained: "TrainResult | None" = None) -> dict[str, Any]:
    """The entries to add to `result`. MLflow gets a process of its own, apart from the caller's runs."""
    if not settings.mlflow.experiment:
        return {}
    with tempfile.TemporaryDirectory() as folder, progress.stage("Logging to MLflow"):
        try:
            run = _described(result, trained, Path(folder)) | settings.mlflow.model_dump()
            done = subprocess.run(
                [sys.executable, "-P", "-m", "tallwide.operations.mlflow_run", folder],
                input=json.dumps(run),
                env=_DEFAULTS | os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
                capture_output=True,
                text=True,
                timeout=_MOST_SECONDS,
            )
            if not done.returncode:
                return {"mlflow": json.loads(done.stdout.splitlines()[-1])}
            trouble = done.stderr.strip().rpartition("\n")[2]
        except (OSError, subprocess.TimeoutExpired) as error:
            trouble = str(error)
    note = f"MLflow did not take this run, and nothing else is affected: {redact(trouble)[:300]}"
    return {"mlflow": None, "notes": [*result["notes"], note]}


def _described(result: Result, trained: "TrainResult | None", folder: Path) -> dict[str, Any]:
    (files := folder / "files").mkdir()
    (files / "result.json").write_text(result.to_json(), "utf-8")
    (files / "report.html").write_text(result.to_html(), "utf-8")
    tags = {name: result[name] for name in ("command", "action", "reason", "version") if result.get(name)}
    if trained is None:
        return {"tags": tags}
    trained.model.save(folder / "model")
    (files / "plan.toml").write_bytes((folder / "model" / "plan.toml").read_bytes())
    if trained is not result:
        (files / "model_report.html").write_text(trained.to_html(), "utf-8")
    return {
        "tags": tags | {"target": trained.model.target, "data": trained["data"]},
        "parameters": {name: it["value"] for name, it in trained["plan"].items()},
        "metrics": {name: it for name, it in trained["metrics"].items() if isinstance(it, int | float)},
        "inputs": _input_types(trained, trained.schema),
        "outputs": _output_types(trained.model._ensemble),
    }


def _input_types(trained: "TrainResult", schema: "Schema") -> dict[str, str]:
    """MLflow would cut 3.7 to a `long` of 3, and refuses a time with a zone, so those are `any`."""
    import pyarrow as pa

    from tallwide.data.readings import is_string
    from tallwide.model.scoring import expected_kinds

    found = {}
    for name in expected_kinds(trained.model._ensemble):
        stored, parent = schema.types[name], name.rpartition(".")[0]
        if parent and (parent in schema.conversions or name in schema.fields):
            found[name.partition(".")[0] if name in schema.fields else parent] = "any"
        elif name in schema.conversions:
            found[name] = "any"
        else:
            is_time = schema.kind(name) == "time" and not getattr(stored, "tz", None)
            is_float = pa.types.is_floating(stored)
            found[name] = (
                "double" if is_float else "string" if is_string(stored) else "datetime" if is_time else "any"
            )
    return found


def _output_types(model: "Ensemble") -> dict[str, str]:
    from tallwide.model.outputs import output_names

    label = type(next(iter(model.target.shown_classes), 0.0))
    others = {"in_domain": "boolean", "domain_reason": "string", "contact": "string"}
    others["prediction"] = {float: "double", str: "string", bool: "boolean", int: "long"}.get(label, "any")
    return {name: others.get(name, "double") for name in output_names(model)}
