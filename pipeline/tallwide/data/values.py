"""Arrow columns as plain arrays, the only form that later stages see.

Numbers and times (in microseconds since 1970) become the narrowest float that holds them exactly, with
NaN for null; `wide.py` has those that none does. Text becomes a 64-bit hash of its bytes, with 0 for null.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types
from xxhash import xxh3_64_intdigest

from tallwide.data import wide
from tallwide.data.schema import Kind, kind_of
from tallwide.hashing import mix
from tallwide.tracing import traceable

_MICROSECONDS = {"s": 10**6, "ms": 10**3, "us": 1}
_FURTHEST_MICROSECONDS = 4e17
_EXACT_IN_FLOAT32 = 2**24
EXACT_IN_FLOAT64 = 2**53


def to_values(column: pa.Array | pa.ChunkedArray, kind: Kind) -> np.ndarray:
    """`kind` is how the column is used: numbers that are labels count as text."""
    if isinstance(column, pa.ChunkedArray):
        column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    if column.null_count == len(column):
        return (
            np.zeros(len(column), np.uint64) if kind == "text" else np.full(len(column), np.nan, np.float32)
        )
    if kind_of(column.type) == "text":
        return _hash_text(column)
    numbers = _numbers(column)
    return value_hashes(numbers) if kind == "text" else numbers


def is_null(values: np.ndarray) -> np.ndarray:
    return values == 0 if values.dtype == np.uint64 else np.isnan(values)


def has_value(values: np.ndarray) -> np.ndarray:
    """Neither null nor infinite."""
    return values != 0 if values.dtype == np.uint64 else np.isfinite(values)


def value_hashes(values: np.ndarray) -> np.ndarray:
    """Equal values hash alike whatever their type, and null hashes to 0."""
    if values.dtype == np.uint64:
        return values
    with np.errstate(invalid="ignore"):  # Signalling NaNs are nulls like any other.
        rounded = np.add(values.real, 0.0, dtype=np.float64)  # Adding zero makes -0.0 into 0.0.
    bits = rounded.view(np.uint64)
    if values.dtype.kind == "c":
        bits = bits + mix(values.imag.view(np.uint64)) * (values.imag != 0)
    hashes = mix(bits, "number")
    hashes[np.isnan(values)] = 0
    return hashes


def local_times(microseconds: np.ndarray, zone: str | None) -> pa.Array:
    return pa.array(local_ticks(microseconds, zone), pa.timestamp("us"), mask=np.isnan(microseconds))


def local_ticks(microseconds: np.ndarray, zone: str | None) -> np.ndarray:
    """Whole microseconds on the zone's clock. Those of a null mean nothing."""
    bounded = microseconds.real.clip(-_FURTHEST_MICROSECONDS, _FURTHEST_MICROSECONDS)
    bounded = np.where(np.isnan(bounded), 0, bounded)
    ticks = np.floor(bounded).astype(np.int64)
    if microseconds.dtype.kind == "c":
        # The last moment of a day may have been rounded up to midnight.
        ticks += np.floor(bounded - ticks + microseconds.imag).astype(np.int64)
    return on_clock(ticks, zone) if zone else ticks


@traceable
def on_clock(ticks: np.ndarray, zone: str) -> np.ndarray:
    return pc.local_timestamp(pa.array(ticks, pa.timestamp("us", zone))).cast(pa.int64()).to_numpy()


def value_text(value: float, kind: Kind, zone: str | None = None) -> str:
    """A number or a time, for a reader."""
    if np.isnan(value := value.real):
        return "null"
    if kind == "time" and np.isfinite(value):
        return str(local_times(np.array([value], np.float64), zone).cast(pa.string())[0])[:19].removesuffix(
            " 00:00:00"
        )
    return (
        f"{value:.0f}" if abs(value) < 1e18 and (value == int(value) or abs(value) >= 1e5) else f"{value:.5g}"
    )


def _hash_text(column: pa.Array) -> np.ndarray:
    encoded = pc.dictionary_encode(column)
    levels = encoded.dictionary.cast(pa.large_binary()).to_pylist()
    hashes = np.fromiter(map(xxh3_64_intdigest, levels), np.uint64, len(levels))
    codes = encoded.indices.fill_null(len(levels)) if column.null_count else encoded.indices
    return np.append(hashes, np.uint64(0))[codes.to_numpy()]


def _numbers(column: pa.Array) -> np.ndarray:
    arrow_type = column.type
    if types.is_floating(arrow_type):
        return column.to_numpy(zero_copy_only=False)
    if types.is_boolean(arrow_type):
        return column.cast(pa.float32()).to_numpy(zero_copy_only=False)
    if types.is_decimal(arrow_type):
        # Through text, so that the decimal 0.1 is the double 0.1.
        text = column.cast(pa.string())
        if arrow_type.scale == 0 and arrow_type.precision > 15:
            return wide.narrowed(wide.from_digits(text.to_pylist()))
        return text.cast(pa.float64()).to_numpy(zero_copy_only=False)
    if types.is_integer(arrow_type):
        return _integers(column)
    if types.is_date(arrow_type):
        column = column.cast(pa.timestamp("ms"))
    ticks = column.view(pa.int32() if column.type.bit_width == 32 else pa.int64())
    if column.type.unit == "ns":
        return _with_nulls(wide.narrowed(wide.thousandths(ticks.fill_null(0).to_numpy())), column)
    whole, unit = _integers(ticks), _MICROSECONDS[column.type.unit]
    return (
        whole.astype(np.promote_types(whole.dtype, np.float64))
        if unit == 1
        else whole.real.astype(np.float64) * unit
    )


def _integers(column: pa.Array) -> np.ndarray:
    whole = (column.fill_null(0) if column.null_count else column).to_numpy()
    if (size := max(-int(whole.min()), int(whole.max()))) > EXACT_IN_FLOAT64:
        return _with_nulls(wide.narrowed(wide.from_integers(whole)), column)
    return _with_nulls(whole.astype(np.float32 if size <= _EXACT_IN_FLOAT32 else np.float64), column)


def _with_nulls(numbers: np.ndarray, column: pa.Array) -> np.ndarray:
    if column.null_count:
        numbers[column.is_null().to_numpy(zero_copy_only=False)] = np.nan
    return numbers


def ranks(values: np.ndarray) -> np.ndarray:
    """Between 0 and 1, with ties at their mean and nulls highest."""
    _, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
    return ((counts.cumsum() - counts / 2) / len(values))[codes]
