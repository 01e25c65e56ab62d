"""Dropping predictors that do no better than permuted copies of themselves."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tallwide.augment.permute import Permutation, copy_name
from tallwide.data.batch import NOT_TEST, Batch
from tallwide.data.pool import LocalPool, Pool
from tallwide.metrics.scores import Scores
from tallwide.model.ensemble import Ensemble
from tallwide.settings.schema import Augment, Model
from tallwide.team import Team
from tallwide.training.fitting import Order, all_side_by_side, fit

PILOT = Model(max_depth=6, learning_rate=0.25, params={"max_bin": 64, "subsample": 1.0})
_PILOT_VALIDATION = 0.25
_LEAST_ROWS = 500
_LEAST_EVIDENCE = 100


def pilot_order(order: Order) -> Order:
    plain = replace(
        order,
        target=order.target.plain,
        steps=None,
        rows=NOT_TEST,
        learner=PILOT,
        augment=Augment(),
        block_rows=None,
    )
    return plain.validated_on(0, _PILOT_VALIDATION)


def pilot_scores(order: Order, pool: Pool) -> Scores | None:
    if not (order.validation and pool.count(order.validation) and pool.count(order.rows)):
        return None
    return fit(order, pool).score(pool, order.validation)


def screen(order: Order, team: Team, sample: Any, sample_rows: int, rows: int) -> list[str]:
    """The predictors to drop. `sample` is a gathered sample of the `rows` that are not test rows."""
    if sample_rows < _LEAST_ROWS or len(order.predictors.names) < 2:
        return []
    pilot = pilot_order(order)
    jobs: list[Any] = [partial(_chance_level, pilot, sample_rows < rows), partial(pilot_scores, pilot)]
    candidates, with_all = all_side_by_side(team, sample, jobs)
    if with_all is None or with_all.loss.high >= with_all.constant_loss:
        return []
    # The validation loss has the last word: many weak predictors can each look like chance and still add up.
    trials = [
        partial(pilot_scores, pilot.on(list(set(pilot.predictors.names) - set(it)))) for it in candidates
    ]
    for dropped, without in zip(candidates, all_side_by_side(team, sample, trials), strict=True):
        if without and without.loss.value <= with_all.loss.value:
            return dropped
    return []


def _chance_level(order: Order, is_sample: bool, pool: LocalPool) -> list[list[str]]:
    """Sets of predictors to try dropping, the boldest first."""
    batch, kinds = pool.batch, order.predictors.kinds
    if not pool.count(order.rows) or (
        is_sample and _unusual_rows(batch[order.target.name]) < 3 * _LEAST_EVIDENCE
    ):
        return []
    sources = {copy_name(name): name for name in kinds}
    doubled = replace(order, predictors=order.predictors.with_copies(sources))
    permutation = Permutation(batch.columns, sources)
    fitted = fit(doubled, pool.changed(permutation))
    gains, paired = fitted.gains, _in_hidden_pairs(fitted.model, permutation.applied(batch), set(kinds))
    chance = {name: gains.get(copy, 0.0) for copy, name in sources.items() if name in gains}
    # A sample cannot judge a column that seldom leaves its usual value.
    judged = [name for name in chance if not is_sample or _unusual_rows(batch[name]) >= _LEAST_EVIDENCE]
    judged = [name for name in judged if name not in paired]
    if not judged:
        return []
    best, typical = max(chance.values()), float(np.median(list(chance.values())))
    # Columns with few values offer few splits and so gain little by chance; each is held to its own copy too.
    bold = [name for name in judged if gains[name] <= min(best, 2 * chance[name] + typical / 2)]
    careful = [name for name in bold if gains[name] <= chance[name]]
    sets = [bold] if len(careful) == len(bold) else [bold, careful]
    return [names for names in sets if 0 < len(names) < len(chance)]


def _in_hidden_pairs(model: Ensemble, batch: Batch, real: set[str]) -> set[str]:
    """Columns whose product explains the residuals. Trees are slow to find a pair with no effect apart."""
    (member,) = model.members
    features, outcomes = member.recipe.encode(batch.columns, len(batch)), model.target.outcomes(batch.columns)
    predictions = member.predictor.predict(features)
    common = model.constant.argmax()
    residuals = (outcomes if predictions.shape[1] == 1 else outcomes == common) - predictions[:, common]
    names = np.array(member.recipe.feature_columns, object)
    kept = np.array([name in real for name in names], bool)
    if not kept.any():
        return set()
    features = features[:, kept]
    # Which side of its median each value is on: blind to outliers, and to the values that stand for nulls.
    sides = np.sign(features - np.median(features[:2_000], axis=0))
    sides -= sides.mean(axis=0)
    weighted = sides * ((residuals - residuals.mean()) / (residuals.std() or 1)).astype(np.float32)[:, None]
    evidence = np.abs(weighted.T @ sides) / np.sqrt((weighted**2).T @ sides**2 + 1e-30)
    np.fill_diagonal(evidence, 0)
    by_chance = np.sqrt(4 * np.log(len(evidence) + 1)) + 1
    return set(names[kept][evidence.max(axis=1) > by_chance])


def _unusual_rows(values: np.ndarray) -> int:
    return len(values) - int(np.unique(values, return_counts=True)[1].max())
