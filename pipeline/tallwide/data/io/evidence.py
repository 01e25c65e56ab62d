"""What a column's values show of how it can be read. Evidence from parts of a table merges exactly."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from tallwide.data.io.source import Partition
from tallwide.data.io.whole_numbers import WholeNumbers
from tallwide.data.readings import IMPLIED, NUMBERS, TIMES, has_codes, is_string, read_text, without_nulls
from tallwide.data.vectors import may_be_vectors, vector_lengths
from tallwide.summaries import merge

FEW_VALUES = 20
_MOST_MISSES = 0.1


@dataclass(frozen=True)
class Evidence:
    present: int = 0
    misses: dict[str, int] = field(default_factory=dict)
    """For each reading, the values that it cannot read."""
    examples: dict[str, str] = field(default_factory=dict)
    """The first of those."""
    doubtful: str | None = None
    """A value that two readings take in different ways."""
    has_codes: bool = False
    values: frozenset[Any] = frozenset()
    """The first few distinct texts, or the lengths of vectors."""
    whole: WholeNumbers | None = None

    def merged(self, other: "Evidence") -> "Evidence":
        return Evidence(
            self.present + other.present,
            merge(self.misses, other.misses),
            other.examples | self.examples,
            self.doubtful or other.doubtful,
            self.has_codes or other.has_codes,
            frozenset(sorted(self.values | other.values)[: FEW_VALUES + 1]),
            merge(self.whole, other.whole),
        )

    def fitting(self, readings: Sequence[str]) -> list[str]:
        return [it for it in readings if not self.misses.get(it)]

    def nearly_fitting(self, readings: Sequence[str]) -> list[str]:
        """The best first."""
        near = [it for it in readings if self.misses.get(it, 0) <= _MOST_MISSES * self.present]
        return sorted(near, key=lambda it: self.misses.get(it, 0))


@dataclass(frozen=True)
class Survey:
    """Tries these readings on each column. A column of lists has none."""

    readings: Mapping[str, Sequence[str]]
    nulls: Sequence[str]
    counted: frozenset[str]
    """Columns whose distinct values matter."""
    seeks_ids: bool = False

    def __call__(self, partition: Partition, payloads: Any) -> dict[str, Evidence]:
        found = dict.fromkeys(self.readings, Evidence())
        for table in partition.tables(payloads):
            found = merge(found, {name: self._of(name, table[name].combine_chunks()) for name in found})
        return found

    def _of(self, name: str, column: pa.Array) -> Evidence:
        if may_be_vectors(column.type):
            return Evidence(values=frozenset(vector_lengths(column)))
        text = column if is_string(column.type) else column.cast(pa.large_string())
        found = self._tried(text, self.readings[name])
        if name not in self.counted:
            return found
        return replace(
            found,
            values=frozenset(
                pc.unique(without_nulls(text, self.nulls)).drop_null()[: FEW_VALUES + 1].to_pylist()
            ),
        )

    def _tried(self, text: pa.Array, readings: Sequence[str]) -> Evidence:
        misses, examples, fitting, settled, present = dict[str, int](), dict[str, str](), [], set[str](), 0
        for reading in readings:
            if reading in settled:
                continue
            values, unread = read_text(text, reading, self.nulls)
            if not (present := len(values) - values.null_count + len(unread)):
                return Evidence()
            if len(unread):
                misses[reading], examples[reading] = len(unread), unread[0].as_py()
            else:
                fitting.append(values)
                settled.update(IMPLIED.get(reading, ()))
            # No text is a number and a time too, so one kind that fits rules out the others.
            if not len(unread) and (others := _other_kinds(reading, readings) - misses.keys()):
                misses |= dict.fromkeys(others, present)
                examples |= dict.fromkeys(others, text.filter(values.is_valid())[0].as_py())
                settled.update(others)
        differing = (
            text.filter(pc.not_equal(first.cast(second.type, safe=False), second))
            for first, second in pairwise(fitting)
        )
        doubtful = next((it[0].as_py() for it in differing if len(it)), None)
        may_be_numbers = any(misses.get(it, 0) < present for it in readings if it in NUMBERS)
        is_whole = self.seeks_ids and fitting and pa.types.is_integer(fitting[0].type)
        whole = WholeNumbers.of(fitting[0]) if is_whole else None
        return Evidence(present, misses, examples, doubtful, may_be_numbers and has_codes(text), whole=whole)


def _other_kinds(reading: str, readings: Sequence[str]) -> set[str]:
    return set(readings) - set(NUMBERS if reading in NUMBERS else TIMES if reading in TIMES else [reading])
