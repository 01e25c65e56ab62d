"""`model.crosses`: which groups of rows share an error that a quick model leaves?

They are judged on held-out rows, which are later rows or other groups if the split says so.
"""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from tallwide.data.batch import Batch, Selection
from tallwide.data.dataset import Dataset, LocalDataset
from tallwide.learners.base import Encoder, FitSpec
from tallwide.learners.trees.baseline import Baseline
from tallwide.learners.trees.parameters import has_constraints
from tallwide.planning.cross_search import CodedFactor, CrossSearch
from tallwide.planning.plan import Plan
from tallwide.preprocess.crosses import GRAINS, SPANS, Factor
from tallwide.preprocess.learn import learn_recipe

LEAST_ROWS = 5_000
_MOST_ROWS, _MOST_CELLS, _JUDGED_SHARE = 300_000, 10_000_000, 0.2
_MOST_CROSSES, _MOST_SIGNALS = 8, 18
_MOST_COLUMNS = 24
_OF_PROGRESS, _ROWS_FOR_PROGRESS = 0.07, 20_000
_LEAST_GAIN, _LEAST_GAIN_WITH_TREND = 0.001, 0.02
"""The quick model has no trend, and much of what it misses a trend would find."""
_LEAST_LEVELS, _LEAST_CODES_IF_WIDE, _WIDE = 8, 256, 100


def may_try_crosses(spec: FitSpec) -> bool:
    model = spec.settings.model
    is_open = model.kind == "boosted" and model.crosses is None
    return is_open and not (spec.settings.preprocess.steps or has_constraints(model))


def choose_crosses(spec: FitSpec, dataset: Dataset) -> Plan:
    rows = dataset.count(spec.rows)
    learned, judged = spec.rows.part(0, min(_MOST_ROWS, _MOST_CELLS / len(spec.columns)) / rows).fold(
        0, _JUDGED_SHARE
    )
    if rows < LEAST_ROWS or not (dataset.count(learned) and dataset.count(judged)):
        return Plan.of("model.crosses", [], "too few rows to try them")
    few = dataset.sample(spec.rows, 2_000)
    if not dataset.on_rows(partial(_has_codes, spec), [few], spec.predictors.names):
        return Plan.of("model.crosses", [], "no column has values enough that repeat")
    search = partial(_search, spec, learned, judged, rows, dataset.threads_of_first)
    crosses, explained = dataset.on_rows(search, [learned, judged], spec.columns)
    reason = f"they explain {explained:.1%} of a quick model's squared error"
    return Plan.of("model.crosses", crosses, reason if crosses else "none explains a quick model's errors")


def _has_codes(spec: FitSpec, sample: Batch) -> bool:
    """A category, a time, or whole numbers that may be codes. Among many columns, small ones are counts."""
    kinds = spec.predictors.kinds
    for name, kind in kinds.items():
        values = sample[name] if kind == "text" else sample[name][np.isfinite(sample[name])]
        if kind != "number" or np.all(values.real == np.floor(values.real)):
            least = _LEAST_CODES_IF_WIDE if kind == "number" and len(kinds) > _WIDE else _LEAST_LEVELS
            if len(np.unique(values)) > least:
                return True
    return False


def _search(
    spec: FitSpec, learned: Selection, judged: Selection, all_rows: int, threads: int, batch: Batch
) -> tuple[list[dict[str, str]], float]:
    dataset, settings = LocalDataset(batch), spec.settings
    recipe, noise = learn_recipe(dataset, learned, spec.predictors, spec.target, settings, [], True)
    if not recipe.encoders:
        return [], 0
    encoder = Encoder(recipe, spec.target, noise)
    baseline = Baseline.of(encoder, Baseline.rows_for(encoder, learned, dataset), threads, batch)
    positions = [it.positions(batch.keys, batch.coordinates) for it in (learned, judged)]
    expected = np.hstack([baseline.expected(batch.take(it), it is positions[0]) for it in positions])
    kinds, gains = spec.predictors.kinds, baseline.gains
    names = sorted(gains, key=lambda it: (kinds[it] == "number", -float(f"{gains[it]:.5g}"), it))[
        :_MOST_COLUMNS
    ]
    ordered = batch.take(np.concatenate(positions), list(dict.fromkeys([*names, *spec.target.columns])))
    # Noise moves a training row out of its cell.
    factors = list(_factors(spec, [it for it in names if it not in noise.deviations], ordered))
    outcome, most = baseline.outcome, min(_MOST_CROSSES, _MOST_SIGNALS // len(expected))
    search = CrossSearch(
        outcome.signals(ordered), expected, outcome.weights(ordered), len(positions[0]), all_rows
    )
    # While a model still learns fast, more trees would mend much of its error. And each feature adds noise.
    progress = baseline.progress(batch.take(positions[1][:_ROWS_FOR_PROGRESS]))
    least = max(_LEAST_GAIN_WITH_TREND if settings.model.trend else _LEAST_GAIN, _OF_PROGRESS * progress)
    with ThreadPoolExecutor(threads) as pool:
        chosen = search.run(factors, most, least * len(expected), pool.map)
    return [{it.column: it.grain for it in cross} for cross in chosen], search.explained


def _factors(spec: FitSpec, names: list[str], batch: Batch) -> Iterable[CodedFactor]:
    """One for every grain that divides the rows in a way of its own."""
    import pandas as pd

    for name in names:
        kind, counts = spec.predictors.kinds[name], set[int]()
        # With a time split, a span is over by the time that the model is used.
        for grain in (it for it in GRAINS[kind] if not (spec.target.serial and it in SPANS)):
            factor = Factor.of(name, grain, batch[name][:20_000], spec.predictors.zones.get(name))
            codes, cells = pd.factorize(factor.codes(batch.columns))
            hardly_repeats = kind == "number" and len(cells) > len(batch) / 2
            adds_little = grain == "range" and min(counts) <= 2 * len(cells)
            if (
                len(cells) > 1
                and not (len(cells) in counts and grain in SPANS)
                and not hardly_repeats
                and not adds_little
            ):
                yield CodedFactor(name, grain, codes.astype(np.int32), len(cells))
            counts.add(len(cells))
