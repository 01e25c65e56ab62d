"""Finding rows that belong together, such as one customer's months or a file's two copies.

Split apart, such rows let a model recall an answer instead of predicting it. A set of columns is a key when
even rows with rare values in them have partners, the groups are small, and the rows of a group are more alike
in their target than the rows of neighbouring groups are.
"""

from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np
from pydantic import BaseModel

from tallwide.data.batch import Columns
from tallwide.data.identity import content_hashes
from tallwide.data.roles import is_named_as_id
from tallwide.data.values import ranks, value_hashes
from tallwide.hashing import salt

_LEAST_PAIRS, _LEAST_GROUPS = 30, 20
_COPIED, _REPEATED = 0.05, 0.4
"""The least share of rows with a partner, among copies and among entities."""
_LARGEST_GROUP, _MOST_IN_LARGE_GROUPS, _MOST_COPIES = 400, 0.3, 10
_BEYOND_CHANCE = 20
_ALIKE, _SAME = 0.8, 0.05
"""Differences in the target within groups, over those between neighbouring groups."""
_STEADY, _FIXED = 0.3, 0.99
"""Cohen's kappa for a column that probably, and surely, keeps its value within an entity."""
_MOST_COLUMNS, _SEED_COLUMNS, _MOST_STEPS, _PROBES, _COMPARED_PAIRS = 100, 5, 12, 24, 4_000
_JUDGED_ROWS, _LABEL_LEVELS = 10_000, 200
Key = tuple[int, ...]


class Grouping(BaseModel, frozen=True):
    """Rows that share these columns' values stay on one side of every split."""

    columns: list[str]
    common: list[int] = []
    """The hashes of values, such as defaults, that too many rows share to be one entity."""

    def hashes(self, columns: Columns) -> np.ndarray:
        """0 for a row that belongs to no group."""
        key = {name: columns[name] for name in self.columns}
        hashes = value_hashes(*key.values()) if len(key) == 1 else content_hashes(key, 0)
        return np.where(np.isin(hashes, np.array(self.common, np.uint64)), np.uint64(0), hashes)


def find_entities(
    sample: Columns, predictors: Sequence[str], target: str, calendar: set[str], rows: int
) -> Grouping | None:
    """`sample` holds up to 65,536 of a table's `rows`, in random order."""
    search = _Search(sample, predictors, target, calendar, rows)
    found = [
        next(key for key in chain if search.agreement(key, chain[-1]) > 0.8)
        for chain in map(search.refined, search.seeds())
        if chain and search.is_beyond_chance(chain[-1]) and search.leaks(chain[-1], _ALIKE)
    ]
    # A category that the user gave on purpose, such as a shop, is an entity only if it fixes the target.
    labels: list[Key] = [(index,) for index, name in enumerate(search.names) if is_named_as_id(name)]
    everything = tuple(range(len(search.names)))
    labels += [everything] if everything and search.are_copies(everything) else []
    found += [key for key in labels if search.leaks(key, _SAME)]
    if not found:
        return None
    # The coarsest of those that leave the fewest rows to be split one by one.
    key = min(
        found, key=lambda it: (search.in_large_groups(it).mean().round(2), -len(search.pairs(it)[0]), it)
    )
    return entities_by([search.names[index] for index in key], sample, rows)


def entities_by(columns: Sequence[str], sample: Columns, rows: int) -> Grouping:
    hashes = Grouping(columns=sorted(columns)).hashes(sample)
    values, counts = np.unique(hashes, return_counts=True)
    common = values[_is_large(counts - 1, rows / len(hashes))]
    return Grouping(columns=sorted(columns), common=common.tolist())


def _is_large(partners: np.ndarray, scale: float) -> np.ndarray:
    """`partners` are the other rows of a group, in a sample of one row in `scale`."""
    return partners >= max(10, _LARGEST_GROUP / scale)


class _Search:
    def __init__(
        self, sample: Columns, predictors: Sequence[str], target: str, calendar: set[str], rows: int
    ) -> None:
        import pandas as pd

        size = len(sample[target])
        coded = {name: pd.factorize(value_hashes(sample[name]))[0].astype(np.uint16) for name in predictors}
        levels = {name: int(codes.max()) + 1 for name, codes in coded.items()}
        repeating = (name for name in coded if 1 < levels[name] <= size - _LEAST_PAIRS)
        self.names = sorted(repeating, key=lambda name: (-levels[name], name))[:_MOST_COLUMNS]
        self.sample, self.target, self.calendar, self.scale = sample, sample[target], calendar, rows / size
        self.codes = np.array([coded[name] for name in self.names], np.uint16).reshape(-1, size)
        self.shares = np.array([np.bincount(it)[it] / size for it in self.codes], np.float32).reshape(
            -1, size
        )
        """For each column and row, the share of rows that have the same value."""
        self.chance = self.shares.mean(axis=1, dtype=np.float64)
        self.attributes = [
            index
            for index, name in enumerate(self.names)
            if not (
                is_named_as_id(name) or (sample[name].dtype == np.uint64 and levels[name] > _LABEL_LEVELS)
            )
        ]
        """The columns that are not names of things."""
        self._groups: dict[Key, np.ndarray] = {}

    def groups(self, key: Key) -> np.ndarray:
        import pandas as pd

        if key not in self._groups:
            # From the largest known part of it, since keys grow a column at a time.
            part = max((it for it in self._groups if set(it) < set(key)), key=len, default=())
            hashes = self._groups[part].astype(np.uint64) if part else np.uint64(0)
            for index in set(key) - set(part):
                hashes = hashes + self.codes[index] * (salt("column", index) | np.uint64(1))
            self._groups[key] = pd.factorize(hashes)[0].astype(np.uint16)
        return self._groups[key]

    def partners(self, key: Key) -> np.ndarray:
        groups = self.groups(key).astype(np.intp)
        return np.bincount(groups)[groups] - 1

    def in_large_groups(self, key: Key) -> np.ndarray:
        return _is_large(self.partners(key), self.scale)

    def pairs(self, key: Key, small: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """Each row with the next of its group, so that a large group counts for no more than its rows."""
        groups = self.groups(key)
        rows = np.flatnonzero(self.partners(key))
        rows = rows[np.argsort(groups[rows], kind="stable")]
        rows = rows[~self.in_large_groups(key)[rows]] if small else rows
        same = groups[rows[1:]] == groups[rows[:-1]]
        return rows[:-1][same], rows[1:][same]

    def agreement(self, key: Key, finer: Key) -> float:
        first, second = self.pairs(key)
        return float(np.mean(self.groups(finer)[first] == self.groups(finer)[second]))

    def seeds(self) -> Iterator[Key]:
        finest = self.attributes[:_SEED_COLUMNS]
        yield from combinations(finest, 1)
        # In a sample of a large table, one column's matches are nearly all by chance.
        yield from combinations(finest, 2) if self.scale > 10 else ()
        yield tuple(self.attributes)
        # Many coarse columns can identify together: see in which ones rows agree with their likest.
        coarse = [index for index in self.attributes if self.chance[index] > 1 / 2_000]
        if len(coarse) > 3 and self.scale <= 10:
            codes, agreed = self.codes[coarse], []
            for row in range(_PROBES):
                same = codes == codes[:, row, None]
                surprise = -np.log(self.shares[coarse, row]) @ same.astype(np.float32)
                surprise[row] = 0
                agreed.append(same[:, surprise.round(3).argmax()])
            yield tuple(np.array(coarse)[np.mean(agreed, axis=0) > 0.85].tolist())

    def refined(self, key: Key) -> list[Key]:
        """Ever finer keys, from adding the column in which the rows of a group agree most."""
        chain: list[Key] = []
        on_trial = False
        while key and len(chain) < _MOST_STEPS:
            if (found := self._kappas(key)) is None:
                break
            kappa, least = found
            others = [it for it in self.attributes if it not in key]
            # A column that parts merged entities makes others agree too. One that merely drifts does not.
            if on_trial and least[others].max(initial=0) < _STEADY:
                break
            chain.append(key := tuple(sorted({*key, *(it for it in others if kappa[it] > _FIXED)})))
            best = max((it for it in others if it not in key), key=lambda it: least[it], default=None)
            if best is None or least[best] < 0.01:
                return chain
            on_trial = least[best] < _STEADY and self.is_beyond_chance(key)
            key = tuple(sorted((*key, best)))
        return chain if len(chain) == _MOST_STEPS or on_trial else []

    def _kappas(self, key: Key) -> tuple[np.ndarray, np.ndarray] | None:
        """How far beyond chance the rows of a group agree in each column, and the least it could be."""
        first, second = self.pairs(key)
        if len(first) < _LEAST_PAIRS:
            return None
        step = -(-len(first) // _COMPARED_PAIRS)
        same = self.codes.take(first[::step], axis=1) == self.codes.take(second[::step], axis=1)
        kappa = (same.mean(axis=1) - self.chance) / (1 - self.chance)
        return kappa, kappa - 4 * np.sqrt(self.chance / (1 - self.chance) / same.shape[1])

    def are_copies(self, key: Key) -> bool:
        partners = self.partners(key)
        met = np.count_nonzero(partners)
        return bool(partners.sum() <= _MOST_COPIES * met and met * self.scale >= _COPIED * len(partners))

    def is_beyond_chance(self, key: Key) -> bool:
        """By chance only common values meet again. An entity's rows meet however rare their values are."""
        partners = self.partners(key)[:_JUDGED_ROWS]
        expected = len(self.target) * self.shares[list(key), :_JUDGED_ROWS].prod(axis=0, dtype=np.float64)
        rare, met = expected <= np.quantile(expected, 0.3), partners > 0
        share = met[rare].mean()
        return bool(
            share * self.scale >= _REPEATED
            and share >= met.mean() / 2
            and partners[rare].mean() > _BEYOND_CHANCE * np.median(expected[rare])
        )

    def leaks(self, key: Key, most: float) -> bool:
        groups, (first, second) = self.groups(key), self.pairs(key, small=True)
        if (
            self.in_large_groups(key).mean() > _MOST_IN_LARGE_GROUPS
            or len(first) < _LEAST_PAIRS
            or len(np.unique(groups[first])) < _LEAST_GROUPS
            or np.median(self.partners(key)) * self.scale > _LARGEST_GROUP
        ):
            return False
        times = self.codes[[index for index, name in enumerate(self.names) if name in self.calendar]]
        if len(times) and (times[:, first] == times[:, second]).mean(axis=1).min() > 0.8:
            # Readings of one moment repeat by nature.
            most = _SAME
        values = self.target if self.target.dtype == np.uint64 else ranks(self.target)
        within, between = (
            1.0 * (values[first] != values[it])
            if values.dtype == np.uint64
            else (values[first] - values[it]) ** 2
            for it in (second, self._neighbours(key)[first])
        )
        # Summed by group, since its pairs are not independent.
        gains = np.bincount(groups[first], between - within)
        return bool(within.mean() < most * between.mean() and gains.sum() > 2.5 * np.sqrt(gains @ gains))

    def _neighbours(self, key: Key) -> np.ndarray:
        """For each row, one of the next group, which if it can differs only a little in the finest column."""
        rows = np.lexsort([self.sample[self.names[index]] for index in key])
        groups = self.groups(key)[rows]
        starts = np.flatnonzero(np.r_[True, groups[1:] != groups[:-1]])
        sizes = np.diff(starts, append=len(rows))
        following = np.repeat(np.roll(np.arange(len(starts)), -1), sizes)
        neighbours = np.empty_like(rows)
        neighbours[rows] = rows[starts[following] + np.arange(len(rows)) % sizes[following]]
        return neighbours
