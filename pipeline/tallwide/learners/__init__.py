"""The learners, and what they share."""

from typing import Any

from tallwide.learners.base import Learner, Predictor
from tallwide.learners.trees import predictor
from tallwide.settings import catalogue


def learner(kind: str) -> Learner:
    return catalogue.module(catalogue.LEARNERS, kind).LEARNER


def restore(description: dict[str, Any], parts: list[bytes]) -> Predictor:
    form = description["form"]
    home = predictor if form == "trees" else catalogue.module(catalogue.LEARNERS, form)
    return home.restore(description, parts)
