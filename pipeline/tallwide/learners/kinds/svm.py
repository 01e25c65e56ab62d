"""A support vector machine with a radial kernel, from scikit-learn.

On more rows than an exact one suits, a least-squares one on Nystroem's approximation of the kernel.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from pydantic import Field

from tallwide.learners.base import FitContext, FitResult, Learner, Predictor
from tallwide.learners.in_memory import JsonPredictor, Sample, fit_in_memory
from tallwide.learners.kinds.linear import Linear, fit_to_scores
from tallwide.learners.links import Link
from tallwide.preprocess.arrays import Array
from tallwide.preprocess.cell_means import folds_of
from tallwide.settings.options import Options

_EXACT_ROWS = 2_000
_LANDMARKS = 800
_CALIBRATION_FOLDS = 4


class SvmOptions(Options):
    cost: float | None = Field(None, gt=0)
    """The price of an error."""
    gamma: float | None = Field(None, gt=0)
    """The kernel's sharpness. Unset, it suits the distances between rows."""


class Kernel(JsonPredictor):
    form = "svm"
    landmarks: Array
    gamma: float
    coefficients: Array
    link: Link

    def predict(self, features: np.ndarray) -> np.ndarray:
        linear = Linear(self.coefficients, self.link)
        pieces = np.split(features, range(2_000, len(features), 2_000))
        return np.vstack([linear.predict(_kernel(it, self.landmarks, self.gamma)) for it in pieces])


restore = Kernel.restore


def fit(context: FitContext) -> FitResult:
    return fit_in_memory(context, partial(_path, SvmOptions(**context.model.params)), 20_000, 8_000_000)


def _path(options: SvmOptions, sample: Sample) -> Iterator[tuple[Predictor, dict[str, Any]]]:
    from scipy.spatial.distance import pdist

    features = sample.examples.features
    gamma = options.gamma or 1.5 / (float(np.median(pdist(features[:400], "sqeuclidean"))) or 1)
    landmarks, solve = (_exact if len(features) <= _EXACT_ROWS else _approximate)(sample, gamma)
    for cost in sample.tried(options.cost, 4.0, [0.25, 1.0, 4.0, 16.0, 64.0]):
        linear = solve(cost)
        used = np.any(linear.coefficients[:-1] != 0, axis=1)
        coefficients = linear.coefficients[np.r_[used, True]]
        yield (
            Kernel(landmarks=landmarks[used], gamma=gamma, coefficients=coefficients, link=linear.link),
            {"cost": cost},
        )


def _exact(sample: Sample, gamma: float) -> tuple[np.ndarray, Callable[[float], Linear]]:
    from sklearn.svm import SVC, SVR

    examples, responses = sample.examples, sample.responses
    kernel, everything = _kernel(examples.features, examples.features, gamma), np.arange(len(responses))

    def machines(cost: float, rows: np.ndarray) -> np.ndarray:
        """One against the rest for each margin."""
        coefficients = np.zeros((len(kernel) + 1, responses.shape[1]))
        for response, column in zip(responses[rows].T, coefficients.T, strict=True):
            if sample.classes and np.ptp(response) == 0:
                column[-1] = 2 * response[0] - 1
                continue
            machine = (
                SVC(C=cost, kernel="precomputed") if sample.classes else SVR(C=cost, kernel="precomputed")
            )
            machine.fit(kernel[np.ix_(rows, rows)], response, examples.weights[rows])
            column[rows[machine.support_]], column[-1] = machine.dual_coef_[0], machine.intercept_[0]
        return coefficients

    def solve(cost: float) -> Linear:
        whole = machines(cost, everything)
        if not sample.classes:
            return Linear(whole, sample.link)
        # Platt's scaling, on scores that each row had no part in.
        scores, folds = np.empty_like(responses), folds_of(examples.keys) % _CALIBRATION_FOLDS
        for fold in np.unique(folds):
            part = machines(cost, everything[folds != fold]) if np.ptp(folds) else whole
            scores[folds == fold] = kernel[folds == fold] @ part[:-1] + part[-1]
        return fit_to_scores(scores, examples, sample.outcome, 0.1).after(whole[:-1], whole[-1])

    return examples.features, solve


def _approximate(sample: Sample, gamma: float) -> tuple[np.ndarray, Callable[[float], Linear]]:
    from sklearn.kernel_approximation import Nystroem
    from sklearn.linear_model import Ridge

    examples = sample.examples
    mapping = Nystroem(
        gamma=gamma, n_components=min(_LANDMARKS, len(examples.keys) // 4), random_state=sample.seed
    )
    mapping.fit(examples.features.astype(np.float64))
    pieces = np.array_split(examples.features, 10)
    mapped = np.vstack([mapping.transform(it.astype(np.float64)).astype(np.float32) for it in pieces])

    def solve(cost: float) -> Linear:
        ridge = Ridge(1 / (2 * cost)).fit(mapped, sample.responses, examples.weights)
        scores = ridge.predict(mapped).reshape(len(mapped), -1)
        matrix = mapping.normalization_.T @ np.atleast_2d(ridge.coef_).T
        return fit_to_scores(scores, examples, sample.outcome, 0.1).after(matrix, ridge.intercept_)

    return mapping.components_, solve


def _kernel(features: np.ndarray, landmarks: np.ndarray, gamma: float) -> np.ndarray:
    first, second = features.astype(np.float64), landmarks.astype(np.float64)
    distances = (first**2).sum(axis=1)[:, None] - 2 * first @ second.T + (second**2).sum(axis=1)
    return np.exp(-gamma * distances.clip(0))


LEARNER = Learner(fit, 60, lambda it: "cost" not in it.params, SvmOptions, default_steps=("yeo_johnson",))
