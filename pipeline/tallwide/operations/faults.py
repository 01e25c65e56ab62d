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
from tallwide.data.pool import LocalPool
from tallwide.data.values import is_null, value_hashes
from tallwide.metrics.scores import row_losses
from tallwide.model.ensemble import Ensemble
from tallwide.operations.distributions import Distribution, Distributions, distributions
from tallwide.operations.profile import Profile, tracking
from tallwide.preprocess.learn import Predictors
from tallwide.training.fitting import Order, fit
from tallwide.training.pilot import pilot_order

LEAST_ROWS = 30
_SURE = 3.0
"""Standard errors."""
_USED, _IMPORTANT = 0.001, 0.01
"""Of `Profile.reliance`."""
_JUMP = 0.25
"""In the share of rows that are null, or that hold one value."""
_MOVED, _GROSS = 1.2, 4.0
"""Factors by which a column's values grow or shrink."""
_CLEAR_GAIN, _SOME_GAIN = 0.15, 0.03
"""What a repair takes off the loss, as a share of what the repaired model explains, or of its loss if less."""
_LOOSE_BELOW = 0.7
_MOST_REPAIRS = 8


@dataclass(frozen=True)
class Fault:
    check: str
    column: str
    text: str


class Lot:
    """A sample of new rows that arrived together, and the checks on it."""

    def __init__(self, model: Ensemble, profile: Profile, batch: Batch, label: str) -> None:
        self.model, self.profile, self.batch, self.label = model, profile, batch, label
        self.now = distributions(batch.columns, list(profile.whole))
        self.target = model.target.name
        self.used = [it for it in self.now if profile.reliance.get(it, 0) > _USED]

    def faults(self, pooled: Distributions, weight: float) -> list[Fault]:
        """`pooled` describes all the new rows, of which these are the share `weight`."""
        found = [*self._unknown_classes(), *self._swaps()]
        found = found or [*self._blanks(pooled, weight), *self._recodings(weight), *self._units()]
        return found or list(self._loose_target())

    @cached_property
    def before(self) -> Distributions:
        """The latest like rows: last night's, or the last period's if these come after it."""
        profile = self.profile
        if profile.nights and profile.nights[-1].columns.keys() >= self.now.keys():
            return profile.nights[-1].columns
        later = profile.periods and profile.clock in self.batch.columns
        later = later and np.mean(self.batch[str(profile.clock)] > profile.learned_until) > 0.5
        return profile.periods[-1] if later else profile.whole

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
        constant = row_losses(
            np.broadcast_to(self.model.constant, (len(outcomes), len(self.model.constant))), outcomes
        )
        # A few wild outcomes must not drown out the rest.
        cap = np.quantile(np.maximum(self._as_it_is, constant), 0.99)
        before, repaired, constant = (np.minimum(it, cap) for it in (self._as_it_is, repaired, constant))
        gains = before - repaired
        if abs(gains.mean()) <= _SURE * gains.std() / math.sqrt(len(gains)):
            return 0.0
        explained = max(constant.mean() - repaired.mean(), 0.05 * repaired.mean())
        return float(gains.mean() / (min(explained, before.mean()) or 1))

    def _unknown_classes(self) -> Iterator[Fault]:
        if self.model.target.task == "classification":
            unknown = self.model.target.outcomes(self.batch.columns) < 0
            if unknown.sum() >= 5 and unknown.mean() > 0.01:
                yield Fault(
                    "classes",
                    self.target,
                    f"{self.target!r} is none of the model's classes in {unknown.mean():.0%} of the rows of "
                    f"{self.label} (a new class must be listed in data.classes)",
                )

    def _blanks(self, pooled: Distributions, weight: float) -> Iterator[Fault]:
        for name in [it for it in self.used if self.profile.reliance[it] > _IMPORTANT]:
            now, past = self.now[name], self._past(name)
            jump = now.nulls - max(it.nulls for it in past)
            # One region's file may always lack a column. Then the new rows as a whole are as they were.
            if jump > _JUMP and pooled[name].nulls - self.before[name].nulls > jump * weight / 2:
                text = f"{name!r} is null in {now.nulls:.0%} of the rows of {self.label}"
                yield Fault("nulls", name, f"{text}, up from {self.before[name].nulls:.0%}")
            elif (
                len(now.quantiles) and (jump := now.commonest - max(it.commonest for it in past)) > 2 * _JUMP
            ):
                if pooled[name].commonest > jump * weight / 2 and self.before[name].shares.sum() < 0.5:
                    text = f"{name!r} is {now.levels[0]:g} in {now.commonest:.0%} of the rows of {self.label}"
                    yield Fault(
                        "nulls", name, f"{text}, up from {self.before[name].shares_of(now.levels[:1])[0]:.0%}"
                    )

    def _swaps(self) -> Iterator[Fault]:
        now, before = self.now, self.before
        moved = {it: gap for it in now if it != self.target and (gap := now[it].distance(before[it])) > 0.15}
        tried = []
        for first, second in combinations(moved, 2):
            if (self.batch[first].dtype == np.uint64) == (self.batch[second].dtype == np.uint64):
                crossed = now[first].distance(before[second]) + now[second].distance(before[first])
                if {first, second} & set(self.used) and crossed < 0.6 * (moved[first] + moved[second]):
                    tried.append((crossed / (moved[first] + moved[second]), first, second))
        for ratio, first, second in sorted(tried)[:_MOST_REPAIRS]:
            gain = self._gain({first: self.batch[second], second: self.batch[first]})
            if gain > _SOME_GAIN or (gain >= 0 and ratio < 0.3):
                medians = ""
                if len(now[first].quantiles) and len(before[first].quantiles):
                    medians = f": the median of {first!r} was {before[first].median:.4g} and is {now[first].median:.4g}"
                yield Fault(
                    "swap", first, f"{first!r} and {second!r} have changed places in {self.label}{medians}"
                )
                return

    def _recodings(self, weight: float) -> Iterator[Fault]:
        unseen, repairs = self.model.unseen(self.batch.columns), 0
        for name in self.now.keys() & set(self.model.predictors):
            now, before, past = self.now[name], self.before[name], self._past(name)
            # One region's file holds one level, and may be a new region's.
            if len(now.levels) < 2 and weight < 1:
                continue
            values = self.batch[name]
            gone = before.shares[
                ~np.isin(value_hashes(before.levels), value_hashes(values))
                & (before.shares * len(values) > 10)
            ].sum()
            # Levels that come and go in every period, such as batch numbers, are not recoded.
            usual = max((it.level_distance(before) for it in past[1:]), default=0)
            new = unseen[name].mean() if name in unseen else 0
            if min(gone, 2 * new) > max(0.1, usual / 2) and usual < 0.6 and (name in self.used or new > 0.9):
                yield Fault(
                    "levels",
                    name,
                    f"{name!r} has new levels in {new:.0%} of the rows of {self.label}, and has lost those "
                    f"that {gone:.0%} of the rows had before",
                )
            elif name in self.used and (moved := min(now.level_distance(it) for it in past)) > 0.25:
                if (
                    min(now.shares.sum(), before.shares.sum()) > 0.4
                    and (repairs := repairs + 1) <= _MOST_REPAIRS
                ):
                    gain = self._gain({name: _by_frequency(values, now, before)})
                    if gain > (_SOME_GAIN if values.dtype == np.uint64 else _CLEAR_GAIN) and not _rescaled(
                        now, before
                    ):
                        text = f"{name!r} has its values in other shares in {self.label}, as if {moved:.0%} of the rows"
                        yield Fault(
                            "levels", name, f"{text} were recoded; the model does better with that undone"
                        )

    def _units(self) -> Iterator[Fault]:
        found, repairs = [], 0
        for name in [*self.used, *[self.target] * (self.model.target.task == "regression")]:
            now, before, past = self.now[name], self.before[name], self._past(name)
            if not (len(now.quantiles) and len(before.quantiles)):
                continue
            sizes = [it.size for it in past if it.size]
            beyond = max(now.size / max(sizes), min(sizes) / now.size) if sizes and now.size else 1
            apart = min(now.distance(it) for it in past if len(it.quantiles))
            if (
                not (_rescaled(now, before) or now.distance(before) > 0.3)
                or (repairs := repairs + 1) > _MOST_REPAIRS
            ):
                continue
            values = self.batch[name].astype(np.float64)
            undone = [_by_quantiles(values, now, before)] if name != self.target else []
            undone += [values * before.size / now.size] if before.size and now.size else []
            gain = max((self._gain({name: it}) for it in undone), default=0)
            if DEBUG is not None:
                DEBUG.append(
                    (
                        name,
                        round(beyond, 2),
                        round(apart, 2),
                        round(gain, 3),
                        round(now.size / (before.size or 1), 2),
                    )
                )
            gross = beyond > _GROSS and gain >= 0
            if gross or (
                name != self.target
                and gain > _CLEAR_GAIN
                and (beyond > 1.1 or apart > 0.1 or gain > 3 * _CLEAR_GAIN)
            ):
                found.append((gain, name, now, before))
        for _, name, now, before in sorted(found, key=lambda it: -it[0]):
            old, new = (before.median, now.median) if before.median != now.median else (before.size, now.size)
            what = "median" if before.median != now.median else "typical size"
            yield Fault(
                "unit",
                name,
                f"{name!r} had a {what} of {old:.4g} and has {new:.4g} in {self.label}, as after a change of unit",
            )

    def _loose_target(self) -> Iterator[Fault]:
        """The model no longer tracks the target, and a fresh model cannot track it either."""
        usual, now = self.profile.tracking, tracking(self.model, self.batch)
        if now + _SURE / math.sqrt(len(self.batch)) > _LOOSE_BELOW * usual:
            return
        fresh, judged = self._fresh_tracking()
        # A fresh model on few rows is not held to the standard of one that had many.
        if fresh < max(_LOOSE_BELOW * usual * min(1, math.sqrt(judged / 1_000)), _SURE / math.sqrt(judged)):
            yield Fault(
                "target",
                self.target,
                f"{self.target!r} has come loose from the predictors in {self.label}, as after a bad join: "
                f"its correlation with the predictions was {usual:.2f} and is {now:.2f}",
            )

    def _fresh_tracking(self) -> tuple[float, int]:
        model, batch = self.model, self.batch
        if model.target.task == "classification":
            batch = batch.take(model.target.outcomes(batch.columns) >= 0)
        kinds = model.provenance.kinds | model.kinds
        names = [it for it in dict.fromkeys([*model.predictors, *self.now]) if it != self.target]
        order = pilot_order(
            Order(model.target, Predictors({it: kinds[it] for it in names}, model.zones), NOT_TEST)
        )
        assert order.validation
        held_out = batch.take(order.validation.positions(batch.keys, batch.places))
        if not 0 < len(held_out) < len(batch):
            return 0.0, 1
        return tracking(fit(order, LocalPool(batch)).model, held_out), len(held_out)


DEBUG: list | None = None


def _rescaled(now: Distribution, before: Distribution) -> bool:
    return bool(now.size and before.size and max(now.size / before.size, before.size / now.size) > _MOVED)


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
