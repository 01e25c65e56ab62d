"""Numbers as features: ordered for trees, scaled for linear models."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from tallwide.data.batch import Columns
from tallwide.data.wide import less
from tallwide.preprocess.arrays import Array, Learned
from tallwide.preprocess.calendar import PARTS, part_name
from tallwide.summaries import Extent

# Trees see a null as a value beyond every real one. One true null would make XGBoost's whole matrix sparse.
BEYOND = 1e37
LARGEST = BEYOND / 4
MAX_CUTS = 250


class _Number(Learned):
    column: str
    part: str | None

    @property
    def label(self) -> str:
        return f"{self.column} ({self.part})" if self.part else self.column


class Ordered(_Number):
    """A column with nulls is given twice, nulls low and high, so that a split can send them either way."""

    step: Literal["ordered"] = "ordered"
    thresholds: Array
    ranked_from: float | None
    """Set if float32 would blur the values. The feature then counts thresholds below the value less this."""
    fill: float | None
    """What a null becomes, if training saw none."""

    @property
    def names(self) -> list[str]:
        return [self.label] if self.fill is not None else [self.label, f"{self.label} (nulls high)"]

    @property
    def cuts(self) -> list[np.ndarray]:
        real = self.thresholds if self.ranked_from is None else np.arange(len(self.thresholds)) + 0.5
        return [real] if self.fill is not None else [np.r_[-BEYOND / 2, real], np.r_[real, BEYOND / 2]]

    def values(self, columns: Columns, keys: np.ndarray | None) -> list[np.ndarray]:
        """The recipe then bounds the values and puts in the `fills`, for all columns at once."""
        values = columns[part_name(self.column, self.part)]
        if self.ranked_from is not None:
            shifted = less(values, self.ranked_from)
            values = np.where(np.isnan(values), np.nan, np.searchsorted(self.thresholds, shifted, "right"))
        return [values.real] * len(self.fills)

    @property
    def fills(self) -> list[float]:
        return [-BEYOND, BEYOND] if self.fill is None else [self.fill]

    def describe(self) -> str:
        nulls = "nulls go either way" if self.fill is None else "nulls become the median"
        return f"{len(self.thresholds) + 1} bins; {nulls}"


class Scaled(_Number):
    """Centred and scaled, with a flag for nulls. The parts of a date become a point on their cycle."""

    step: Literal["scaled"] = "scaled"
    centre: float
    scale: float
    low: float
    high: float
    flag_nulls: bool

    @property
    def names(self) -> list[str]:
        if self.part:
            return [f"{self.label} sine", f"{self.label} cosine"]
        return [self.label, f"{self.label} is null"] if self.flag_nulls else [self.label]

    def values(self, columns: Columns, keys: np.ndarray | None) -> list[np.ndarray]:
        """The recipe then makes nulls zero."""
        values = columns[part_name(self.column, self.part)]
        if self.part:
            angles = (values * (2 * np.pi / PARTS[self.part])).astype(np.float64)
            return [np.sin(angles), np.cos(angles)]
        scaled = less(values, self.centre) / self.scale
        scaled = np.where(np.isinf(scaled), scaled.clip(self.low, self.high), scaled).clip(-1e18, 1e18)
        return [scaled.astype(np.float32), *([np.isnan(values)] if self.flag_nulls else [])]

    def describe(self) -> str:
        return "sine and cosine" if self.part else f"centred on {self.centre:.4g}, scaled by {self.scale:.4g}"


@dataclass(frozen=True)
class NumberPlan:
    """What a sample says of a column, relative to `origin`, which is 0 unless float64 blurs the values."""

    column: str
    part: str | None
    origin: float
    thresholds: np.ndarray
    span: tuple[float, float] | None
    median: float
    mean: float
    deviation: float

    @classmethod
    def of(cls, column: str, part: str | None, values: np.ndarray, most_cuts: int | None) -> "NumberPlan":
        ordered = np.sort(values[np.isfinite(values)])
        if not len(ordered):
            return cls(column, part, 0.0, np.empty(0), None, 0.0, 0.0, 0.0)
        blurred = ordered.imag.any()
        origin = float(ordered[len(ordered) // 2].real) if blurred else 0.0
        ordered = less(ordered, origin)
        size = max(abs(ordered[0]), abs(ordered[-1]), 1e-300)
        mean, deviation = size * (ordered / size).mean(), size * (ordered / size).std()
        thresholds = find_thresholds(ordered, most_cuts)
        return cls(
            column,
            part,
            origin,
            thresholds,
            (ordered[0], ordered[-1]),
            ordered[len(ordered) // 2],
            mean,
            deviation,
        )

    def ordered(self, extent: Extent) -> Ordered:
        low, high = extent.less(self.origin)
        first, last = self.span or (low, low)
        # Values that the sample missed, such as a rare flag's, still get a bin.
        outer = [low / 2 + first / 2] * bool(low < first) + [last / 2 + high / 2] * bool(last < high)
        thresholds = np.unique(np.r_[self.thresholds, outer])
        edges = np.r_[min(low, first), thresholds, max(high, last)]
        exact = not self.origin and np.abs(edges).max() < LARGEST
        if exact and len(thresholds):
            exact = bool(np.all(np.diff(edges) > 4 * np.spacing(np.abs(edges[1:]).astype(np.float32))))
        median = self.median if exact else thresholds.searchsorted(self.median, side="right")
        return Ordered(
            column=self.column,
            part=self.part,
            thresholds=thresholds.astype(np.float32) if exact else thresholds,
            ranked_from=None if exact else self.origin,
            fill=None if extent.nulls else float(median),
        )

    def scaled(self, extent: Extent, keep_scale: bool) -> Scaled:
        centre = self.origin + self.mean
        low, high = extent.less(centre)
        scale = 1.0 if keep_scale else self.deviation or high - low or 1.0
        return Scaled(
            column=self.column,
            part=self.part,
            centre=centre,
            scale=scale,
            low=low / scale,
            high=high / scale,
            flag_nulls=extent.nulls > 0,
        )


def find_thresholds(ordered: np.ndarray, most: int | None = None) -> np.ndarray:
    """Split points midway between neighbouring values of a sorted sample."""
    starts = np.flatnonzero(np.r_[True, ordered[1:] != ordered[:-1]])
    distinct, counts = ordered[starts], np.diff(starts, append=len(ordered))
    # On few rows, fewer bins make a round twice as fast. Repeated values, such as days, are worth telling
    # apart.
    continuous = min(MAX_CUTS, max(48, round(math.sqrt(len(ordered)) / 2), len(ordered) // 300))
    most = most or (MAX_CUTS if len(distinct) < len(ordered) / 4 else continuous)
    gaps = np.arange(len(distinct) - 1)
    if len(gaps) > most:
        heavy = np.argsort(-counts, kind="stable")[: most // 8]
        heavy = heavy[counts[heavy] > len(ordered) / most]
        mass = np.cumsum(np.minimum(counts, len(ordered) / most))
        even = np.linspace(0, 1, most - 2 * len(heavy) + 2)[1:-1]
        # Narrower bins in the tails, where equal counts would span the widest range.
        shares = even + max(0.7 - most / 400, 0.1) * ((1 - np.cos(np.pi * even)) / 2 - even)
        gaps = np.unique(np.r_[mass.searchsorted(shares * mass[-1]), heavy, heavy - 1].clip(0, len(gaps) - 1))
    middles = distinct[gaps] / 2 + distinct[gaps + 1] / 2
    return np.where(middles > distinct[gaps], middles, distinct[gaps + 1])
