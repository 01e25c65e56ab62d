"""Readings: the ways in which a column of text can stand for numbers, times or booleans.

A reading is a short name, which a model saves and `data.types` may give.
"""

import re
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

POINT, COMMA = "1,234.5", "1.234,5"
NUMBERS = ("integer", "number", POINT, COMMA)
TIMES = (
    *("date", "time", "time with zone", "%Y/%m/%d"),
    *(
        mark.join([*order, year])
        for year in ("%Y", "%y")
        for mark in "/-."
        for order in (("%d", "%m"), ("%m", "%d"))
        if mark != "." or order[0] == "%d"
    ),
    *("%d-%b-%Y", "%d-%b-%y", "%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y"),
)
IMPLIED = {"integer": NUMBERS, "number": (POINT,), "date": ("time",)}
"""What one of these can read, the others read alike."""
LABEL, TEXT, EMPTY = "label", "text", "empty"
"""A label is text in which a word such as `NA` is a null."""

_BY_ARROW = {
    "integer": pa.int64(),
    "number": pa.float64(),
    "boolean": pa.bool_(),
    "date": pa.date32(),
    "time": pa.timestamp("us"),
    "time with zone": pa.timestamp("us", "UTC"),
}
_DAY, _CLOCK = r"\d{4}-\d\d-\d\d", r"[T ]\d\d?:\d\d(:\d\d(\.\d+)?)?"
_SHAPES = {
    "integer": r"-?\d{1,18}",
    "number": r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity)",
    "boolean": "true|false",
    "date": _DAY,
    "time": f"{_DAY}({_CLOCK})?",
    "time with zone": rf"{_DAY}{_CLOCK} ?(Z|UTC|[-+]\d\d(:?\d\d)?)",
}
_FIELDS = {"%Y": r"\d{4}", "%y": r"\d\d", "%d": r"\d\d?", "%m": r"\d\d?", "%b": "[a-z]{3}", "%B": "[a-z]+"}
_CLOCKS = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p")
_SPACES = " \u00a0\u202f"
_CURRENCY = f"[$€£¥][{_SPACES}]?|[{_SPACES}]?[$€£¥%]$"
_LONGEST_NUMBER = 18
_AFTER_A_LEADING_ZERO = np.isin(range(256), list(b"0123456789xX"))
_PROBED = 32


def type_of(reading: str, stored: pa.DataType) -> pa.DataType:
    if reading in (LABEL, TEXT):
        return stored if is_string(stored) else pa.large_string()
    others = {POINT: pa.float64(), COMMA: pa.float64(), EMPTY: pa.null()}
    return (_BY_ARROW | others).get(reading, pa.timestamp("us", "UTC" if "%z" in reading else None))


def is_string(arrow_type: pa.DataType) -> bool:
    return pa.types.is_string(arrow_type) or pa.types.is_large_string(arrow_type)


def read_text(text: pa.Array, reading: str, nulls: Sequence[str]) -> tuple[pa.Array, pa.Array]:
    """The values, and the texts that could not be read and are null among them."""
    text = text if is_string(text.type) else text.cast(pa.large_string())
    if reading in (LABEL, TEXT):
        return without_nulls(text, nulls) if reading == LABEL else text, text[:0]
    if reading == EMPTY:
        return pa.nulls(len(text)), text[:0]
    # Arrow would read a null such as -999 as a number.
    values = None if any(map(str.isdigit, "".join(nulls))) else _by_arrow(text, reading)
    if values is None:
        text = without_nulls(pc.utf8_trim_whitespace(text), nulls)
        values = _by_arrow(text, reading)
    if values is None:
        values = _by_shape(text, reading)
    if values.null_count == text.null_count:
        return values, text[:0]
    return values, text.filter(pc.and_(values.is_null(), text.is_valid()))


def without_nulls(text: pa.Array, nulls: Sequence[str]) -> pa.Array:
    is_null = pc.is_in(text, pa.array(["", *nulls], text.type))
    return pc.if_else(is_null, pa.scalar(None, text.type), text) if is_null.true_count else text


def has_codes(text: pa.Array) -> bool:
    """Digits that would lose something as a number: leading zeros, or the end of a long id."""
    # On the bytes themselves, since Arrow's string kernels would take as long as parsing the numbers.
    text, width = text.drop_null(), np.int32 if pa.types.is_string(text.type) else np.int64
    if not len(text):
        return False
    _, offsets, content = text.buffers()
    edges: np.ndarray = np.frombuffer(offsets, width)[text.offset : text.offset + len(text) + 1]
    lengths, characters = np.diff(edges), np.frombuffer(content or b"", np.uint8)
    starts = edges[:-1][lengths > 1]
    if _AFTER_A_LEADING_ZERO[characters[starts[characters[starts] == ord("0")] + 1]].any():
        return True
    long = text.take(np.flatnonzero(lengths > _LONGEST_NUMBER))
    return _by_arrow(long.filter(pc.ascii_is_decimal(long)), "integer") is None


def _by_arrow(text: pa.Array, reading: str) -> pa.Array | None:
    """The quick way, if every value is plainly written."""
    # Arrow takes 0 and 1 for booleans too.
    if reading in _BY_ARROW and reading != "boolean":
        with suppress(pa.ArrowInvalid):
            # A cast is slow to fail, so a few values go first.
            text[:_PROBED].cast(_BY_ARROW[reading])
            return text.cast(_BY_ARROW[reading])
    return None


def _by_shape(text: pa.Array, reading: str) -> pa.Array:
    if reading in (POINT, COMMA):
        return _formatted_numbers(text, reading)
    arrow_type = type_of(reading, text.type)
    if reading in _SHAPES or reading in TIMES:
        text = _matching(text, _SHAPES.get(reading) or _shape_of(reading))
    if text.null_count == len(text):
        return pa.nulls(len(text), arrow_type)
    return (
        _times(text, reading).cast(arrow_type) if pa.types.is_temporal(arrow_type) else text.cast(arrow_type)
    )


def _matching(text: pa.Array, shape: str) -> pa.Array:
    matches = pc.match_substring_regex(text, f"^({shape})$", ignore_case=True)
    return pc.if_else(matches, text, pa.scalar(None, text.type))


def _shape_of(form: str) -> str:
    # Version numbers such as 1.2.10 are no dates.
    fields = _FIELDS | ({"%d": r"\d\d", "%m": r"\d\d"} if form.endswith(".%y") else {})
    return re.sub("%.", lambda it: fields[it[0]], form.replace(".", r"\.")) + "( .*)?"


def _formatted_numbers(text: pa.Array, reading: str) -> pa.Array:
    """As a spreadsheet shows them: in groups of three digits, with a currency, or as a percentage."""
    group, point = f"[{reading[1]}'{_SPACES}]", re.escape(reading[-2])
    digits = rf"([1-9]\d{{0,2}}({group}\d{{3}})+|\d+)({point}\d*)?|{point}\d+"
    signed = pc.replace_substring_regex(pc.replace_substring(text, "\u2212", "-"), r"^\((.+)\)$", r"-\1")
    bare = _matching(pc.replace_substring_regex(signed, _CURRENCY, ""), rf"[-+]?(({digits})(e[-+]?\d+)?|inf)")
    plain = pc.replace_substring(pc.replace_substring_regex(bare, group, ""), reading[-2], ".")
    exponent = pc.if_else(pc.ends_with(signed, "%"), "e-2", "").cast(text.type)
    scaled = pc.binary_join_element_wise(plain, exponent, pa.scalar("", text.type))
    return _matching(scaled, _SHAPES["number"]).cast(pa.float64())


def _times(text: pa.Array, reading: str) -> pa.Array:
    import pandas as pd

    encoded, zoned = pc.dictionary_encode(text), reading == "time with zone" or "%z" in reading
    distinct = pc.replace_substring_regex(encoded.dictionary, " ?UTC$", "Z") if zoned else encoded.dictionary
    forms = [reading + it for it in _CLOCKS] if "%" in reading and not re.search("%[HI]", reading) else []
    times = pa.nulls(len(distinct), pa.timestamp("us", "UTC" if zoned else None))
    for form in forms or [reading if "%" in reading else "ISO8601"]:
        if (left := times.is_null()).true_count:
            found = pd.to_datetime(distinct.filter(left).to_pandas(), format=form, errors="coerce", utc=zoned)
            times = pc.replace_with_mask(times, left, pa.array(found).cast(times.type, safe=False))
    return times.take(encoded.indices)
