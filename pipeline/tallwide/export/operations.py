"""NumPy's functions in ONNX, with NumPy's own types for their results."""

import operator
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from tallwide.export.tensor import Tensor, cast_to, empty_of, first_tensor, rule
from tallwide.export.trees import position_among

_OPERATORS = {
    np.add: "Add",
    np.subtract: "Sub",
    np.multiply: "Mul",
    np.divide: "Div",
    np.remainder: "Mod",
    np.matmul: "MatMul",
    np.negative: "Neg",
    np.absolute: "Abs",
    np.floor: "Floor",
    np.rint: "Round",
    np.sqrt: "Sqrt",
    np.exp: "Exp",
    np.log: "Log",
    np.sin: "Sin",
    np.maximum: "Max",
    np.minimum: "Min",
    np.equal: "Equal",
    np.less: "Less",
    np.greater: "Greater",
    np.greater_equal: "GreaterOrEqual",
    np.isnan: "IsNaN",
    np.isinf: "IsInf",
    np.invert: "Not",
    np.bitwise_and: "And",
    np.bitwise_or: "Or",
    np.bitwise_xor: "BitwiseXor",
    np.right_shift: "BitShift",
}
_NEUTRAL: dict[Any, float] = {
    np.add: 0,
    np.subtract: 0,
    np.multiply: 1,
    np.divide: 1,
    np.maximum: -np.inf,
    np.minimum: np.inf,
}
_MANTISSA_BITS, _LEAST_EXPONENT = 52, -1_074


def _elementwise(ufunc: np.ufunc, *operands: Any) -> Tensor:
    empties = list(map(empty_of, operands))
    empty = ufunc(*empties)
    cast = [cast_to(it, np.result_type(*empties) if empty.dtype == bool else empty.dtype) for it in operands]
    for kept, other in [cast, cast[::-1]][: 1 + (ufunc is np.multiply)] if ufunc in _NEUTRAL else []:
        if isinstance(other, np.ndarray) and not other.ndim and other == _NEUTRAL[ufunc]:
            return kept
    attributes = {"direction": "RIGHT"} if ufunc is np.right_shift else {}
    return first_tensor(*operands).node(_OPERATORS[ufunc], empty, *cast, **attributes)


for _ufunc in _OPERATORS:
    rule(_ufunc)(partial(_elementwise, _ufunc))
rule(np.not_equal)(lambda first, second: ~(first == second))
# onnxruntime 1.22 has no cosine for doubles.
rule(np.cos)(lambda angles: np.sin(angles + np.pi / 2))
rule(np.isfinite)(lambda values: abs(values) < np.inf)
rule(np.copysign)(lambda sizes, signs: np.where(signs < 0, -sizes, sizes))
rule(np.transpose)(lambda values: values.node("Transpose", values.empty.T, values))
rule(np.linalg.norm)(lambda values, axis: np.sqrt((values * values).sum(axis)))
rule(np.isin)(lambda values, listed: looked_up(values, listed, len(listed)) < len(listed))
rule(np.searchsorted)(position_among)


@rule(np.fmax)
def _fmax(values: Tensor, least: float) -> Any:
    return np.where(values > least, values, least)


@rule(np.floor_divide)
def _floor_divide(values: Tensor, divisor: int) -> Tensor:
    # ONNX rounds toward zero.
    return values.node("Div", values.empty, values - values % divisor, np.int64(divisor))


@rule(np.where)
def _where(condition: Any, *sides: Any) -> Tensor:
    empty = np.where(empty_of(condition), *map(empty_of, sides))
    # onnxruntime has none for unsigned integers.
    usable = empty.astype(np.int64) if empty.dtype.kind == "u" else empty
    cast = (cast_to(it, usable.dtype) for it in sides)
    return first_tensor(condition, *sides).node("Where", usable, condition, *cast).astype(empty.dtype)


@rule(np.nan_to_num)
def _nan_to_num(values: Any, nan: float = 0, posinf: float | None = None, neginf: float | None = None) -> Any:
    largest = np.finfo(values.dtype).max
    ends = values.clip(-largest if neginf is None else neginf, largest if posinf is None else posinf)
    return np.where(np.isnan(values), nan, np.where(np.isinf(values), ends, values))


@rule("boxcox1p")
def _boxcox1p(values: Any, power: Any) -> Any:
    """ONNX has no log1p or expm1. Dividing by the rounded argument keeps their digits, as Kahan showed."""
    shifted = 1 + values
    logs = np.where(np.isinf(values), values, np.log(shifted) * (values / (shifted - 1)))
    logs = np.where(shifted == 1, values, logs)
    raised = np.exp(power * logs)
    near = np.where(raised == 1, logs, (raised - 1) * logs / np.log(raised))
    return np.where(power == 0, logs, np.where(abs(raised - 1) < 0.5, near, (raised - 1) / power))


@rule(np.ndarray.view)
def _view(values: Any, dtype: Any) -> Tensor:
    """A double's bits are worked out from its value, since ONNX cannot reinterpret them."""
    if values.dtype.kind != "f":
        return values.astype(dtype)
    units = np.ldexp(1.0, np.arange(_LEAST_EXPONENT, 1_024 - _MANTISSA_BITS))
    exponents = position_among(units[1:] * 2.0**_MANTISSA_BITS, abs(values), "right")
    unit = values.node("Gather", values.empty, units, exponents)
    mantissas = (abs(values) / unit).clip(max=2.0 ** (_MANTISSA_BITS + 1)).astype(np.int64)
    return (exponents * 2**_MANTISSA_BITS + mantissas + np.where(values < 0, -(2**63), 0)).astype(dtype)


@rule(operator.getitem)
def _item(values: Tensor, key: Any) -> Any:
    """`[i]`, `[:, i]` or `[:, None]`, where `i` may be a list."""
    *whole, last = key if isinstance(key, tuple) else (key,)
    assert all(it == slice(None) for it in whole)
    if last is None:
        return values.node("Unsqueeze", values.empty[key], values, [len(whole)])
    if not np.size(last):
        return np.empty(values.shape, values.dtype)[key]
    return values.node("Gather", values.empty[key], values, np.asarray(last, np.int64), axis=len(whole))


@rule(np.hstack)
def _hstack(parts: Sequence[Tensor]) -> Tensor:
    return parts[0].node("Concat", np.hstack([it.empty for it in parts]), *parts, axis=1)


@rule(np.vstack)
def _vstack(parts: Sequence[Any], dtype: Any = None, casting: str = "") -> Tensor:
    """For one row, nodes are the whole cost. So like parts are joined first, and put in order last."""
    dtype, first = dtype or np.result_type(*map(empty_of, parts)), first_tensor(*parts)
    groups: dict[Any, list[tuple[Any, Tensor]]] = {}
    count = 0
    for part in (first.spread(it) for it in parts if len(it)):
        is_table = part.table is not None
        for piece in part if is_table and part.ndim > 1 else [part]:
            places = count + np.arange(len(piece) if piece.ndim > 1 else 1)
            kind = "tables" if is_table else piece.dtype.str if piece.ndim == 1 else count
            groups.setdefault(kind, []).append((places, piece))
            count += len(places)
    blocks = [_block([piece for _, piece in it], dtype) for it in groups.values()]
    empty = np.empty((count, 0), dtype)
    joined = first.node("Concat", empty, *blocks, axis=0) if len(blocks) > 1 else blocks[0]
    order = np.argsort(np.concatenate([places for it in groups.values() for places, _ in it]))
    return joined if np.array_equal(order, np.arange(count)) else joined[order]


def _block(pieces: list[Tensor], dtype: Any) -> Tensor:
    first, empty = pieces[0], np.empty((len(pieces), 0), pieces[0].dtype)
    if first.ndim > 1:
        return first.astype(dtype)
    if first.table is None:
        flat = first.node("Concat", first.empty, *pieces, axis=0) if len(pieces) > 1 else first
        return first.node("Reshape", empty, flat, [len(pieces), -1]).astype(dtype)
    tables = [cast_to(it.table, dtype) for it in pieces]
    codes = _block([Tensor(it.graph, np.empty(0, np.int64), it.source) for it in pieces], np.int64)
    starts = np.cumsum([0, *map(len, tables[:-1])])[:, None]
    return first.node("Gather", empty.astype(dtype), np.concatenate(tables), codes + starts)


def looked_up(values: Tensor, keys: np.ndarray, default: int, found: np.ndarray | None = None) -> Tensor:
    """Each value's position among the keys, or what `found` has there."""
    if keys.dtype == np.uint64:
        values, keys = values.astype(np.int64), keys.view(np.int64)
    return values.node(
        "LabelEncoder",
        values.empty.astype(np.int64),
        values,
        keys_tensor=keys,
        values_tensor=np.arange(len(keys)) if found is None else found,
        default_tensor=np.array([default]),
    )
