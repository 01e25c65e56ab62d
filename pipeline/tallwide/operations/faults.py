"""Telling broken rows from a real change.

A column that has moved is no fault in itself, since seasons and markets move columns too. It is a fault when
undoing the move makes the current model right again: then the world is as it was, and only the data differs.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np

from tallwide.data.batch import NOT_TEST, Batch, Columns
from tallwide.data.dataset import LocalDataset
from tallwide.data.row_filters import HasClass
from tallwide.data.values import is_null, value_hashes
from tallwide.learners.base import FitSpec
from tallwide.metrics.scores import row_losses
from tallwide.model.ensemble import Ensemble
from tallwide.operations.distributions import Distribution, Distributions, distributions
from tallwide.operations.profile import History, tracking
from tallwide.planning.pilots import fit_pilot, pilot_spec
from tallwide.preprocess.learn import Predictors
from tallwide.settings.schema import Settings

LEAST_ROWS = 30
_SURE = 3.0
"""Standard errors."""
_USED, _IMPORTANT = 0.001, 0.01
"""Of `History.reliance`."""
_JUMP = 0.25
"""In the share of rows that are null, or that hold one value."""
_MOVED, _CONVERTED, _GROSS = 1.2, 1.45, 5.0
"""Factors by which a column's values grow or shrink."""
_STEADY_BELOW = 0.15
"""The distance between a column's periods, beyond which it has seasons."""
_SOME_GAIN, _CLEAR_GAIN, _GAIN_BEYOND_SEASONS = 0.03, 0.1, 0.4
"""What a repair takes off the loss, as a share of what the model usually explains, or of the loss if less."""
_LOOSE_BELOW = 0.7
_BRIEF_MICROSECONDS = 14 * 86_400e6
_MOST_REPAIRS, _LEAST_PERIODS, _LEAST_EVENTS = 8, 6, 20


@dataclass(frozen=True)
class Fault:
    check: str
    column: str
    text: str


class NewRows:
    """A sample of new rows that arrived together, and the checks on it."""

    def __init__(self, model: Ensemble, profile: History, batch: Batch, label: str) -> None:
        self._known = (
            HasClass(model.target).keeps(batch)
            if model.target.name in batch.columns
            else np.ones(len(batch), bool)
        )
        self.model, self.profile, self.batch, self.label = model, profile, batch.take(self._known), label
        self.now = distributions(batch.columns, list(profile.whole))
        self.target = model.target.name
        self.used = [it for it in self.now if profile.reliance.get(it, 0) > _USED]

    def faults(self, pooled: Distributions, weight: float) -> list[Fault]:
        """`pooled` describes all the new rows, of which these are the share `weight`."""
        if len(self.batch) < LEAST_ROWS:
            return list(self._unknown_classes())
        found, (swap, swapped) = list(self._blanks(pooled, weight)), self._swap()
        # Blank or swapped columns would explain a loose target, and with one no repair means anything.
        if not (found or swap) and (loose := self._loose_target()):
            return [*self._unknown_classes(), loose]
        named = {*swapped, *(it.column for it in found)}
        found += [it for it in (*self._recodings(weight), *self._units()) if it.column not in named]
        # A swap comes last, since a fault in a third column can make any change look like a repair.
        return [*self._unknown_classes(), *found, *filter(None, [swap])]

    @cached_property
    def before(self) -> Distributions:
        """The latest like rows: last night's or the last period's, unless these belong to earlier times."""
        profile = self.profile
        if profile.clock in self.batch.columns:
            later = self.batch[str(profile.clock)] > profile.learned_until
            if later.mean() <= 0.5:
                return profile.whole
        if profile.nights and profile.nights[-1].columns.keys() >= self.now.keys():
            return profile.nights[-1].columns
        return profile.periods[-1] if profile.periods else profile.whole

    @cached_property
    def is_brief(self) -> bool:
        """A few days share their weather and their holidays, and so may differ from any longer period."""
        clock = str(self.profile.clock)
        if clock not in self.batch.columns or self.model.provenance.kinds.get(clock) != "time":
            return False
        first, last = np.nanquantile(self.batch[clock].real.astype(np.float64), [0.01, 0.99])
        return bool(last - first < _BRIEF_MICROSECONDS)

    def _has_seasons(self, name: str) -> bool:
        whole, *parts = self._past(name)
        sizes = [it.size for it in parts if it.size] or [1]
        return max(sizes) > _CONVERTED * min(sizes) or any(it.distance(whole) > _STEADY_BELOW for it in parts)

    def _past(self, name: str) -> list[Distribution]:
        return [it[name] for it in self.profile.history if name in it]

    def _losses(self, changed: Columns) -> np.ndarray:
        columns = self.batch.columns | changed
        return row_losses(self.model.predict(columns, len(self.batch)), self.model.target.outcomes(columns))

    @cached_property
    def _as_it_is(self) -> np.ndarray:
        return self._losses({})

    def _gain(self, repair: Columns) -> float:
        """In the units of `_CLEAR_GAIN`, and 0 unless it is beyond chance."""
        repaired, outcomes = self._losses(repair), self.model.target.outcomes(self.batch.columns | repair)
        usual = self.model.target.exposed(
            np.tile(self.model.constant, (len(outcomes), 1)), self.batch.columns
        )
        constant = row_losses(usual, outcomes)
        # A few wild outcomes must not drown out the rest.
        cap = np.quantile(np.maximum(self._as_it_is, constant), 0.99)
        before, repaired, constant = (np.minimum(it, cap) for it in (self._as_it_is, repaired, constant))
        gains = before - repaired
        if abs(gains.mean()) <= _SURE * gains.std() / math.sqrt(len(gains)):
            return 0.0
        explained = max(self.profile.tracking**2, 0.01) * constant.mean()
        return float(gains.mean() / (min(explained, before.mean()) or 1))

    def _unknown_classes(self) -> Iterator[Fault]:
        """A few stray values are only skipped."""
        if (unknown := ~self._known).sum() >= 5 and unknown.mean() > 0.01:
            text = f"{self.target!r} is none of the model's classes in {unknown.mean():.0%} of the rows of"
            yield Fault("classes", self.target, f"{text} {self.label} (list a new class in data.classes)")

    def _blanks(self, pooled: Distributions, weight: float) -> Iterator[Fault]:
        for name in [it for it in self.used if self.profile.reliance[it] > _IMPORTANT]:
            now, before, past = self.now[name], self.before[name], self._past(name)
            # One past outage must not excuse the next.
            most, often = np.quantile([it.nulls for it in past], [1, 0.75])
            nulls = max(now.nulls - most, now.nulls - often - _JUMP)
            filled = now.commonest - max(it.commonest for it in past)
            # One region's file may always lack a column. Then the new rows as a whole are as they were.
            if nulls > _JUMP and pooled[name].nulls - before.nulls > nulls * weight / 2:
                value = "null" if is_null(self.batch[name]).mean() > now.nulls / 2 else "infinite"
                share, usual = now.nulls, before.nulls
            elif filled > 2 * _JUMP and len(now.quantiles) and _is_filler(now.levels[0], before):
                value, share, usual = f"{now.levels[0]:g}", now.commonest, before.shares_of(now.levels[:1])[0]
            else:
                continue
            text = f"{name!r} is {value} in {share:.0%} of the rows of {self.label}, up from {usual:.0%}"
            yield Fault("nulls", name, text)

    def _swap(self) -> tuple[Fault | None, tuple[str, ...]]:
        now, before, tried = self.now, self.before, []
        moved = {it: now[it].distance(before[it]) for it in now if it != self.target}
        for pair in combinations([it for it in moved if moved[it] > 0.1], 2):
            first, second = pair
            if len({self.batch[it].dtype == np.uint64 for it in pair}) == 1 and set(pair) & set(self.used):
                crossed = now[first].distance(before[second]) + now[second].distance(before[first])
                tried.append((crossed / (moved[first] + moved[second]), first, second))
        for ratio, first, second in sorted(it for it in tried if it[0] < 1)[:_MOST_REPAIRS]:
            novel = min(now[name].distance(it) for name in (first, second) for it in self._past(name))
            seasonal = self._has_seasons(first) and self._has_seasons(second)
            if ratio < novel / 2:
                least = 0.0
            elif seasonal and self.is_brief:
                continue
            elif self._order_reversed(first, second):
                least = _SOME_GAIN
            elif ratio < 0.6:
                least = _GAIN_BEYOND_SEASONS if seasonal else _SOME_GAIN
            else:
                continue
            if self._gain({first: self.batch[second], second: self.batch[first]}) >= least:
                text = f"{first!r} and {second!r} have changed places in {self.label}"
                if len(now[first].quantiles) and len(before[first].quantiles):
                    text += f": {_sizes(first, now[first], before[first])}"
                return Fault("swap", first, text), (first, second)
        return None, ()

    def _order_reversed(self, first: str, second: str) -> bool:
        """One was above the other in every season, and is now below it by as much."""
        gaps = [
            it[first].median - it[second].median
            for it in (self.now, *self.profile.history)
            if all(name in it and len(it[name].quantiles) for name in (first, second))
        ]
        ratios = -np.array(gaps[1:]) / (gaps[0] or np.inf) if gaps else np.empty(0)
        return len(ratios) > _LEAST_PERIODS and 0 < ratios.min() < 1.3 and ratios.max() > 0.7

    def _recodings(self, weight: float) -> Iterator[Fault]:
        unseen = self.model.unseen(self.batch.columns)
        for name in [it for it in self.now if it in self.model.predictors]:
            now, before, past, values = self.now[name], self.before[name], self._past(name), self.batch[name]
            # One region's file holds one level. And some levels, such as batch numbers, change every night.
            usual = max((it.level_distance(before) for it in past[1:]), default=0)
            if (len(now.levels) < 2 and weight < 1) or usual > 0.6:
                continue
            absent = ~np.isin(value_hashes(before.levels), value_hashes(values))
            gone = before.shares[absent & (before.shares * len(values) > 10)].sum()
            new = unseen[name].mean() if name in unseen else 0
            if min(gone, 2 * new) > max(0.1, usual / 2) and (name in self.used or new > 0.9):
                text = f"{name!r} has new levels in {new:.0%} of the rows of {self.label}, and has lost"
                yield Fault("levels", name, f"{text} those that {gone:.0%} of the rows had before")
                continue
            coded = before.shares.sum() > (0.8 if len(before.quantiles) else 0.4) and not _rescaled(
                now, before
            )
            moved = min(now.level_distance(it) for it in past)
            if coded and name in self.used and moved > max(0.25, 2 * usual):
                repair = {name: _by_frequency(values, now, before)}
                if self._gain(repair) > (_CLEAR_GAIN if len(before.quantiles) else _SOME_GAIN):
                    text = f"{name!r} has other values in {moved:.0%} of the rows of {self.label}"
                    yield Fault("levels", name, f"{text}, as if its codes had changed places")

    def _units(self) -> Iterator[Fault]:
        names = (
            [*self.used, self.target]
            if self.model.target.task == "regression" and self.target in self.now
            else self.used
        )
        numeric = [it for it in names if len(self.now[it].quantiles) and len(self.before[it].quantiles)]
        for name in filter(self._has_another_unit, numeric):
            text = f"{_sizes(name, self.now[name], self.before[name])} in {self.label}"
            yield Fault("unit", name, f"{text}, as after a change of unit")

    def _has_another_unit(self, name: str) -> bool:
        now, before, past = self.now[name], self.before[name], self._past(name)
        if _on_another_grid(now.step, [it.step for it in past if it.step]):
            return True
        if not (_rescaled(now, before) or now.distance(before) > 2 * _STEADY_BELOW):
            return False
        values, sizes = self.batch[name].real.astype(np.float64), [it.size for it in past if it.size]
        scaled = self._gain({name: values * before.size / now.size}) if _rescaled(now, before) else 0
        beyond = max(now.size / max(sizes), min(sizes) / now.size) if sizes and now.size else 1
        gross = beyond > _GROSS
        # A target that has merely grown is what a new model is for.
        if name == self.target:
            return gross and scaled > 0
        if not gross and self._has_seasons(name):
            return bool(before.quantiles[0] >= 0 and scaled > _GAIN_BEYOND_SEASONS and not self.is_brief)
        # Far enough out, only a repair that ruins the model shows that the world has really moved.
        if gross and self._gain({name: values * past[0].size / now.size}) >= (
            -1 if beyond > 1.6 * _GROSS else 0
        ):
            return True
        gain = max(scaled, self._gain({name: _by_quantiles(values, now, before)}))
        far = _rescaled(now, before, _CONVERTED) or now.distance(before) > 2 * _STEADY_BELOW
        return gain >= 0 if gross else gain > (_CLEAR_GAIN if far else _GAIN_BEYOND_SEASONS)

    def _loose_target(self) -> Fault | None:
        """The model no longer tracks the target, and a fresh model cannot track it either."""
        usual, now = self.profile.tracking, tracking(self.model, self.batch)
        # A rare class that happens to be absent tracks nothing either.
        others = len(self.batch) * (1 - self.before[self.target].commonest)
        if others < _LEAST_EVENTS or now + _SURE / math.sqrt(len(self.batch)) > _LOOSE_BELOW * usual:
            return None
        # Within a calm day the target hardly varies, and so hardly tracks anything.
        if (
            self.is_brief
            and self._as_it_is.mean() < self.profile.loss
            and self.now[self.target].commonest < 1
        ):
            return None
        fresh, judged = self._fresh_tracking()
        # A fresh model on few rows is not held to the standard of one that had many.
        if fresh >= max(_LOOSE_BELOW * usual * min(1, math.sqrt(judged / 1_000)), _SURE / math.sqrt(judged)):
            return None
        return Fault(
            "target",
            self.target,
            f"{self.target!r} has come loose from the predictors in {self.label}, as after a bad join: "
            f"its correlation with the predictions was {usual:.2f} and is {now:.2f}",
        )

    def _fresh_tracking(self) -> tuple[float, int]:
        model, batch = self.model, self.batch
        kinds = model.provenance.kinds | model.kinds
        names = [it for it in dict.fromkeys([*model.predictors, *self.now]) if it != self.target]
        spec = FitSpec(model.target, Predictors({it: kinds[it] for it in names}, model.zones), Settings())
        pilot = pilot_spec(spec, NOT_TEST)
        assert pilot.validation
        held_out = batch.take(pilot.validation.positions(batch.keys, batch.coordinates))
        if not 0 < len(held_out) < len(batch):
            return 0.0, 1
        return tracking(fit_pilot(pilot, len(batch), LocalDataset(batch))[0].model, held_out), len(held_out)


class UnlabelledRows(NewRows):
    """With no outcomes to show that a repair helps, only the faults that are plain by themselves remain."""

    def _gain(self, repair: Columns) -> float:
        return 0.0

    def _loose_target(self) -> None:
        return None


def _is_filler(value: float, before: Distribution) -> bool:
    """As 0 or -999 stands for a null, unlike the number of the one shop that a file is about."""
    return bool(before.shares.sum() < 0.5 or value <= 0 or value in (99, 999, 9999))


def _sizes(name: str, now: Distribution, before: Distribution) -> str:
    """The medians, unless values lie around zero or mostly on it."""
    if abs(before.median) > before.size / 4 or not (before.size and now.size):
        return f"{name!r} had a median of {before.median:.4g} and has {now.median:.4g}"
    return f"{name!r} had a typical size of {before.size:.4g} and has {now.size:.4g}"


def _on_another_grid(step: float, past: list[float]) -> bool:
    """Values that came in steps of 100 and now come in steps of 160.9 were converted, whatever the season."""
    factors = [max(step / it, it / step) for it in past if step]
    # A whole factor may be only another precision.
    return bool(factors) and all(it > _MOVED and abs(it - round(it)) > 0.02 for it in factors)


def _rescaled(now: Distribution, before: Distribution, by: float = _MOVED) -> bool:
    return bool(now.size and before.size and max(now.size / before.size, before.size / now.size) > by)


def _by_quantiles(values: np.ndarray, now: Distribution, before: Distribution) -> np.ndarray:
    """Each value moves to where its rank used to lie."""
    distinct, codes = np.unique(now.quantiles, return_inverse=True)
    return np.interp(values, distinct, np.bincount(codes, before.quantiles) / np.bincount(codes))


def _by_frequency(values: np.ndarray, now: Distribution, before: Distribution) -> np.ndarray:
    """The commonest value becomes the one that used to be commonest, and so on."""
    repaired = values.astype(before.levels.dtype)
    for new, old in zip(now.levels, before.levels, strict=False):
        repaired[(values == new) & ~is_null(values)] = old
    return repaired
