"""A stand-in for a NumPy array, which adds to an ONNX graph whatever is done with it.

It claims to have one row, so an array that scoring makes from the number of rows is one that broadcasts.
"""

import copy
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from tallwide.export.graph import Graph, element_type
from tallwide.tracing import Traced

F = TypeVar("F", bound=Callable[..., Any])
_RULES: dict[Any, Callable[..., Any]] = {}


def rule(*functions: Any) -> Callable[[F], F]:
    """Says how ONNX does what these functions do. SciPy's are given by name, to spare importing it."""

    def register(translation: F) -> F:
        _RULES.update(dict.fromkeys(functions, translation))
        return translation

    return register


class Tensor(NDArrayOperatorsMixin, Traced):
    def __init__(self, graph: Graph, empty: np.ndarray, source: str, table: np.ndarray | None = None) -> None:
        """`empty` is the array for no rows, which shows the type and the shape.

        What follows from one category alone is a `table`, with a level in each row's place. NumPy works it
        out ahead, and the graph only looks it up by the codes in `source`.
        """
        self.graph, self.empty, self.source, self.table = graph, empty, source, table

    @property
    def name(self) -> str:
        if self.table is None:
            return self.source
        return self.graph.node("Gather", self.graph.constant(self.table), self.source, axis=self.row_axis)

    def node(self, operator: str, empty: np.ndarray, *inputs: Any, **attributes: Any) -> "Tensor":
        names = (it.name if isinstance(it, Tensor) else self.graph.constant(it) for it in inputs)
        return Tensor(self.graph, empty, self.graph.node(operator, *names, **attributes))

    def spread(self, values: Any) -> "Tensor":
        """A constant, repeated along its last axis for each row."""
        if isinstance(values, Tensor):
            return values
        graph = self.graph
        name = graph.node("Expand", graph.constant(values), graph.node("Shape", graph.first_input()))
        return Tensor(graph, values[..., :0], name)

    @property
    def row_axis(self) -> int:
        return self.empty.shape.index(0)

    @property
    def dtype(self) -> np.dtype:
        return self.empty.dtype

    @property
    def real(self) -> "Tensor":
        return self

    @property
    def ndim(self) -> int:
        return self.empty.ndim

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(it or 1 for it in self.empty.shape)

    @property
    def T(self) -> "Tensor":
        return self.applied(np.transpose, [self])

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator["Tensor"]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, key: Any) -> "Tensor":
        return self.applied(operator.getitem, [self, key])

    def __setitem__(self, rows: Any, value: Any) -> None:
        _into(self, np.where(rows, value, self))

    def __bool__(self) -> bool:
        raise TypeError("A graph cannot branch on its rows.")

    def __array__(self, *args: Any, **kwargs: Any) -> np.ndarray:
        raise TypeError("This step cannot be traced. See tallwide/tracing.py.")

    def any(self) -> bool:
        """Over all rows, this only decides a short cut or a refusal, and a graph takes neither."""
        return True

    all = any

    def astype(self, dtype: Any) -> "Tensor":
        if self.dtype == dtype:
            return copy.copy(self)
        if self.table is not None:
            return Tensor(self.graph, self.empty.astype(dtype), self.source, self.table.astype(dtype))
        return self.node("Cast", self.empty.astype(dtype), self, to=element_type(dtype))

    def view(self, dtype: Any) -> "Tensor":
        return self.applied(np.ndarray.view, [self, dtype])

    def clip(self, min: Any = None, max: Any = None, out: Any = None) -> "Tensor":
        raised = self if min is None else np.maximum(self, min)
        return _into(out, raised if max is None else np.minimum(raised, max))

    def sum(self, axis: int, keepdims: bool = False) -> "Tensor":
        return self.node(
            "ReduceSum", self.empty.sum(axis, keepdims=keepdims), self, [axis], keepdims=keepdims
        )

    def max(self, axis: int, keepdims: bool = False) -> "Tensor":
        empty = self.empty.max(axis, keepdims=keepdims)
        return self.node("ReduceMax", empty, self, [axis], keepdims=keepdims)

    def argmax(self, axis: int) -> "Tensor":
        return self.node("ArgMax", self.empty.argmax(axis), self, axis=axis, keepdims=0)

    def argmin(self, axis: int) -> "Tensor":
        return self.node("ArgMin", self.empty.argmin(axis), self, axis=axis, keepdims=0)

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **kwargs: Any) -> "Tensor":
        assert method == "__call__"
        (out,) = kwargs.pop("out", [None])
        if dtype := kwargs.get("dtype"):
            args = tuple(cast_to(it, dtype) for it in args)
        return _into(out, self.applied(ufunc, args))

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function is np.copyto:
            return _into(args[0], np.where(kwargs["where"], args[1], args[0]))
        return self.applied(function, args, kwargs)

    def applied(
        self, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        tensors, kwargs = [it for it in args if isinstance(it, Tensor)], kwargs or {}
        if tensors and all(it.table is not None and it.source == self.source for it in tensors):
            empty, table = (
                function(*(getattr(it, part) if isinstance(it, Tensor) else it for it in args), **kwargs)
                for part in ("empty", "table")
            )
            return Tensor(self.graph, empty, self.source, table)
        return (_RULES.get(function) or _RULES[function.__name__])(*args, **kwargs)


def cast_to(values: Any, dtype: Any) -> Any:
    with np.errstate(over="ignore"):
        return (values if isinstance(values, Tensor) else np.asarray(values)).astype(dtype)


def empty_of(values: Any) -> Any:
    return values.empty if isinstance(values, Tensor) else values


def first_tensor(*values: Any) -> Tensor:
    return next(it for it in values if isinstance(it, Tensor))


def _into(out: Any, result: Any) -> Tensor:
    """Writing to a tensor makes it stand for the result."""
    if out is None:
        return result
    result = result.astype(out.dtype)
    if isinstance(out, Tensor):
        vars(out).update(vars(result))
    return result
