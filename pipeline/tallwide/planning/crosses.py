"""`model.crosses`: which groups of rows share an error that a quick model leaves?

Each candidate's cells learn the mean error of some rows, and are judged by how much they explain on others.
Those are later rows or other groups if the split says so. The best is taken out of the errors, and so on.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from itertools import combinations

import numpy as np

from tallwide.data.batch import Batch, Selection
from tallwide.data.dataset import Dataset, LocalDataset
from tallwide.learners.base import Encoder, FitSpec
from tallwide.learners.trees.baseline import Baseline
from tallwide.learners.trees.parameters import has_constraints
from tallwide.planning.plan import Plan
from tallwide.preprocess.crosses import GRAINS, SPANS, Factor
from tallwide.preprocess.learn import learn_recipe

LEAST_ROWS = 5_000
_MOST_ROWS, _MOST_CELLS, _JUDGED_SHARE = 300_000, 10_000_000, 0.2
_MOST_CROSSES, _MOST_SIGNALS = 8, 18
_MOST_FACTORS, _MOST_COLUMNS, _PAIRED = 3, 30, 16
_FEW_CELLS = 40
"""Trees learn so few by themselves."""
_LEAST_LEVELS, _LEAST_CODES_IF_WIDE, _WIDE = 8, 256, 100
_LEAST_GAIN, _LEAST_Z = 0.001, 4
_PRIOR_ROWS = (4, 40)
Candidate = tuple[int, ...]
"""Positions among the factors."""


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
        if kind != "number" or np.all(values == np.floor(values)):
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
    errors = [baseline.signals(batch.take(it), it is positions[0])[1] for it in positions]
    kinds, gains = spec.predictors.kinds, baseline.gains
    names = sorted(gains, key=lambda it: (kinds[it] == "number", -float(f"{gains[it]:.5g}"), it))[
        :_MOST_COLUMNS
    ]
    ordered = batch.take(np.concatenate(positions), list(dict.fromkeys([*names, *spec.target.columns])))
    # Noise moves a training row out of its cell.
    factors = dict(_factors(spec, [it for it in names if it not in noise.deviations], ordered))
    weights = baseline.outcome.weights(ordered)
    search = _Search(list(factors.values()), np.hstack(errors), weights, len(positions[0]), all_rows)
    names, grains = zip(*factors, strict=True) if factors else ([], [])
    chosen = search.run(list(names), list(grains), min(_MOST_CROSSES, _MOST_SIGNALS // len(errors[0])))
    return [
        {names[at]: grains[at] for at in sorted(it, key=names.__getitem__)} for it in chosen
    ], search.explained


def _factors(spec: FitSpec, names: list[str], batch: Batch) -> Iterable[tuple[tuple[str, str], np.ndarray]]:
    """Each row's cell, numbered from 0, for every grain that divides the rows in a way of its own."""
    import pandas as pd

    for name in names:
        kind, counts = spec.predictors.kinds[name], set[int]()
        for grain in GRAINS[kind]:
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
                yield (name, grain), codes.astype(np.int32)
            counts.add(len(cells))


@dataclass(frozen=True)
class _Fit:
    gain: float
    """The share of the judged rows' squared error that it would explain, had it all the training rows."""
    prior_rows: int = 0
    slope: float = 0.0


class _Search:
    def __init__(
        self, codes: list[np.ndarray], errors: np.ndarray, weights: np.ndarray, learned: int, rows: int
    ) -> None:
        self._codes, self._learned, self._more = codes, learned, rows / learned
        self._sizes, self._weights = [int(it.max()) + 1 for it in codes], weights
        self._errors = errors - np.average(errors[:, :learned], 1, weights[:learned], keepdims=True)
        self._total = self._squares() or 1.0

    @property
    def explained(self) -> float:
        return 1 - self._squares() / self._total

    def run(self, columns: list[str], grains: list[str], most: int) -> list[Candidate]:
        everyone = range(len(self._codes))
        for it in everyone:
            if self._sizes[it] <= _FEW_CELLS:
                self._take_out((it,), _Fit(0, _PRIOR_ROWS[0], 1))
        self._total = self._squares() or 1.0
        gains: dict[Candidate, float] = {}

        def consider(candidates: Iterable[Candidate]) -> None:
            for it in (tuple(sorted(each)) for each in candidates):
                is_fine = np.prod([self._sizes[at] for at in it], dtype=float) > _FEW_CELLS
                # Trees cross ranges well enough.
                if it not in gains and is_fine and len({columns[at] for at in it}) == len(it):
                    if any(grains[at] != "range" for at in it):
                        gains[it] = self._fit(it).gain

        consider((it,) for it in everyone)
        # The factors come in the order of their promise, which those that already explain something go before.
        paired = sorted(everyone, key=lambda it: -gains.get((it,), 0))[:_PAIRED]
        consider(combinations(paired, 2))
        chosen: list[Candidate] = []
        while len(chosen) < most and gains:
            # Gains only fall as errors are taken out, so only the leader needs fitting again.
            fits: dict[Candidate, _Fit] = {}
            while (best := max(gains, key=gains.__getitem__)) not in fits:
                fits[best] = self._fit(best)
                gains[best] = fits[best].gain
            if gains[best] < _LEAST_GAIN:
                break
            self._take_out(best, fits[best])
            chosen.append(best)
            gains[best] = 0
            if len(best) < _MOST_FACTORS and len(chosen) < most:
                consider((*best, it) for it in (everyone if len(best) == 1 else paired))
        return chosen

    def _squares(self) -> float:
        return float((self._errors[:, self._learned :] ** 2 * self._weights[self._learned :]).sum())

    def _sums(self, candidate: Candidate) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each row's cell, and the weight and weighted errors of the learned rows in each cell."""
        import pandas as pd

        cells, size = self._codes[candidate[0]].astype(np.intp), self._sizes[candidate[0]]
        for it in candidate[1:]:
            cells, size = cells * self._sizes[it] + self._codes[it], size * self._sizes[it]
        if size > 4 * len(cells):
            cells, distinct = pd.factorize(cells)
            size = len(distinct)
        own, weights = cells[: self._learned], self._weights[: self._learned]
        totals = [np.bincount(own, it[: self._learned] * weights, size) for it in self._errors]
        return cells, np.bincount(own, weights, size), np.array(totals)

    def _fit(self, candidate: Candidate) -> _Fit:
        cells, rows, totals = self._sums(candidate)
        judged, weights, best = cells[self._learned :], self._weights[self._learned :], _Fit(0)
        rows, totals = rows[judged], totals.take(judged, axis=1)
        products = (totals * self._errors[:, self._learned :]).sum(axis=0) * weights
        squares = (totals**2).sum(axis=0) * weights
        for prior in _PRIOR_ROWS:
            terms, spread = products / (rows + prior), (squares / (rows + prior) ** 2).sum()
            if (shared := terms.sum()) > _LEAST_Z * np.sqrt((terms**2).sum()):
                # More rows would fill the cells, and their means would be shrunk less.
                fuller = (rows / (rows + prior / self._more)).sum() / (rows / (rows + prior)).sum()
                gain = float(f"{shared**2 / spread / self._total * fuller:.6g}")
                best = _Fit(gain, prior, shared / spread) if gain > best.gain else best
        return best

    def _take_out(self, candidate: Candidate, fit: _Fit) -> None:
        """A learned row loses the mean of the others in its cell."""
        cells, rows, totals = self._sums(candidate)
        own = self._weights * (np.arange(len(cells)) < self._learned)
        others = totals.take(cells, axis=1) - self._errors * own
        self._errors = self._errors - fit.slope * others / (rows[cells] - own + fit.prior_rows)
