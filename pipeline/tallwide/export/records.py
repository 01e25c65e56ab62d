"""One record at a time. NumPy's calls would be the whole cost, so the model's graph does the work.

Only plain values come this way. Anything else is left to `predict`, to read or to refuse.
"""

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import UTC, date, datetime
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from tallwide.data.values import EXACT_IN_FLOAT64
from tallwide.export.compiling import Compiled
from tallwide.export.inputs import UNSEEN, Input
from tallwide.export.primitives import ZONE_YEARS, as_output
from tallwide.model.ensemble import Ensemble

_FLOATS = {float, type(None), np.float64, np.float32, bool, np.bool_}
_WHOLE = {int, np.int64, np.int32, np.int16, np.int8}
_DIGITS = {
    "integer": re.compile("0|-?[1-9][0-9]{0,14}"),
    "number": re.compile(r"-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?"),
}
"""For a column of numbers that training read from text."""
_ISO_TIME = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d{1,6})?)?(Z|[-+]\d\d:\d\d)?)?")


class _NotPlain(Exception):
    pass


class RecordScorer:
    def __init__(self, model: Ensemble, graph: Compiled) -> None:
        self._run, self._outputs, target = graph.session.run, graph.outputs, model.target
        self._amounts = [it for it in (target.exposure, target.value) if it]
        self._vectors = model.provenance.readings
        self._classes = dict(zip(as_output(target.classes).tolist(), target.classes.to_pylist(), strict=True))
        self._doubles = [(it.name, it.column, _reader(model, it)) for it in graph.inputs if not it.is_string]
        self._strings = [(it.name, it.column, _reader(model, it)) for it in graph.inputs if it.is_string]

    def scored(self, record: Mapping[str, Any]) -> dict[str, Any] | None:
        try:
            try:
                fed = self._fed(record)
            except KeyError:
                fed = self._fed(dict(self._flat(record)))
        except (KeyError, _NotPlain):
            return None
        found = {
            name: it.item() for name, it in zip(self._outputs, self._run(self._outputs, fed), strict=True)
        }
        if self._classes:
            found["prediction"] = self._classes[found["prediction"]]
        return found

    def _fed(self, record: Mapping[str, Any]) -> dict[str, np.ndarray]:
        # A defaultdict must not make up a value.
        record, fed = record if type(record) is dict else dict(record), dict[str, np.ndarray]()
        for inputs, dtype in ((self._doubles, np.float64), (self._strings, object)):
            rows = np.array([read(record[column]) for _, column, read in inputs], dtype)[:, None]
            fed.update(zip([name for name, _, _ in inputs], rows, strict=True))
        if not all(0 <= _number(record[it]) < math.inf for it in self._amounts):
            raise _NotPlain
        return fed

    def _flat(self, record: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
        """Structs and vectors have a column for each part."""
        for name, value in record.items():
            path = f"{prefix}{name}"
            if isinstance(value, list | np.ndarray) and self._vectors.get(path) == f"vector of {len(value)}":
                value = dict(enumerate(value))
            yield from self._flat(value, f"{path}.") if isinstance(value, Mapping) else [(path, value)]


def _reader(model: Ensemble, it: Input) -> Callable[[Any], Any]:
    if it.is_string:
        words = {word: UNSEEN for word in it.nulls if word not in it.stated_nulls}
        return partial(_text, words, it.nulls[0]) if it.kind == "text" else _never
    if it.kind != "time":
        shape = None if it.levels else _DIGITS.get(model.provenance.readings.get(it.column, ""))
        return partial(_written_number, shape, it.stated_nulls) if shape else _number
    # A time that is used as a label has no zone on record.
    if it.column not in model.zones:
        return _never
    return partial(
        _seconds, bool(model.zones[it.column]), "%" not in model.provenance.readings.get(it.column, "")
    )


def _number(value: Any) -> float:
    if (kind := type(value)) in _FLOATS:
        return math.nan if value is None else value
    if kind in _WHOLE and abs(int(value)) <= EXACT_IN_FLOAT64:
        return value
    if value is pd.NA:
        return math.nan
    raise _NotPlain


def _written_number(shape: re.Pattern[str], nulls: Sequence[str], value: Any) -> float:
    is_plain = type(value) is str and shape.fullmatch(value) and value not in nulls
    return float(value) if is_plain else _number(value)


def _text(words: dict[str, str], null: str, value: Any) -> str:
    if type(value) is str and (value.isascii() or value.isprintable()):
        return words.get(value, value)
    if math.isnan(_number(value)):
        return null
    raise _NotPlain


def _seconds(zoned: bool, takes_text: bool, value: Any) -> float:
    if value is None or value is pd.NaT:
        return math.nan
    if takes_text and type(value) is str and _ISO_TIME.fullmatch(value):
        try:
            value = datetime.fromisoformat(value)
        except ValueError:
            raise _NotPlain from None
    if type(value) is date:
        value = datetime(value.year, value.month, value.day)
    if not isinstance(value, datetime) or bool(value.tzinfo) != zoned or getattr(value, "nanosecond", False):
        raise _NotPlain
    if not ZONE_YEARS[0] < value.year < ZONE_YEARS[1]:
        raise _NotPlain
    return (value if zoned else value.replace(tzinfo=UTC)).timestamp()


def _never(value: Any) -> Any:
    raise _NotPlain
