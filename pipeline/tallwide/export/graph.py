"""An ONNX graph under construction. A node that is asked for twice is made once."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from xxhash import xxh3_128_digest

_OPSETS = {"": 18, "ai.onnx.ml": 4}
_IR_VERSION = 9
_ML_OPERATORS = ("LabelEncoder", "TreeEnsembleRegressor")


def element_type(dtype: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


class Graph:
    def __init__(self, taken: Iterable[str]) -> None:
        """`taken` are the names of the inputs and outputs."""
        self._prefix = "_" * (1 + max(len(it) - len(it.lstrip("_")) for it in taken))
        self._made: dict[bytes, Any] = {}
        self._inputs: list[onnx.ValueInfoProto] = []

    def input(self, name: str, dtype: Any) -> str:
        self._inputs.append(helper.make_tensor_value_info(name, element_type(dtype), ["rows"]))
        return name

    def first_input(self) -> str:
        return self._inputs[0].name

    def constant(self, values: Any) -> str:
        tensor = numpy_helper.from_array(np.asarray(values))
        tensor = self._made.setdefault(xxh3_128_digest(tensor.SerializeToString()), tensor)
        tensor.name = tensor.name or f"{self._prefix}{len(self._made)}"
        return tensor.name

    def node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        """The name of its one output."""
        node = helper.make_node(operator, inputs, [], domain="ai.onnx.ml" * (operator in _ML_OPERATORS))
        node.attribute.extend(_attribute(*it) for it in attributes.items())
        node = self._made.setdefault(xxh3_128_digest(node.SerializeToString()), node)
        if not node.output:
            node.output.append(f"{self._prefix}{len(self._made)}")
        return node.output[0]

    def model(self, outputs: Mapping[str, tuple[str, Any]], metadata: Mapping[str, str]) -> onnx.ModelProto:
        """Each output has its value and its type. What none of them needs is left out."""
        nodes = [helper.make_node("Identity", [value], [name]) for name, (value, _) in outputs.items()]
        needed, constants = {value for value, _ in outputs.values()}, []
        for it in reversed(self._made.values()):
            if isinstance(it, onnx.TensorProto):
                constants += [it] * (it.name in needed)
            elif it.output[0] in needed:
                nodes.append(it)
                needed.update(it.input)
        described = [
            helper.make_tensor_value_info(name, element_type(dtype), ["rows"])
            for name, (_, dtype) in outputs.items()
        ]
        model = helper.make_model(
            helper.make_graph(nodes[::-1], "tallwide", self._inputs, described, constants),
            opset_imports=[helper.make_opsetid(*it) for it in _OPSETS.items()],
            ir_version=_IR_VERSION,
            producer_name="tallwide",
        )
        helper.set_model_props(model, dict(metadata))
        return model


def _attribute(name: str, value: Any) -> onnx.AttributeProto:
    """`make_attribute` would look at each of a forest's millions of values."""
    if not isinstance(value, np.ndarray):
        return helper.make_attribute(name, value)
    if name.endswith("_tensor"):
        return helper.make_attribute(name, numpy_helper.from_array(value))
    kind = {"f": "floats", "S": "strings"}.get(value.dtype.kind, "ints")
    return onnx.AttributeProto(name=name, type=kind.upper(), **{kind: value.tolist()})
