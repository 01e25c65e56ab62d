"""The learners. Each is a module with `FOR_TREES` and `fit(lesson)`."""

from importlib import import_module
from typing import Protocol, cast

from tallwide.learners.lesson import Fitted, Lesson


class Learner(Protocol):
    FOR_TREES: bool

    def fit(self, lesson: Lesson) -> Fitted: ...


def learner(kind: str) -> Learner:
    return cast(Learner, import_module(f"tallwide.learners.{kind}"))
