"""The best constant: what is left when no predictor varies."""

import numpy as np

from tallwide.learners.lesson import Fitted, Lesson
from tallwide.learners.links import Link
from tallwide.learners.trees import Trees

FOR_TREES = True


def fit(lesson: Lesson) -> Fitted:
    outcome = lesson.feed.recipe.outcome
    link = Link.of(outcome)
    return Fitted(Trees([], link.start(outcome).tolist(), link), outcome.rows, {}, np.empty(0))
