"""Fitting a library's in-memory learner on a bounded sample, on one worker."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Self, TypeVar

import numpy as np

from tallwide.data.batch import Batch, Selection
from tallwide.learners.base import Encoder, Examples, FitContext, FitResult, Predictor
from tallwide.learners.links import Link
from tallwide.learners.stopping import best_of
from tallwide.metrics.scores import row_losses
from tallwide.preprocess.arrays import Learned
from tallwide.preprocess.outcome import Outcome

T = TypeVar("T")
VALIDATION_ROWS = 4_000


class JsonPredictor(Learned):
    """A predictor that saves as one JSON file. Its learner's file gives `restore` a name."""

    form: ClassVar[str]

    def saved(self) -> tuple[dict[str, Any], list[bytes]]:
        return {"form": self.form}, [self.model_dump_json().encode()]

    @classmethod
    def restore(cls, description: dict[str, Any], parts: list[bytes]) -> Self:
        return cls.model_validate_json(parts[0])


@dataclass(frozen=True)
class Sample:
    examples: Examples
    outcome: Outcome
    seed: int
    validated: bool

    @property
    def link(self) -> Link:
        return Link.of(self.outcome)

    @property
    def classes(self) -> int:
        return len(self.outcome.constant) if len(self.outcome.constant) > 1 else 0

    @property
    def responses(self) -> np.ndarray:
        return responses(self.examples.outcomes, self.outcome)

    def tried(self, given: T | None, usual: T, path: Iterable[T]) -> Iterable[T]:
        """The values to try for an option: the user's, or those that validation rows will choose among."""
        return [given] if given is not None else path if self.validated else [usual]


Path = Callable[[Sample], Iterator[tuple[Predictor, dict[str, Any]]]]
"""Yields ever more flexible models, each with the options that give it."""


def fit_in_memory(context: FitContext, path: Path, most_rows: int, most_cells: int) -> FitResult:
    dataset, encoder = context.dataset, context.encoder
    most = min(most_rows, most_cells // len(encoder.recipe.feature_columns)) // (1 + encoder.noise.copies)
    parts = [dataset.sample(context.spec.rows, max(most, 100)), *context.validation(VALIDATION_ROWS)]
    predictor, chosen, gains = dataset.on_rows(
        partial(_best, path, encoder, context.seed, parts), parts, encoder.columns
    )
    return FitResult(predictor, dataset.count(parts[0]), chosen, gains, {"params": chosen})


def responses(outcomes: np.ndarray, outcome: Outcome) -> np.ndarray:
    """A column for each margin: the standardised outcome, or class indicators."""
    if (width := len(outcome.constant)) == 1:
        return Link.of(outcome).labels(outcomes)[:, None]
    return np.eye(width)[outcomes][:, width == 2 :]


def loss_on(predictor: Predictor, examples: Examples) -> float:
    return float(examples.weights @ row_losses(predictor.predict(examples.features), examples.outcomes))


def marginal_gains(examples: Examples, outcome: Outcome) -> np.ndarray:
    """For learners that keep no account: how much each feature and its size, alone, go with the outcome."""

    def standard(values: np.ndarray) -> np.ndarray:
        return (values - values.mean(axis=0)) / (values.std(axis=0) + 1e-12)

    features = standard(examples.features[:20_000])
    wanted = standard(responses(examples.outcomes[:20_000], outcome))
    return np.sum([(it.T @ wanted) ** 2 for it in (features, standard(np.abs(features)))], axis=(0, 2))


def _best(
    path: Path, encoder: Encoder, seed: int, parts: list[Selection], batch: Batch
) -> tuple[Predictor, dict[str, Any], np.ndarray]:
    from sklearn.exceptions import ConvergenceWarning

    examples = encoder.all_examples(batch, parts[0], training=True)
    validation = encoder.all_examples(batch, parts[1], training=False) if parts[1:] else None
    models = path(Sample(examples, encoder.recipe.outcome, seed % 2**31, validation is not None))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        predictor, chosen = best_of((loss_on(it[0], validation) if validation else 0, it) for it in models)
    return predictor, chosen, marginal_gains(examples, encoder.recipe.outcome)
