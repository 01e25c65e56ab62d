"""A neural network: scikit-learn's, fed block after block through dask-ml's `Incremental`."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from tallwide.data.batch import Batch, Selection
from tallwide.learners.base import Encoder, FitContext, FitResult, Learner
from tallwide.learners.in_memory import VALIDATION_ROWS, JsonPredictor, loss_on, marginal_gains
from tallwide.learners.links import Link
from tallwide.learners.stopping import EarlyStopping
from tallwide.preprocess.arrays import Array
from tallwide.settings.options import Options

_BLOCK_CELLS = 4_000_000
_BLOCK_ROWS = 50_000
_UPDATES_PER_VISIT = 60
_PATIENCE = 6
_MOST_VISITS = 150
_VISITS_WITHOUT_VALIDATION = 20
_FURTHEST = 8.0


class NeuralOptions(Options):
    hidden: list[Annotated[int, Field(ge=1)]] = Field([64], min_length=1)
    """The units in each hidden layer."""
    decay: float = Field(10, ge=0)
    """The penalty on squared weights, against the loss summed over the rows."""
    visits: int | None = Field(None, ge=1)
    """How many blocks to learn from, going round. Unset, validation rows say when to stop."""


class Network(JsonPredictor):
    form = "neural"
    weights: list[Array]
    biases: list[Array]
    link: Link

    def predict(self, features: np.ndarray) -> np.ndarray:
        values = features.clip(-_FURTHEST, _FURTHEST)
        for weights, biases in zip(self.weights[:-1], self.biases, strict=False):
            values = np.maximum(values @ weights + biases, 0)
        return self.link.predictions(values @ self.weights[-1] + self.biases[-1])


restore = Network.restore


@dataclass(frozen=True)
class _State:
    stopping: EarlyStopping
    estimator: Any = None
    best: Any = None
    gains: Any = None

    def done(self, most: int) -> bool:
        return self.stopping.step >= most or self.stopping.stalled


def fit(context: FitContext) -> FitResult:
    dataset, encoder, options = context.dataset, context.encoder, NeuralOptions(**context.model.params)
    rows = encoder.recipe.outcome.rows
    block_rows = min(_BLOCK_ROWS, _BLOCK_CELLS // len(encoder.recipe.feature_columns)) / (
        1 + encoder.noise.copies
    )
    blocks = math.ceil(rows / max(block_rows, 100))
    validation = context.validation(VALIDATION_ROWS)
    most = options.visits or max(blocks, _MOST_VISITS if validation else _VISITS_WITHOUT_VALIDATION)
    state = _State(EarlyStopping(_PATIENCE))
    while not state.done(most):
        index = state.stopping.step % blocks
        parts = [context.spec.rows.part(index / blocks, (index + 1) / blocks), *validation]
        # A lone block stays in memory to the end.
        until = most if blocks == 1 else state.stopping.step + 1
        state = dataset.on_rows(
            partial(_visit, options, encoder, context.seed, parts, until, state), parts, encoder.columns
        )
    used = dataset.count(context.spec.rows.part(0, state.stopping.best_step / blocks))
    chosen = {"visits": state.stopping.best_step}
    return FitResult(state.best, used, chosen, state.gains, {"params": chosen})


def _visit(
    options: NeuralOptions,
    encoder: Encoder,
    seed: int,
    parts: list[Selection],
    until: int,
    state: _State,
    batch: Batch,
) -> _State:
    import dask
    from dask_ml.wrappers import Incremental
    from sklearn.neural_network import MLPClassifier, MLPRegressor

    examples, outcome = encoder.all_examples(batch, parts[0], training=True), encoder.recipe.outcome
    validation = encoder.all_examples(batch, parts[1], training=False) if parts[1:] else None
    link, classes, size = Link.of(outcome), len(encoder.target.classes), min(128, len(examples.keys))
    estimator = state.estimator or Incremental(
        (MLPClassifier if classes else MLPRegressor)(
            hidden_layer_sizes=options.hidden,
            alpha=options.decay * size / outcome.rows,
            learning_rate_init=0.003,
            random_state=np.random.RandomState(seed % 2**31),
        )
    )
    (estimator.estimator_ if state.estimator else estimator.estimator).set_params(batch_size=size)
    # Few rows go round several times, so that each visit makes a like step.
    rows = np.resize(np.arange(len(examples.keys)), max(len(examples.keys), _UPDATES_PER_VISIT * size))
    features = examples.features[rows].clip(-_FURTHEST, _FURTHEST)
    labels = examples.outcomes[rows] if classes else link.labels(examples.outcomes[rows]).astype(np.float32)
    extras = {"sample_weight": examples.weights[rows]} | ({"classes": np.arange(classes)} if classes else {})
    if not state.estimator:
        state = replace(state, estimator=estimator, gains=marginal_gains(examples, outcome))
    while not state.done(until):
        with dask.config.set(scheduler="synchronous"):
            fitted = estimator.partial_fit(features, labels, **extras).estimator_
        weights, biases = (
            [it.astype(np.float64) for it in part] for part in (fitted.coefs_, fitted.intercepts_)
        )
        network = Network(weights=weights, biases=biases, link=link)
        visit = state.stopping.step + 1
        stopping = state.stopping.after(visit, loss_on(network, validation) if validation else -visit)
        state = replace(state, stopping=stopping, best=network if stopping.best_step == visit else state.best)
    return state


LEARNER = Learner(
    fit, 90, lambda it: "visits" not in it.params, NeuralOptions, default_steps=("yeo_johnson",)
)
