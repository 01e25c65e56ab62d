"""Numbers that a double cannot hold: 64-bit ids, long decimals, and times to the nanosecond.

Each is a complex number: the nearest double, and what is left. NumPy sorts and compares those rightly,
and `.real` is the plain number. They have 64 significant bits, since saved hashes were made with that many.
"""

from collections.abc import Iterable

import numpy as np

_BITS = 64


def from_integers(whole: np.ndarray) -> np.ndarray:
    top, bottom = (whole >> 32) * 2.0**32, (whole & 0xFFFFFFFF).astype(np.float64)
    nearest = top + bottom
    return nearest + 1j * (top - nearest + bottom)


def from_digits(texts: Iterable[str | None]) -> np.ndarray:
    def split(whole: int) -> complex:
        unit = 1 << max(whole.bit_length() - _BITS, 0)
        kept, rest = divmod(whole, unit)
        whole = (kept + (2 * rest + kept % 2 > unit)) * unit
        return complex(whole, whole - int(float(whole)))

    return np.array([np.nan if it is None else split(int(it)) for it in texts], np.complex128)


def thousandths(ticks: np.ndarray) -> np.ndarray:
    """Of whole numbers, such as microseconds from nanoseconds."""
    whole, rest = np.divmod(np.abs(ticks).astype(np.uint64), np.uint64(1_000))
    if not rest.any():
        return from_integers(ticks // 1_000)
    shifts = _BITS - np.frexp(np.where(whole > 0, whole, rest / 1_000))[1]
    # 2 ** shift would overflow, so it is taken apart into thousands and the rest.
    thousands, others = np.array([divmod(2**it, 1_000) for it in range(_BITS + 10)], np.uint64)[shifts].T
    mantissas = (whole << shifts.astype(np.uint64)) + rest * thousands + (rest * others + 500) // 1_000
    return from_integers(mantissas) * np.ldexp(np.sign(ticks).astype(np.float64), -shifts)


def narrowed(values: np.ndarray) -> np.ndarray:
    """Plain doubles, if they hold them all."""
    return values if values.imag.any() else values.real.copy()


def less(values: np.ndarray, origin: float) -> np.ndarray:
    """Doubles, which keep the last digits of values near `origin`."""
    shifted = values - np.float64(origin)
    return shifted.real + shifted.imag if shifted.dtype.kind == "c" else shifted
