"""From a table's columns as they are stored to the columns that they stand for.

Text is read as numbers or times only if all of it can be, so the order of the rows has no say. The first
rows rule out most readings, and one pass over the other columns tries those that are left.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING

import pyarrow as pa

from tallwide.data.io.derived import Derived
from tallwide.data.io.evidence import FEW_VALUES, Evidence, Survey
from tallwide.data.io.filters import row_filters
from tallwide.data.io.source import Source
from tallwide.data.readings import EMPTY, LABEL, NUMBERS, POINT, TEXT, TIMES, is_string, type_of
from tallwide.data.roles import is_named_as_id
from tallwide.data.schema import KIND_NAMES, MAX_COLUMNS, Kind, kind_of
from tallwide.data.vectors import element_type, may_be_vectors
from tallwide.errors import InputError
from tallwide.settings.schema import Settings
from tallwide.summaries import merge_all

if TYPE_CHECKING:
    from tallwide.execution.workers import Workers

_HEAD_ROWS, _HEAD_SPANS = 1_000, 8
_OF_KIND: dict[str, Sequence[str]] = {"number": (*NUMBERS, "boolean"), "time": TIMES}
_UNAMBIGUOUS = ("integer", "number", "boolean", "date", "time", "time with zone")
_VECTOR = "vector of "
_SHOWN = 60


@dataclass(frozen=True)
class Wanted:
    """What a job and its model say of the columns."""

    settings: Settings
    expected: Mapping[str, Kind] = field(default_factory=dict)
    """What scoring cannot do without."""
    kinds: Mapping[str, Kind] = field(default_factory=dict)
    """What an earlier model found in its columns."""
    readings: Mapping[str, str] = field(default_factory=dict)
    """And how it read them."""
    columns: Sequence[str] | None = None
    """When scoring, all that is needed."""

    @cached_property
    def names(self) -> dict[str, None]:
        return dict.fromkeys([*self.expected, *self.settings.named_columns, *(self.columns or self.kinds)])

    @cached_property
    def _listed(self) -> set[str] | None:
        if self.columns is None and self.settings.data.columns is None:
            return None
        return {
            it.rsplit(".", depth)[0].casefold() for it in self.names for depth in range(it.count(".") + 1)
        }

    @cached_property
    def _dropped(self) -> set[str]:
        filtered = {it.column for it in self.settings.data.filter}
        return set() if self.columns else set(self.settings.unread) - filtered

    def is_read(self, name: str) -> bool:
        parents = {name.rsplit(".", depth)[0] for depth in range(name.count(".") + 1)}
        is_listed = self._listed is None or any(it.casefold() in self._listed for it in parents)
        return is_listed and self._dropped.isdisjoint(parents)


class ColumnReader:
    def __init__(self, stored: Source, wanted: Wanted) -> None:
        self._source, self._wanted, self._data = (
            _matched_by_case(stored, wanted),
            wanted,
            wanted.settings.data,
        )
        self._is_csv = stored.delimiter is not None
        for name in self._data.types if wanted.columns is None else []:
            self._source.schema.require(name, "data.types")
        keys = stored.spans[0].container.keys if stored.spans and not stored.snapshot else {}
        self._options = {
            name: options
            for name, it in self._source.schema.types.items()
            if (is_string(it) or may_be_vectors(it) or name in self._data.types)
            and (name not in keys or name in self._data.types)
            and wanted.is_read(name)
            and (options := self._options_of(name, it)) is not None
        }

    def read(self, workers: "Workers | None" = None, quickly: bool = False) -> Source:
        """`quickly` goes by the first rows alone, for checking a job before it starts."""
        source, nulls = self._source, tuple(self._data.nulls)
        found, options = dict.fromkeys(self._options, Evidence()), dict(self._options)
        if tried := {name: it for name, it in options.items() if it or self._is_csv or self._is_list(name)}:
            spans = [replace(it, stop=min(it.stop, _HEAD_ROWS)) for it in source.spans[:_HEAD_SPANS]]
            head = replace(source, spans=spans[:1] if spans and len(spans[0]) == _HEAD_ROWS else spans)
            found |= _surveyed(
                head, Survey(tried, nulls, frozenset(tried)), workers if head.on_workers else None
            )
            left = {name: self._left(name, found[name]) for name in tried}
            left = {
                name: it
                for name, it in left.items()
                if it
                or (self._is_list(name) and not found[name].values - {max(found[name].values, default=0)})
            }
            if left and head.rows < source.rows and not quickly:
                options |= left
                survey = Survey(left, nulls, frozenset([str(self._data.target)]), not self._is_csv)
                whole = _surveyed(source, survey, workers)
                found |= {
                    name: replace(it, values=it.values or found[name].values) for name, it in whole.items()
                }
        notes: list[str] = []
        chosen = {name: self._choose(name, options[name], found, notes, quickly) for name in options}
        source = self._with({name: it for name, it in chosen.items() if it}, nulls)
        return replace(source, filters=row_filters(self._data.filter, source.schema), notes=notes)

    def _is_list(self, name: str) -> bool:
        return may_be_vectors(self._source.schema.types[name])

    def _options_of(self, name: str, stored: pa.DataType) -> Sequence[str] | None:
        """The readings to try, or `None` to leave the column as it is."""
        wanted, settings = self._wanted, self._wanted.settings
        if may_be_vectors(stored):
            return () if wanted.columns is None or name in wanted.readings else None
        if said := self._data.types.get(name):
            options = () if said == TEXT else _OF_KIND.get(said, (said,))
            is_so = kind_of(stored) == kind_of(type_of(options[0] if options else TEXT, stored))
            return None if (is_so and options) or kind_of(stored) in ("empty", "nested") else options
        if (kind := wanted.expected.get(name) or wanted.kinds.get(name) or "") in _OF_KIND:
            before = wanted.readings.get(name, "")
            # The model's own way comes first, and settles what else would be in doubt.
            if before in _OF_KIND[kind] and before not in _UNAMBIGUOUS:
                return (before, *(it for it in _OF_KIND[kind] if it in _UNAMBIGUOUS))
            return (before,) if "%" in before else _OF_KIND[kind]
        if kind == "text" or name == settings.split.column:
            return ()
        if self._is_csv:
            return (*NUMBERS, "boolean", *TIMES)
        labels = {*self._data.categorical, settings.split.group, settings.uplift.treatment}
        is_only_kept = wanted.columns is not None and name not in settings.named_columns
        return () if name in labels or is_only_kept else (*NUMBERS, *TIMES)

    def _left(self, name: str, head: Evidence) -> list[str]:
        """What is worth trying on every row."""
        options = self._options[name]
        if head.has_codes and not self._is_stated(name):
            return []
        return head.fitting(options) or head.nearly_fitting(options)[:1]

    def _is_stated(self, name: str) -> bool:
        """Someone has said that it is no label."""
        return name in self._data.types or name in self._wanted.expected or name in self._wanted.kinds

    def _choose(
        self, name: str, options: Sequence[str], found: dict[str, Evidence], notes: list[str], quickly: bool
    ) -> str | None:
        evidence, wanted = found[name], self._wanted
        if self._is_list(name):
            return self._vector(name, evidence)
        is_needed = name in wanted.expected or name in self._data.types
        may_refuse = is_needed or wanted.columns is None or name in wanted.settings.named_columns
        if not options or (evidence.has_codes and not self._is_stated(name)):
            return self._as_text(name, evidence)
        if not evidence.present:
            is_empty = self._is_csv or self._is_stated(name)
            return options[0] if quickly or name in self._data.types else EMPTY if is_empty else None
        if not (fitting := evidence.fitting(options)):
            nearest = min(options, key=evidence.misses.__getitem__)
            example, is_near = evidence.examples[nearest][:_SHOWN], bool(evidence.nearly_fitting(options))
            kind = KIND_NAMES[kind_of(type_of(nearest, pa.string()))]
            cure = "If that means null, add it to data.nulls."
            if is_needed:
                why = "data.types says so" if name in self._data.types else "it did in training"
                raise InputError(f"Column {name!r} must hold {kind}, as {why}, but holds {example!r}. {cure}")
            if is_near and nearest == "integer":
                notes.append(
                    f"{name!r} is read as labels, since it holds {example!r} among its numbers. {cure}"
                )
            elif is_near and may_refuse and not quickly:
                raise InputError(
                    f"Column {name!r} holds {kind}, but also {example!r}. {cure} "
                    f"To read the column as labels, set {_setting(name, TEXT)}."
                )
            return nearest if is_near and quickly else self._as_text(name, evidence)
        if (
            name == self._data.target
            and not (self._is_csv or self._is_stated(name))
            and self._has_classes(fitting, evidence)
        ):
            return None
        if (
            fitting[0] == "integer"
            and evidence.whole
            and self._may_be_ids(name)
            and evidence.whole.are_ids(is_named_as_id(name))
        ):
            return None
        if len(ways := self._ways(name, fitting, found)) == 1 or quickly:
            return ways[0]
        if not may_refuse:
            return self._as_text(name, evidence)
        raise InputError(
            f"Column {name!r} holds {evidence.doubtful!r}, which can be read in two ways, and no row shows "
            f"which. Set {_setting(name, POINT if ways[0] == 'number' else ways[0])} "
            f"or {_setting(name, ways[-1])}."
        )

    def _may_be_ids(self, name: str) -> bool:
        settings, data = self._wanted.settings, self._data
        quantities = (data.target, data.weight, data.exposure, settings.split.time, settings.loss.value)
        return not (self._is_stated(name) or name in quantities)

    def _ways(self, name: str, fitting: list[str], found: dict[str, Evidence]) -> list[str]:
        """One, unless it is in doubt. The model or the other columns may settle that."""
        if not found[name].doubtful or fitting[0] == self._wanted.readings.get(name):
            return fitting[:1]
        ways = [it for it in fitting if it != POINT or "number" not in fitting]
        others = (
            it.fitting(self._options[other])[:1]
            for other, it in found.items()
            if it.present and not it.doubtful and other in self._options
        )
        sure = {it for each in others for it in each}
        sure |= {"number", POINT} if sure & {"number", POINT} else set()
        if len(agreed := [it for it in ways if it in sure]) == 1:
            return agreed
        # Only spreadsheets that write decimal commas put semicolons between fields.
        return ways[:1] if ways[0] == "number" and self._source.delimiter != ";" else ways

    def _has_classes(self, fitting: list[str], evidence: Evidence) -> bool:
        """A target's classes go back as they came."""
        few = fitting[0] == "integer" and len(evidence.values) <= FEW_VALUES
        return (
            fitting[0] in TIMES or {"regression": False, "classification": True, None: few}[self._data.task]
        )

    def _as_text(self, name: str, evidence: Evidence) -> str | None:
        if not is_string(self._source.schema.types[name]):
            return TEXT
        if (before := self._wanted.readings.get(name)) in (LABEL, TEXT):
            return before
        if not self._is_csv or name in self._data.types:
            return TEXT if name in self._data.types else None
        # Among codes such as EU and US, NA is one more.
        are_codes = all(re.fullmatch("[A-Z]{2,5}", it) for it in evidence.values) and 2 in map(
            len, evidence.values
        )
        return TEXT if are_codes and "nulls" not in self._data.model_fields_set else LABEL

    def _vector(self, name: str, evidence: Evidence) -> str | None:
        before, lengths = self._wanted.readings.get(name, ""), sorted(evidence.values)
        if before.startswith(_VECTOR) and self._wanted.expected:
            for length in (it for it in lengths if f"{_VECTOR}{it}" != before):
                raise InputError(
                    f"Column {name!r} held a {before} in training, and has one of {length} here."
                )
            return before
        return f"{_VECTOR}{lengths[0]}" if len(lengths) == 1 else None

    def _with(self, readings: dict[str, str], nulls: tuple[str, ...]) -> Source:
        source, schema = self._source, self._source.schema
        if not readings:
            return source
        types, derived, as_stored = {}, dict(source.derived), {}
        for name, stored in schema.types.items():
            if not (reading := readings.get(name)):
                types[name] = stored
                continue
            origin = derived.pop(name, Derived(name, stored))
            if not self._is_csv or reading == LABEL:
                as_stored[name], derived[f"\0{name}"] = f"\0{name}", origin
            if not reading.startswith(_VECTOR):
                types[name], derived[name] = (
                    type_of(reading, stored),
                    replace(origin, reading=reading, nulls=nulls),
                )
                continue
            if len(schema.types) + (length := int(reading.removeprefix(_VECTOR))) > MAX_COLUMNS:
                raise InputError(
                    f"Column {name!r} is a vector of {length:,}, and the limit is {MAX_COLUMNS:,} columns. "
                    "Leave it out with --drop."
                )
            for index in range(length):
                if (element := f"{name}.{index}") in schema.types:
                    raise InputError(f"Column {element!r} has the name of an element of {name!r}. Rename it.")
                types[element], derived[element] = (
                    element_type(stored),
                    replace(origin, element=(index, length)),
                )
        return replace(
            source,
            schema=replace(schema, types=types, readings=readings, as_stored=as_stored),
            derived=derived,
        )


def _surveyed(source: Source, survey: Survey, workers: "Workers | None") -> dict[str, Evidence]:
    partitions = source.partitions(list(survey.readings), workers.threads if workers else 1)
    if workers is None:
        return merge_all(survey(it, source.payloads_of(it)) for it in partitions)
    return merge_all(
        workers.gather([it for _, it in source.map(survey, partitions, workers, "Checking types")])
    )


def _matched_by_case(source: Source, wanted: Wanted) -> Source:
    """A name that the table lacks goes to the one column that differs from it only in case."""
    schema, known = source.schema, {*wanted.expected, *wanted.kinds}
    if not (missing := [it for it in (*wanted.names, *wanted.readings) if it not in schema.types]):
        return source
    alike: dict[str, list[str]] = {}
    for name in schema.types.keys() - known:
        alike.setdefault(name.casefold(), []).append(name)
    asked: dict[str, set[str]] = {}
    for name in missing:
        asked.setdefault(name.casefold(), set()).add(name)
    new = {alike[key][0]: min(it) for key, it in asked.items() if len(it) == len(alike.get(key, [])) == 1}
    if not new:
        return source
    # When scoring, a column may be kept under its own name too.
    stays = {it: schema.types[it] for it in new if it in wanted.names and wanted.columns is not None}
    renamed = replace(
        schema,
        types={new.get(name, name): it for name, it in schema.types.items()} | stays,
        missing_from={new.get(name, name): it for name, it in schema.missing_from.items()},
        categories=frozenset(new.get(it, it) for it in schema.categories),
        index_columns=frozenset(new.get(it, it) for it in schema.index_columns),
    )
    return replace(
        source, schema=renamed, derived={now: Derived(it, schema.types[it]) for it, now in new.items()}
    )


def _setting(name: str, reading: str) -> str:
    return f'data.types.{name} = "{reading}"'
