"""What MLflow calls to load a logged model. Those models name this module, so it must keep its name."""

from typing import Any

from tallwide.api.model import Model, load


class _Served:
    def __init__(self, model: Model) -> None:
        self.model = model

    def predict(self, rows: Any) -> Any:
        return self.model.predict(rows)


def _load_pyfunc(path: str) -> _Served:
    return _Served(load(path))
