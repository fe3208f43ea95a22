"""Runs tf2onnx on a frozen model, with Headrace's translations in place of some of its own."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import onnx
from onnx import helper
from tf2onnx import tfonnx

from headrace_common.errors import shortened
from trainer_module.export.onnx_tables import arithmetic, tidying
from trainer_module.export.onnx_tables.frozen import FrozenModel, UnconvertibleError
from trainer_module.export.onnx_tables.nodes import ML_DOMAIN, Nodes, Translation, graphs_in

OPSET = 20
"""The first with StringConcat and RegexFullMatch."""
_ML_OPSET, _IR_VERSION = 2, 9
_CONVERTER_OPSET = 18
"""The last that tf2onnx writes. Of its operators, only those below have changed by `OPSET`."""
_CHANGED = {"DFT", "GridSample"}
_OURS = "headrace"


def converted(
    model: FrozenModel, planned: Mapping[str, Translation], input_names: Mapping[str, str]
) -> onnx.ModelProto:
    """Returns the model in standard ONNX operators, or raises `UnconvertibleError`.

    Args:
        model: The model to convert.
        planned: Translations for some of its operations, by their names.
        input_names: The name of each column's input.
    """
    reserved = _Reserved(planned, [*model.inputs.values()])
    try:
        with _without_logging(), model.graph.as_default():
            graph = tfonnx.process_tf_graph(
                model.graph,
                opset=_CONVERTER_OPSET,
                custom_rewriter=[reserved.mark],
                input_names=[*model.inputs.values()],
                output_names=[*model.outputs.values()],
            ).make_graph("", "model")
        for own in list(graphs_in(graph)):
            _require_standard(own, model)
        reserved.fill_in(graph)
    except UnconvertibleError:
        raise
    except Exception as error:  # tf2onnx has no error class of its own.
        cause = shortened(" ".join(str(error).split()), 300)
        raise UnconvertibleError(f"tf2onnx fails on the model's graph ({cause})") from error
    names = {tensor: input_names[column] for column, tensor in model.inputs.items()}
    _declare(graph, model)
    tidying.hoist_invariants(graph)
    tidying.drop_unused(graph)
    tidying.rename(graph, names | {tensor: name for name, tensor in model.outputs.items()})
    opsets = [helper.make_opsetid("", OPSET), helper.make_opsetid(ML_DOMAIN, _ML_OPSET)]
    return helper.make_model(
        graph, opset_imports=opsets, ir_version=_IR_VERSION, producer_name="headrace"
    )


class _Reserved:
    """The operations that Headrace translates. tf2onnx carries them along as custom operators."""

    def __init__(self, planned: Mapping[str, Translation], inputs: list[str]) -> None:
        self._planned, self._inputs, self._translations = planned, inputs, list[Translation]()

    def mark(self, graph: Any, nodes: list[Any]) -> list[Any]:
        """A rewriter for tf2onnx, which calls it for the graph and for each function in it."""
        is_main = graph.input_names == self._inputs
        for node in nodes:
            translation = self._planned.get(node.name) if is_main else None
            if not translation and node.type in arithmetic.TYPES:
                translation = arithmetic.translation_of(_operation_of(graph, node))
            if translation:
                if node.type == "LookupTableFindV2":  # The translation holds the other inputs.
                    graph.replace_inputs(node, node.input[1:2])
                node.type, node.domain = str(len(self._translations)), _OURS
                node.attr.clear()
                node.skip_conversion = True
                self._translations.append(translation)
        return nodes

    def fill_in(self, graph: onnx.GraphProto) -> None:
        for number, own in enumerate(graphs_in(graph)):
            nodes = Nodes(f"{_OURS}/{number}")
            for node in own.node:
                if node.op_type == "Identity":  # tf2onnx leaves a tensor list's shape as an input.
                    del node.input[1:]
                if node.domain == _OURS:
                    self._translations[int(node.op_type)](nodes, *node.input)
                    nodes.written[-1].output[0] = node.output[0]
                else:
                    nodes.written.append(node)
            own.ClearField("node")
            own.ClearField("value_info")
            own.node.extend(nodes.written)


def _operation_of(graph: Any, node: Any) -> arithmetic.Operation:
    dtypes = [
        helper.tensor_dtype_to_np_dtype(graph.get_dtype(name) or onnx.TensorProto.STRING)
        for name in (*node.input, node.output[0])
    ]
    return arithmetic.Operation(
        type=node.type,
        attributes={name: node.get_attr_value(name) for name in node.attr},
        dtypes=dtypes[:-1],
        shapes=[graph.get_shape(name) for name in node.input],
        constants=[own.get_tensor_value(False) if own.is_const() else None for own in node.inputs],
        result=dtypes[-1],
    )


def _require_standard(graph: onnx.GraphProto, model: FrozenModel) -> None:
    """tf2onnx leaves an operation that it does not know as it is."""
    left = [
        node
        for node in graph.node
        if node.domain != _OURS
        and (node.op_type in _CHANGED or not onnx.defs.has(node.op_type, OPSET, node.domain))
    ]
    if left:
        names, types = {node.name for node in left}, sorted({node.op_type for node in left})
        columns = model.columns_before(
            op for op in model.graph.get_operations() if op.name in names
        )
        raise UnconvertibleError(f"ONNX has no operator for {', '.join(types)}", columns)


def _declare(graph: onnx.GraphProto, model: FrozenModel) -> None:
    """Declares the inputs, even those that the model does not read, and the outputs."""
    for declared, names in ((graph.input, model.inputs), (graph.output, model.outputs)):
        del declared[:]
        for tensor in map(model.graph.get_tensor_by_name, names.values()):
            dtype = helper.np_dtype_to_tensor_dtype(np.dtype(tensor.dtype.as_numpy_dtype))
            shape = ["rows", *tensor.shape.as_list()[1:]] if tensor.shape.rank else None
            declared.append(helper.make_tensor_value_info(tensor.name, dtype, shape))


@contextmanager
def _without_logging() -> Iterator[None]:
    """tf2onnx logs each failure with a traceback, and the refusal already gives the cause."""
    logger = logging.getLogger("tf2onnx")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        logger.setLevel(level)
