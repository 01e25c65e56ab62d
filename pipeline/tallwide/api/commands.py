"""The commands that take a table and settings, by name, for the command line and for `submit`."""

from collections.abc import Callable

from tallwide import study
from tallwide.api.tables import inspect
from tallwide.api.training import compare, train
from tallwide.results import Result

ON_A_TABLE: dict[str, Callable[..., Result]] = {
    "inspect": inspect,
    "train": train,
    "compare": compare,
    "study size": study.size,
    "study noise": study.noise,
    "study variance": study.variance,
    "study bins": study.bins,
    "study local": study.local,
}
WITH_A_MODEL = ("predict", "explain", "evaluate", "monitor", "export")
"""Each is a method of `Model`."""
WRITES = {"train": "model", "compare": "model", "predict": "predictions", "explain": "explanations"}
"""What would be lost without `out`."""
