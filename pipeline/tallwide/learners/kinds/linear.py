"""Ridge, logistic and log-linear regression. Each step of the optimiser is one pass over the rows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from tallwide.data.batch import Rows, Selection
from tallwide.errors import InputError
from tallwide.execution.spill import SpillFile
from tallwide.learners.base import Encoder, Examples, FitContext, FitResult, Learner
from tallwide.learners.links import Link
from tallwide.learners.stopping import best_of
from tallwide.metrics.own import deviances
from tallwide.metrics.scores import row_losses
from tallwide.preprocess.outcome import Outcome
from tallwide.settings.options import Options
from tallwide.summaries import merge_all

MAX_FEATURES, _MOST_REPORTED = 4_000, 1_000
_PENALTIES = [float(f"{it:.2g}") for it in np.geomspace(1e4, 0.01, 13)]
_PLENTY_OF_ROWS_PER_FEATURE = 2_000
_PATH_GRADIENT, _PATH_GAIN = 2e-4, 1e-4
"""Fits that only rank the penalties may be rough, and the path ends when it gains too little."""
_CACHED_CELLS = 100_000


@dataclass(frozen=True)
class Linear:
    coefficients: np.ndarray
    """A row for each feature and a last for the intercept; a column for each margin."""
    link: Link
    covariance: np.ndarray | None = None
    """Of a log-linear model's coefficients. It is not saved."""

    def predict(self, features: np.ndarray) -> np.ndarray:
        return self.link.predictions(features @ self.coefficients[:-1] + self.coefficients[-1])

    def contributions(self, features: np.ndarray, typical: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The typical row's margins, and what each feature adds: by row, margin and feature."""
        slopes = self.coefficients[:-1]
        return typical @ slopes + self.coefficients[-1], (features - typical)[:, None] * slopes.T

    def after(self, matrix: np.ndarray, offset: np.ndarray | float = 0.0) -> "Linear":
        """For features that first become `features @ matrix + offset`."""
        slopes, intercept = self.coefficients[:-1], self.coefficients[-1]
        shift = np.broadcast_to(offset, len(slopes)) @ slopes
        return Linear(np.vstack([matrix @ slopes, intercept + shift]), self.link)

    def saved(self) -> tuple[dict[str, Any], list[bytes]]:
        return {
            "form": "linear",
            "coefficients": self.coefficients.tolist(),
            "link": self.link.model_dump(),
        }, []


def restore(description: dict[str, Any], parts: list[bytes]) -> Linear:
    return Linear(np.array(description["coefficients"]), Link(**description["link"]))


def fit(context: FitContext) -> FitResult:
    dataset, recipe = context.dataset, context.recipe
    features, link = len(recipe.feature_columns), Link.minimising(recipe.outcome, context.spec.target.power)
    if features > MAX_FEATURES:
        raise InputError(
            f"A linear model takes up to {MAX_FEATURES:,} features, and this table gives {features:,}."
        )
    encoder = [dataset.share(context.encoder)] * len(dataset.shards)

    def passes_over(rows: Selection, training: bool) -> Callable[..., Any]:
        encoded = dataset.each(partial(_encode, rows, training), encoder, dataset.shards)
        return lambda function: dataset.merged(dataset.each(partial(_sum_over, function), encoded))

    over_training = passes_over(context.spec.rows, True)
    gram = over_training(_gram)
    coefficients, solve = _solver(over_training, gram, recipe.outcome, link)

    penalty, validation = context.model.penalty, context.spec.validation
    if validation and recipe.outcome.rows <= _PLENTY_OF_ROWS_PER_FEATURE * features:
        over_validation = passes_over(validation, False)

        def path(trial: np.ndarray) -> Iterator[tuple[float, float]]:
            """From the strongest penalty down, each fit starting from the last."""
            for candidate in _PENALTIES:
                trial = solve(candidate, trial, _PATH_GRADIENT)
                yield over_validation(partial(_loss_and_gradient, link, trial))[0], candidate

        penalty = best_of(path(coefficients), _PATH_GAIN)
    penalty = 1.0 if penalty is None else penalty
    # From the constant, as when a plan gives the penalty, so that both end at the same point.
    coefficients = solve(penalty, coefficients)
    spread = np.diag(gram)[:-1] - gram[-1, :-1] ** 2 / gram[-1, -1]
    gains = spread * (coefficients[:-1] ** 2).sum(axis=1)
    model, details = Linear(coefficients, link), {"penalty": penalty}
    if link.kind == "log" and features <= _MOST_REPORTED:
        information, pearson = over_training(partial(_information, link, coefficients))
        ridge = np.diag(np.r_[np.full(features, penalty * link.dispersion), 0])
        # From labels and weights of about unit size back to the user's.
        unit = recipe.outcome.mean_weight * link.scale ** (2 - link.power)
        free = max(recipe.outcome.rows - np.linalg.matrix_rank(gram, 1e-7 * gram[-1, -1], hermitian=True), 1)
        details["dispersion"] = dispersion = float(pearson * unit / free)
        inverse = np.linalg.pinv(information + ridge, 1e-12, hermitian=True)
        model = Linear(coefficients, link, inverse / unit * (1 if link.power == 1 else dispersion))
    return FitResult(model, recipe.outcome.rows, details, gains, {"penalty": penalty})


def fit_to_scores(scores: np.ndarray, examples: Examples, outcome: Outcome, penalty: float) -> Linear:
    """The same model in memory, to turn another learner's scores into calibrated predictions."""
    design = np.vstack([scores.T, np.ones(len(scores))])

    def over_rows(function: Callable[..., Any]) -> Any:
        return function(design, examples.outcomes, examples.weights)

    start, solve = _solver(over_rows, over_rows(_gram), outcome, Link.of(outcome))
    return Linear(solve(penalty, start), Link.of(outcome))


def _solver(
    over_rows: Callable[..., Any], gram: np.ndarray, outcome: Outcome, link: Link
) -> tuple[np.ndarray, Callable[..., np.ndarray]]:
    """The constant model's coefficients, and the function from a penalty and a start to the best ones."""
    constant = np.zeros((len(gram), len(link.start(outcome))))
    constant[-1] = link.start(outcome)
    hessian = link.gradients(constant[-1:], np.zeros(1))[1][0]
    return constant, partial(_minimise, over_rows, link, gram, hessian)


def _minimise(
    over_rows: Callable[..., Any],
    link: Link,
    gram: np.ndarray,
    hessian: np.ndarray,
    penalty: float,
    start: np.ndarray,
    tolerance: float = 1e-6,
) -> np.ndarray:
    """L-BFGS in coordinates where the Hessian at the constant model is the identity. Ridge takes one step."""
    from scipy.optimize import minimize

    weight = gram[-1, -1]
    ridge = np.r_[np.full(len(gram) - 1, penalty), 0][:, None] / weight
    values, vectors = np.linalg.eigh(gram / weight + np.diag(ridge[:, 0]) / hessian.mean())
    basis = vectors / np.sqrt(np.maximum(values, 1e-10))
    scales = 1 / np.sqrt(hessian)

    def coefficients_at(step: np.ndarray) -> np.ndarray:
        return start + basis @ step.reshape(start.shape) * scales

    def objective(step: np.ndarray) -> tuple[float, np.ndarray]:
        coefficients = coefficients_at(step)
        loss, gradient = over_rows(partial(_loss_and_gradient, link, coefficients))
        gradient = gradient / weight + ridge * coefficients
        return loss / weight + (ridge * coefficients**2).sum() / 2, (basis.T @ gradient * scales).ravel()

    options = {"maxiter": 200, "gtol": tolerance, "ftol": 1e-13, "maxcor": 30}
    return coefficients_at(
        minimize(objective, np.zeros(start.size), jac=True, method="L-BFGS-B", options=options).x
    )


def _encode(rows: Selection, training: bool, encoder: Encoder, shard: Rows) -> SpillFile:
    encoded = SpillFile()
    for index, examples in enumerate(encoder.examples(shard, rows, training)):
        encoded[index, "features"] = np.vstack([examples.features.T, np.ones(len(examples.keys), np.float32)])
        encoded[index, "outcomes"], encoded[index, "weights"] = examples.outcomes, examples.weights
    return encoded


def _sum_over(function: Callable[..., Any], encoded: SpillFile) -> Any:
    return merge_all(
        function(
            encoded[index, "features"],
            encoded[index, "outcomes"],
            encoded[index, "weights"],
        )
        for index, part in encoded
        if part == "features"
    )


def _gram(features: np.ndarray, outcomes: np.ndarray, weights: np.ndarray) -> np.ndarray:
    features = features * np.sqrt(weights, dtype=np.float64)
    return features @ features.T


def _loss_and_gradient(
    link: Link, coefficients: np.ndarray, features: np.ndarray, outcomes: np.ndarray, weights: np.ndarray
) -> tuple[float, np.ndarray]:
    margins = np.vstack([it.T @ coefficients for _, it in _slices(features)])
    errors = link.gradients(margins, link.labels(outcomes))[0]
    if link.kind == "log":
        losses = deviances(link.labels(outcomes), link.means(margins)[:, 0], link.power) / 2 / link.dispersion
    else:
        losses = (
            errors[:, 0] ** 2 / 2
            if link.kind == "identity"
            else row_losses(link.predictions(margins), outcomes)
        )
    errors = errors * weights[:, None]
    return float(weights @ losses), np.sum([it @ errors[rows] for rows, it in _slices(features)], axis=0)


def _information(
    link: Link, coefficients: np.ndarray, features: np.ndarray, outcomes: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, float]:
    """Fisher's, and Pearson's chi-squared."""
    means = link.means(np.vstack([it.T @ coefficients for _, it in _slices(features)]))[:, 0]
    pearson = weights @ ((link.labels(outcomes) - means) ** 2 / means**link.power)
    return _gram(features, outcomes, weights * means ** (2 - link.power)), float(pearson)


def _slices(features: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
    """In float64, and few enough rows to stay in the processor's cache."""
    size = max(_CACHED_CELLS // len(features), 256)
    for start in range(0, features.shape[1], size):
        yield (rows := slice(start, start + size)), features[:, rows].astype(np.float64)


LEARNER = Learner(fit, complexity=10, validates=lambda it: it.penalty is None, options=Options)
