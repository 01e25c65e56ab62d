"""The best constant: what is left when no predictor varies, or the rows hold one class."""

import numpy as np

from tallwide.learners.lesson import Fitted, Lesson
from tallwide.learners.links import Link
from tallwide.learners.trees import Start, Trees


def fit(lesson: Lesson) -> Fitted:
    outcome = lesson.feed.recipe.outcome
    link = Link.of(outcome)
    return Fitted(
        Trees([], Start(link.start(outcome)), link),
        outcome.rows,
        {},
        np.zeros(len(lesson.feed.recipe.feature_columns)),
    )
