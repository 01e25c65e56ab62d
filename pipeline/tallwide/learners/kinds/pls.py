"""Partial least squares, from scikit-learn. For classes, a logistic model on its components."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from pydantic import Field

from tallwide.learners.base import FitContext, FitResult, Learner, Predictor
from tallwide.learners.in_memory import Sample, fit_in_memory
from tallwide.learners.kinds.linear import fit_to_scores
from tallwide.settings.options import Options

_COMPONENTS = (1, 2, 3, 5, 8, 12, 18, 27)


class PlsOptions(Options):
    components: int | None = Field(None, ge=1)
    """How many."""


def fit(context: FitContext) -> FitResult:
    return fit_in_memory(context, partial(_path, PlsOptions(**context.model.params)), 200_000, 4_000_000)


def _path(options: PlsOptions, sample: Sample) -> Iterator[tuple[Predictor, dict[str, Any]]]:
    from sklearn.cross_decomposition import PLSRegression

    examples = sample.examples
    features, responses = (
        (it - np.average(it, axis=0, weights=examples.weights)) * np.sqrt(examples.weights)[:, None]
        for it in (examples.features, sample.responses)
    )
    rank = max(1, int(np.linalg.matrix_rank(features.T @ features, rtol=1e-10, hermitian=True)))
    counts = sorted({min(count, rank) for count in sample.tried(options.components, 8, _COMPONENTS)})
    # The first components of a larger fit are those of a smaller one.
    rotations = PLSRegression(counts[-1], scale=False).fit(features, responses).x_rotations_
    for count in counts:
        scores = examples.features @ rotations[:, :count]
        model = fit_to_scores(scores, examples, sample.outcome, 0.1 if sample.classes else 1e-8)
        yield model.after(rotations[:, :count]), {"components": count}


LEARNER = Learner(fit, complexity=9, validates=lambda it: "components" not in it.params, options=PlsOptions)
