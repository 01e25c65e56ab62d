"""The process that logs one run to MLflow."""

import json
import sys
from importlib.metadata import version
from pathlib import Path
from typing import Any

_LONGEST_VALUE = 6_000


def main(folder: Path, run: dict[str, Any]) -> dict[str, str | None]:
    import mlflow

    if run["tracking_uri"]:
        mlflow.set_tracking_uri(run["tracking_uri"])
    mlflow.set_experiment(run["experiment"])
    model_uri = None
    with mlflow.start_run(tags={f"tallwide.{name}": it for name, it in run["tags"].items()}) as started:
        mlflow.log_artifacts(str(folder / "files"))
        if "inputs" in run:
            shown = {
                name: it if isinstance(it, str) else json.dumps(it) for name, it in run["parameters"].items()
            }
            mlflow.log_params({name: it[:_LONGEST_VALUE] for name, it in shown.items()})
            mlflow.log_metrics(run["metrics"])
            model_uri = mlflow.pyfunc.log_model(
                name="model",
                loader_module="tallwide.api.pyfunc",
                data_path=str(folder / "model"),
                signature=mlflow.models.ModelSignature(_schema(run["inputs"]), _schema(run["outputs"])),
                pip_requirements=[f"tallwide=={version('tallwide')}"],
            ).model_uri
    return {"run_id": started.info.run_id, "model_uri": model_uri}


def _schema(types: dict[str, str]) -> Any:
    from mlflow.types.schema import AnyType, ColSpec, Schema

    return Schema([ColSpec(AnyType() if it == "any" else it, name) for name, it in types.items()])


if __name__ == "__main__":
    try:
        print(json.dumps(main(Path(sys.argv[1]), json.load(sys.stdin))))
    except Exception as error:
        sys.exit(" ".join(str(error).split()))
