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
from tallwide.planning.pilots import Pilots, fit_pilot
from tallwide.planning.plan import Plan

BY_CHANCE = "no better than chance"
_LEAST_EVIDENCE = 100
_MORE_ROWS, _MORE_CELLS = 300_000, 100_000_000
_MANY_MORE = 5
_BINS = 8
_SIGNIFICANT = 0.002
_TIE = 0.0005


def choose_predictors(pilot: FitSpec, suspects: list[list[str]], pilots: Pilots) -> Plan:
    """A pilot has the last word: many weak predictors can each look like chance and still add up."""
    (with_all,), names = pilots.fits([pilot]), pilot.predictors.names
    suspects = suspects if with_all.scores.loss.high < with_all.scores.constant_loss else []
    if suspects and pilots.rows > 2 * with_all.rows:
        shown = _shown_by_more_rows(with_all.fit.model, pilots, skipped=2 * with_all.rows / pilots.rows)
        suspects = [[name for name in each if name not in shown] for each in suspects]
    for dropped in map(set, filter(None, suspects)):
        kept = [name for name in names if name not in dropped]
        if pilots.fits([pilot.on(kept)])[0].loss <= (1 + _TIE) * with_all.loss:
            plan = Plan.of("train.predictors", kept, f"{len(dropped):,} did no better than shuffled copies")
            return plan | Plan(left_out={name: BY_CHANCE for name in names if name in dropped})
    return Plan.of("train.predictors", names, "no pilot did as well with fewer")


def suspect_predictors(
    pilot: FitSpec, sample: Selection, size: int, rows: int, dataset: Dataset
) -> list[list[str]]:
    """Sets of predictors to try dropping, the boldest first. The `sample` is of `rows` rows."""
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
    bold = [name for name in judged if gains[name] <= min(best, 2 * chance[name] + typical / 2)]
    careful = [name for name in bold if gains[name] <= chance[name]]
    # Where more rows will be looked at, they can win back what this drops.
    boldest = [name for name in judged if gains[name] <= best] if rows > _MANY_MORE * size else bold
    return [names for names in (boldest, bold, careful) if 0 < len(names) < len(chance)]


def _shown_by_more_rows(model: Ensemble, pilots: Pilots, skipped: float) -> set[str]:
    """Columns too weak for a pilot to see, which explain its residuals on many more rows than it had."""
    from scipy.special import chdtrc

    recipe, dataset = model.members[0].recipe, pilots.dataset
    grid = dataset.on_sample(partial(_grid, model), pilots.all_rows, model.predictors, 2_000)
    size = min(_MORE_ROWS, _MORE_CELLS // len(model.predictors))
    rows = pilots.all_rows.part(skipped, skipped + size / pilots.rows)
    if (found := dataset.summarise(partial(_binned_residuals, model, grid), rows, model.columns)) is None:
        return set()
    (counts, sums), squares = found
    sums -= counts * sums[0].sum() / counts[0].sum()
    statistic = (sums**2 / counts.clip(1)).sum(axis=1) / (squares / counts[0].sum() or 1)
    chances = chdtrc(((counts > 0).sum(axis=1) - 1).clip(1), statistic)
    return {recipe.feature_columns[index] for index in grid.features[chances < _SIGNIFICANT]}


def _grid(model: Ensemble, batch: Batch) -> Grid:
    recipe = model.members[0].recipe
    return Grid.of(recipe.encode(batch.columns, len(batch)), smooth_features(recipe))


def _binned_residuals(model: Ensemble, grid: Grid, batch: Batch) -> tuple[np.ndarray, float]:
    features, residuals = _residuals(model, batch)
    bins = (grid.cells(features) + np.uint8(CELLS // _BINS - 1)) // np.uint8(CELLS // _BINS)
    sums = [[np.bincount(it, weights, _BINS + 1) for weights in (None, residuals)] for it in bins]
    return np.swapaxes(sums, 0, 1), float(residuals @ residuals)


def _residuals(model: Ensemble, batch: Batch) -> tuple[np.ndarray, np.ndarray]:
    """The features, and the errors in the outcome or in the commonest class."""
    (member,) = model.members
    features, outcomes = member.recipe.encode(batch.columns, len(batch)), model.target.outcomes(batch.columns)
    predictions, common = member.predictor.predict(features), model.constant.argmax()
    return features, (outcomes if predictions.shape[1] == 1 else outcomes == common) - predictions[:, common]


def _in_hidden_pairs(model: Ensemble, batch: Batch, real: set[str]) -> set[str]:
    """Columns whose product explains the residuals. Trees are slow to find a pair with no effect apart."""
    features, residuals = _residuals(model, batch)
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
