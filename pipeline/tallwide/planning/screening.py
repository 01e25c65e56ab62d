"""`train.predictors = "auto"`: leaving out predictors that do no better than permuted copies."""

from functools import partial

import numpy as np

from tallwide.augment.permute import Permutation, copy_name
from tallwide.data.batch import Batch, Selection
from tallwide.data.dataset import Dataset, LocalDataset
from tallwide.learners.base import FitSpec
from tallwide.learners.smooth.additive import CELLS, Grid
from tallwide.learners.smooth.backfitting import smooth_features
from tallwide.learners.smooth.interactions import pair_evidence
from tallwide.model.ensemble import Ensemble
from tallwide.planning.pilots import PilotFit, Pilots, fit_pilot
from tallwide.planning.plan import Plan

BY_CHANCE = "no better than chance"
_LEAST_EVIDENCE = 100
_WIDE = 30
"""With fewer columns, leaving some out neither saves time nor lowers the loss."""
_BINS = 8
_SIGNIFICANT = 0.002
_TIE = 0.0005
_MOST = 0.75


def is_worth_screening(pilot: FitSpec) -> bool:
    return len(pilot.predictors.names) >= _WIDE


def choose_predictors(pilot: FitSpec, suspects: list[str], pilots: Pilots) -> Plan:
    """All the rows may clear a suspect. Then a pilot has the last word, since weak predictors can add up."""
    (with_all,), names = pilots.fits([pilot]), pilot.predictors.names
    dropped = set(suspects if with_all.scores.loss.high < with_all.scores.constant_loss else [])

    def without(left_out: set[str]) -> PilotFit:
        return pilots.fits([pilot.on([name for name in names if name not in left_out])])[0]

    def does_as_well(left_out: set[str]) -> bool:
        rise = without(left_out).scores.loss_less(with_all.scores)
        # Where all the rows have spoken and most of the time is at stake, a pilot's noise has no veto.
        is_lenient = is_sample and len(left_out) > _MOST * len(names)
        return (rise.low if is_lenient else rise.value) <= _TIE * _at_stake(with_all)

    suspected, is_sample = set(dropped), pilots.rows > 2 * with_all.rows
    if dropped and is_sample:
        dropped -= _shown_by_all_rows(with_all.fit.model, without(suspected).fit.model, suspected, pilots)
    if dropped and (does_as_well(suspected) or does_as_well(dropped)):
        kept = [name for name in names if name not in dropped]
        plan = Plan.of("train.predictors", kept, f"{len(dropped):,} did no better than shuffled copies")
        return plan | Plan(left_out={name: BY_CHANCE for name in names if name in dropped})
    return Plan.of("train.predictors", names, "no pilot did as well with fewer")


def _at_stake(pilot: PilotFit) -> float:
    """Where little can be predicted, a small share of the loss may be much of what there is to gain."""
    return min(pilot.loss, pilot.scores.constant_loss - pilot.loss)


def suspect_predictors(
    pilot: FitSpec, sample: Selection, size: int, rows: int, dataset: Dataset
) -> list[str]:
    """Predictors to try dropping. The `sample` is of `rows` rows."""
    size, names = min(size, dataset.count(pilot.rows)), pilot.predictors.names
    batch = dataset.on_sample(lambda it: it, sample, pilot.columns, 2 * size)
    is_sample = rows > len(batch)
    if is_sample and _unusual_rows(batch[pilot.target.name]) < 3 * _LEAST_EVIDENCE:
        return []
    sources = {copy_name(name): name for name in names}
    doubled = Permutation(batch.columns, sources).applied(batch)
    fitted, _ = fit_pilot(pilot.with_copies(sources), size, LocalDataset(doubled))
    gains, paired = fitted.gains, _in_hidden_pairs(fitted.model, doubled, set(names))
    chance = {name: gains.get(copy, 0.0) for copy, name in sources.items() if name in gains}
    # A sample cannot judge a column that seldom leaves its usual value.
    judged = [name for name in chance if not is_sample or _unusual_rows(batch[name]) >= _LEAST_EVIDENCE]
    judged = [name for name in judged if name not in paired]
    if not judged:
        return []
    best, typical = max(chance.values()), float(np.median(list(chance.values())))
    # Columns with few values offer few splits and so gain little by chance; each is held to its own copy too.
    suspects = [name for name in judged if gains[name] <= min(best, 2 * chance[name] + typical / 2)]
    # A sample shows too little of each level to judge a category.
    suspects = [name for name in suspects if not (is_sample and pilot.predictors.kinds[name] == "text")]
    return suspects if len(suspects) < len(chance) else []


def _shown_by_all_rows(model: Ensemble, without: Ensemble, suspects: set[str], pilots: Pilots) -> set[str]:
    """Suspects that explain the errors of the pilot `without` them on all training rows, or their cubes.

    The first finds weak effects, and the second those that are strong in a rare segment.
    """
    from scipy.special import chdtrc

    recipe, dataset, rows = model.members[0].recipe, pilots.dataset, pilots.all_rows
    grid = dataset.on_sample(partial(_grid, model, suspects), rows, model.predictors, 2_000)
    counts, sums, squares = dataset.summarise(
        partial(_binned_errors, model, without, grid), rows, model.columns
    )
    sums -= counts * sums.sum(axis=2, keepdims=True) / counts[0].sum()
    statistic = (sums**2 / counts.clip(1)).sum(axis=2) / (squares[:, None] / counts[0].sum()).clip(1e-30)
    chances = chdtrc(((counts > 0).sum(axis=1) - 1).clip(1), statistic).min(axis=0)
    return {recipe.feature_columns[index] for index in grid.features[chances < _SIGNIFICANT]}


def _grid(model: Ensemble, suspects: set[str], batch: Batch) -> Grid:
    recipe = model.members[0].recipe
    chosen = np.array([it for it in smooth_features(recipe) if recipe.feature_columns[it] in suspects])
    return Grid.of(recipe.encode(batch.columns, len(batch)), chosen)


def _binned_errors(model: Ensemble, without: Ensemble, grid: Grid, batch: Batch) -> tuple[np.ndarray, ...]:
    """Rows by feature and bin; sums by signal, feature and bin; and each signal's sum of squares."""
    features, errors = model.members[0].recipe.encode(batch.columns, len(batch)), _errors(without, batch)[1]
    errors /= model.members[0].recipe.outcome.scale
    signals = np.vstack([errors, errors * errors * errors])
    bins = (grid.cells(features) + np.uint8(CELLS // _BINS - 1)) // np.uint8(CELLS // _BINS)
    sums = np.array(
        [[np.bincount(it, each, _BINS + 1) for each in (None, *signals)] for it in map(np.intp, bins)]
    )
    return sums[:, 0], np.swapaxes(sums[:, 1:], 0, 1), (signals**2).sum(axis=1)


def _errors(model: Ensemble, batch: Batch) -> tuple[np.ndarray, np.ndarray]:
    """The features, and a row of errors for the outcome, or for each of the commonest classes."""
    (member,) = model.members
    features, outcomes = member.recipe.encode(batch.columns, len(batch)), model.target.rates(batch.columns)
    predictions = member.predictor.predict(features).T
    if len(predictions) == 1:
        exposure = model.target.exposure
        return features, (outcomes - predictions) * (batch[exposure].real if exposure else 1)
    common = np.argsort(-model.constant, kind="stable")[: 1 if len(predictions) == 2 else 4]
    return features, (outcomes == common[:, None]) - predictions[common]


def _in_hidden_pairs(model: Ensemble, batch: Batch, real: set[str]) -> set[str]:
    """Columns whose product explains the residuals. Trees are slow to find a pair with no effect apart."""
    features, (residuals, *_) = _errors(model, batch)
    names = np.array(model.members[0].recipe.feature_columns, object)
    kept = np.array([name in real for name in names], bool)
    if not kept.any():
        return set()
    values = features.T[kept]
    # Which side of its median each value is on: blind to outliers, and to the values that stand for nulls.
    sides = np.sign(values - np.median(values[:, :2_000], axis=1, keepdims=True))
    sides -= sides.mean(axis=1, keepdims=True)
    return set(names[kept][np.flatnonzero(pair_evidence(sides, residuals).max(axis=1) > 0)])


def _unusual_rows(values: np.ndarray) -> int:
    return len(values) - int(np.unique(values, return_counts=True)[1].max())
