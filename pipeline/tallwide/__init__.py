"""Model tables too large for memory, and learn whether more rows or more predictors would help."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tallwide.errors import InputError, TallwideError

if TYPE_CHECKING:
    from tallwide import study
    from tallwide.api.model import Model, load
    from tallwide.api.retraining import models, retrain
    from tallwide.api.scheduling import schedule
    from tallwide.api.submitting import jobs, submit
    from tallwide.api.tables import inspect
    from tallwide.api.training import compare, train
    from tallwide.estimators.augmenting import add_noise, add_permuted
    from tallwide.estimators.preprocessor import Preprocessor
    from tallwide.estimators.supervised import Classifier, Regressor
    from tallwide.results import Result

__all__ = [
    "Classifier",
    "InputError",
    "Model",
    "Preprocessor",
    "Regressor",
    "Result",
    "TallwideError",
    "add_noise",
    "add_permuted",
    "compare",
    "inspect",
    "jobs",
    "load",
    "models",
    "retrain",
    "schedule",
    "study",
    "submit",
    "train",
]

# Imported on first use, so that `tallwide --help` and each worker pay only for what they need.
_HOMES = {
    "Model": "api.model",
    "load": "api.model",
    "inspect": "api.tables",
    "train": "api.training",
    "compare": "api.training",
    "retrain": "api.retraining",
    "models": "api.retraining",
    "submit": "api.submitting",
    "jobs": "api.submitting",
    "schedule": "api.scheduling",
    "Result": "results",
    "Regressor": "estimators.supervised",
    "Classifier": "estimators.supervised",
    "Preprocessor": "estimators.preprocessor",
    "add_noise": "estimators.augmenting",
    "add_permuted": "estimators.augmenting",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"tallwide.{_HOMES[name]}"), name)
    if name == "study":
        return import_module("tallwide.study")
    if name == "__version__":
        return import_module("importlib.metadata").version("tallwide")
    raise AttributeError(f"module 'tallwide' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
