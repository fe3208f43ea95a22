"""Writes the ONNX nodes that stand for one TensorFlow operation."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from onnx import GraphProto, NodeProto, helper, numpy_helper

ML_DOMAIN = "ai.onnx.ml"

Value = str | np.ndarray | np.generic
"""The name of a tensor, or a constant."""
Translation = Callable[..., str]
"""Takes a `Nodes` and the names of an operation's inputs, and returns the name of its result."""


class Nodes:
    """A list of nodes. `nodes("Add", a, b)` appends one, and returns the name of its output."""

    def __init__(self, scope: str) -> None:
        self.written: list[NodeProto] = []
        self._names = (f"{scope}/{number}" for number in itertools.count())

    def __call__(self, operator: str, *inputs: Value, **attributes: Any) -> str:
        return self.several(operator, 1, *inputs, **attributes)[0]

    def several(self, operator: str, count: int, *inputs: Value, **attributes: Any) -> list[str]:
        """Appends a node that has `count` outputs."""
        given = [own if isinstance(own, str) else self._constant(own) for own in inputs]
        outputs = [self.new_name() for _ in range(count)]
        self.written.append(helper.make_node(operator, given, outputs, **attributes))
        return outputs

    def new_name(self) -> str:
        return next(self._names)

    def cast(self, value: Value, dtype: Any) -> str:
        return self("Cast", value, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def _constant(self, value: np.ndarray | np.generic) -> str:
        return self("Constant", value=numpy_helper.from_array(np.asarray(value)))


def ints(*values: int) -> np.ndarray:
    return np.array(values, np.int64)


def text(value: str | bytes) -> np.ndarray:
    return np.array(value, object)


def graphs_in(graph: GraphProto) -> Iterator[GraphProto]:
    """Yields the bodies of the graph's loops and branches, at any depth, and then the graph."""
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from graphs_in(attribute.g)
    yield graph
