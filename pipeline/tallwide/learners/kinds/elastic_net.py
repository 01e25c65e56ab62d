"""Linear and logistic regression with a mix of lasso and ridge penalties, from scikit-learn."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from pydantic import Field

from tallwide.learners.base import FitContext, FitResult, Learner, Predictor
from tallwide.learners.in_memory import Sample, fit_in_memory
from tallwide.learners.kinds.linear import Linear
from tallwide.settings.options import Options

_ABSENT_CLASS = -20.0
_STRENGTHS = [float(f"{it:.1g}") for it in np.geomspace(0.1, 1e-5, 9)]


class ElasticNetOptions(Options):
    strength: float | None = Field(None, gt=0)
    """The penalty for each row, with a numeric outcome standardised."""
    l1_ratio: float = Field(0.5, gt=0, le=1)
    """The lasso's share of it."""


def fit(context: FitContext) -> FitResult:
    cells = 1_000_000 if context.spec.target.task == "classification" else 8_000_000
    return fit_in_memory(context, partial(_path, ElasticNetOptions(**context.model.params)), 400_000, cells)


def _path(options: ElasticNetOptions, sample: Sample) -> Iterator[tuple[Predictor, dict[str, Any]]]:
    from sklearn.linear_model import ElasticNet, LogisticRegression

    examples, classes = sample.examples, sample.classes
    features = examples.features.astype(np.float64)
    shared = {"l1_ratio": options.l1_ratio, "warm_start": True}
    if classes:
        model = LogisticRegression(solver="saga", tol=3e-3, max_iter=50, random_state=sample.seed, **shared)
    else:
        model = ElasticNet(precompute=True, max_iter=2_000, **shared)
    wanted = list(sample.tried(options.strength, 0.003, _STRENGTHS))
    # Each fit starts from the last, so a given strength is reached by the same path as a chosen one.
    for strength in [it for it in _STRENGTHS if it > wanted[0]] + wanted:
        if classes:
            model.set_params(C=1 / (strength * examples.weights.sum())).fit(
                features, examples.outcomes, examples.weights
            )
        else:
            model.set_params(alpha=strength).fit(features, sample.responses[:, 0], examples.weights)
        coefficients = np.vstack([np.atleast_2d(model.coef_).T, model.intercept_])
        if classes > 2:
            # A sample may lack a class, and two that remain share one column.
            fitted, coefficients = coefficients, np.zeros((len(coefficients), classes))
            coefficients[-1] = np.where(np.isin(range(classes), model.classes_), 0, _ABSENT_CLASS)
            coefficients[:, model.classes_[-fitted.shape[1] :]] = fitted
        if strength in wanted:
            yield Linear(coefficients, sample.link), {"strength": strength}


LEARNER = Learner(
    fit, complexity=8, validates=lambda it: "strength" not in it.params, options=ElasticNetOptions
)
