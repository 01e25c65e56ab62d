"""The one fitting path: this learner, on these rows and predictors, with this augmentation."""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from tallwide.data.batch import Batch, Selection
from tallwide.data.dataset import Dataset, LocalDataset
from tallwide.data.prepare import PreparedTable
from tallwide.data.target import Target
from tallwide.execution.checkpoints import Checkpoints
from tallwide.execution.workers import Workers
from tallwide.learners import constant, learner
from tallwide.learners.base import Encoder, FitContext
from tallwide.metrics.scores import Scores
from tallwide.model.ensemble import Ensemble, Member
from tallwide.preprocess.learn import Predictors, learn_recipe
from tallwide.settings.schema import AugmentSettings, ModelSettings, Settings
from tallwide.sizes import block_rows

T = TypeVar("T")


@dataclass(frozen=True)
class FitSpec:
    """A request for one fit."""

    target: Target
    predictors: Predictors
    rows: Selection
    validation: Selection | None = None
    """Decides when to stop, and is otherwise not learned from."""
    learner: ModelSettings = field(default_factory=ModelSettings)
    augment: AugmentSettings = field(default_factory=AugmentSettings)
    seed: int = 0
    block_rows: int | None = None
    use_every_row: bool = True
    seconds: float = math.inf
    """Boosting stops after this long."""
    steps: list[dict[str, Any]] | None = None
    """Unset, the learner's own."""
    most_rounds: int | None = None
    sharp: bool = False
    """A pilot found little that is smooth in the signal."""

    @classmethod
    def of(cls, prepared: PreparedTable, settings: Settings, rows: Selection) -> "FitSpec":
        """The job's own choices, on all its predictors."""
        types = prepared.source.schema.types
        kinds = {name: prepared.roles.kinds[name] for name in prepared.roles.predictors}
        predictors = Predictors(
            kinds, {name: getattr(types[name], "tz", None) for name in kinds if kinds[name] == "time"}
        )
        train, chosen = settings.train, settings.model
        # Sampling columns slows learning, which a fixed number of rounds cannot make up for.
        fixed = chosen.kind == "boosted" and chosen.rounds
        if fixed or (train.predictors == "all" and learner(chosen.kind).for_trees):
            chosen = chosen.model_copy(
                update={"params": {"colsample_bytree": 1.0, "colsample_bynode": 1.0} | chosen.params}
            )
        return cls(
            prepared.target,
            predictors,
            rows,
            None,
            chosen,
            settings.augment,
            settings.seed,
            train.block_rows,
            train.rows == "all",
            steps=settings.preprocess.steps,
        )

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys([*self.predictors.names, *self.target.columns]))

    def validated_on(self, low: float, high: float) -> "FitSpec":
        return replace(self, rows=self.rows.outside(low, high), validation=self.rows.within(low, high))

    def on(self, predictors: Sequence[str]) -> "FitSpec":
        return replace(self, predictors=self.predictors.only(predictors))

    def tuned(self, **changes: Any) -> "FitSpec":
        params = self.learner.params | changes.get("params", {})
        return replace(self, learner=self.learner.model_copy(update=changes | {"params": params}))

    def settled_by(self, fitted: "Fit") -> "FitSpec":
        """To learn the validation rows too, with the choices that they made."""
        rows = self.rows
        if self.validation:
            rows = replace(rows, coordinates=tuple(sorted(rows.coordinates + self.validation.coordinates)))
        return replace(self.tuned(**fitted.settled), rows=rows, validation=None)


@dataclass(frozen=True)
class Fit:
    model: Ensemble
    rows_used: int
    details: dict[str, Any]
    gains: dict[str, float]
    seconds: float
    settled: dict[str, Any]

    def score(self, dataset: Dataset, rows: Selection) -> Scores:
        return score(self.model, dataset, rows, ranked=False)


def fit(
    order: FitSpec,
    dataset: Dataset,
    advance: Callable[[float], None] = lambda rounds: None,
    checkpoints: Checkpoints | None = None,
) -> Fit:
    started = time.monotonic()
    chosen = learner(order.learner.kind)
    max_bin = order.learner.params.get("max_bin")
    recipe, noise = learn_recipe(
        dataset,
        order.rows,
        order.predictors,
        order.target,
        order.augment,
        chosen.steps(order.steps),
        chosen.for_trees,
        max_bin and max(1, max_bin - 6),
    )
    validates = order.validation and chosen.validates(order.learner) and dataset.count(order.validation)
    validation = order.validation if validates else None
    per_block = order.block_rows or block_rows(len(recipe.feature_columns), len(order.target.classes))
    context = FitContext(
        dataset=dataset,
        encoder=Encoder(recipe, order.target, noise),
        rows=order.rows,
        validation=validation,
        settings=order.learner,
        seed=order.seed,
        block_rows=math.ceil(per_block / (1 + noise.copies)),
        use_every_row=order.use_every_row,
        advance=advance,
        checkpoints=checkpoints
        and checkpoints.within(
            order.rows, order.validation, order.predictors.names, order.learner, order.steps, order.seed
        ),
        deadline=started + order.seconds,
        most_rounds=order.most_rounds,
        sharp=order.sharp,
    )
    varies = (
        order.target.task == "regression" or np.sort(recipe.outcome.constant)[-2] * recipe.outcome.rows > 0.5
    )
    fitted = (chosen.fit if recipe.encoders and (varies or chosen.for_trees) else constant.fit)(context)
    gains = recipe.by_column(fitted.gains)
    kinds = dict(order.predictors.kinds)
    model = Ensemble(order.target, [Member(recipe.for_scoring(), fitted.predictor)], kinds, kinds)
    return Fit(model, fitted.rows_used, fitted.details, gains, time.monotonic() - started, fitted.settled)


def score(model: Ensemble, dataset: Dataset, rows: Selection, ranked: bool = True) -> Scores:
    return dataset.summarise(partial(model.score, ranked=ranked), rows, model.columns)


def side_by_side(
    workers: Workers, gathered: Any, jobs: Iterable[Callable[..., T]], *shared: Any
) -> Iterator[tuple[int, T]]:
    """Call each job on one thread, with a pool of the gathered rows and then `shared`.

    Yields positions and results as they finish.
    """
    # Dask sends a task where its data is, so every worker needs a copy to be given any.
    workers.wait([workers.submit(len, gathered, on=address) for address in workers.addresses])
    handles = [workers.share(value) for value in shared]
    futures = (workers.submit(partial(_in_memory, job), gathered, *handles) for job in jobs)
    for position, future in workers.completed(futures, window=workers.threads):
        yield position, workers.result(future)


def all_side_by_side(
    workers: Workers, gathered: Any, jobs: Iterable[Callable[..., T]], *shared: Any
) -> list[T]:
    return [
        result
        for _, result in sorted(side_by_side(workers, gathered, jobs, *shared), key=lambda pair: pair[0])
    ]


def _in_memory(job: Callable[..., T], batch: Batch, *shared: Any) -> T:
    return job(LocalDataset(batch), *shared)
