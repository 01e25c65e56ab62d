"""Learners and steps are known by their files' names, so that adding one takes only that file."""

from functools import cache
from importlib import import_module
from pathlib import Path
from types import ModuleType

from tallwide.errors import suggestion

LEARNERS, STEPS = "learners.kinds", "preprocess.steps"


@cache
def names(package: str) -> tuple[str, ...]:
    folder = Path(__file__).parent.parent.joinpath(*package.split("."))
    return tuple(sorted(path.stem for path in folder.glob("[a-z]*.py")))


def known(package: str, name: str) -> str:
    if name not in names(package):
        raise ValueError(f"there is no {name!r}. {suggestion(name, names(package)).removesuffix('.')}")
    return name


def module(package: str, name: str) -> ModuleType:
    return import_module(f"tallwide.{package}.{known(package, name)}")
