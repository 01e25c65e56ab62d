"""The best constant: what is left when no predictor varies, or the rows hold one class."""

import numpy as np

from tallwide.learners.base import FitContext, FitResult
from tallwide.learners.links import Link
from tallwide.learners.trees.predictor import BaseMargin, Trees


def fit(context: FitContext) -> FitResult:
    outcome = context.recipe.outcome
    link = Link.of(outcome)
    return FitResult(
        Trees([], BaseMargin(link.start(outcome)), link),
        outcome.rows,
        {},
        np.zeros(len(context.recipe.feature_columns)),
    )
