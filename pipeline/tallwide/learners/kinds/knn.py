"""K nearest neighbours, from scikit-learn. The model holds the features and outcomes of its training rows."""

from collections.abc import Iterator
from functools import cached_property, partial
from typing import Any

import numpy as np
from pydantic import Field

from tallwide.learners.base import FitContext, FitResult, Learner, Predictor
from tallwide.learners.in_memory import JsonPredictor, Sample, fit_in_memory
from tallwide.preprocess.arrays import Array
from tallwide.settings.options import Options

_NEIGHBOURS = (2, 3, 5, 9, 15, 25, 45, 80, 150)
_PRIOR_ROWS = 0.5


class KnnOptions(Options):
    neighbours: int | None = Field(None, ge=1)
    """How many."""


class Neighbours(JsonPredictor):
    form = "knn"
    features: Array
    values: Array
    """The outcome, or class indicators."""
    weights: Array
    count: int
    prior: Array
    """Each class starts with a small vote, so that none has probability zero."""

    @cached_property
    def _index(self) -> Any:
        from sklearn.neighbors import NearestNeighbors

        return NearestNeighbors(n_neighbors=self.count).fit(self.features.astype(np.float64))

    def predict(self, features: np.ndarray) -> np.ndarray:
        return np.vstack([self._vote(it) for it in np.split(features, range(5_000, len(features), 5_000))])

    def _vote(self, features: np.ndarray) -> np.ndarray:
        nearest = self._index.kneighbors(features.astype(np.float64), return_distance=False)
        weights = self.weights[nearest]
        votes = np.einsum("rn,rnv->rv", weights, self.values[nearest]) + self.prior
        return votes / (weights.sum(axis=1, keepdims=True) + self.prior.sum())


restore = Neighbours.restore


def fit(context: FitContext) -> FitResult:
    return fit_in_memory(context, partial(_path, KnnOptions(**context.model.params)), 20_000, 2_000_000)


def _path(options: KnnOptions, sample: Sample) -> Iterator[tuple[Predictor, dict[str, Any]]]:
    examples, classes = sample.examples, sample.classes
    values = np.eye(classes, dtype=bool)[examples.outcomes] if classes else examples.outcomes[:, None]
    prior = sample.outcome.constant * _PRIOR_ROWS * bool(classes)
    for count in sorted({min(it, len(values)) for it in sample.tried(options.neighbours, 9, _NEIGHBOURS)}):
        model = Neighbours(
            features=examples.features, values=values, weights=examples.weights, count=count, prior=prior
        )
        yield model, {"neighbours": count}


LEARNER = Learner(
    fit, 50, lambda it: "neighbours" not in it.params, KnnOptions, default_steps=("yeo_johnson",)
)
