"""A served model as one graph, with its weights as constants and its lookup tables read out."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
import tensorflow as tf
from tf2onnx import tf_loader

from headrace_common.literal_paths import literal_path
from trainer_module.data.dataset import Column
from trainer_module.data.graph_ops import require_harmless
from trainer_module.data.tensors import dtype_of, signature_names


class UnconvertibleError(ValueError):
    """ONNX cannot do what the graph does. The message is the cause alone.

    Attributes:
        columns: The columns whose values reach the operations at fault, if that is known.
    """

    def __init__(self, cause: str, columns: Sequence[str] = ()) -> None:
        super().__init__(cause)
        self.columns = columns


class FrozenModel:
    """The signature `serving_default` of a SavedModel that Headrace wrote.

    Attributes:
        graph: Only the operations that the outputs need, each after its inputs.
        inputs: The name of each column's tensor.
        outputs: The name of each output's tensor.
    """

    def __init__(self, folder: Path, features: Sequence[Column]) -> None:
        require_harmless(folder)
        self._loaded = tf.saved_model.load(literal_path(folder))  # It owns the tables.
        signature, keywords = self._loaded.signatures["serving_default"], signature_names(features)
        names = sorted(signature.structured_outputs)

        def serve(*cells: tf.Tensor) -> list[tf.Tensor]:
            outputs = signature(**dict(zip(keywords.values(), cells, strict=True)))
            return [outputs[name] for name in names]

        specs = [tf.TensorSpec([None], dtype_of(c), f"column_{n}") for n, c in enumerate(features)]
        traced = tf.function(serve, autograph=False).get_concrete_function(*specs)
        self.inputs = {c.name: own.name for c, own in zip(features, traced.inputs, strict=False)}
        self.outputs = {name: own.name for name, own in zip(names, traced.outputs, strict=True)}
        captures = zip(traced.inputs[len(features) :], traced.captured_inputs, strict=True)
        self._handles = {own.op.name: handle for own, handle in captures}

        ends = [*self.inputs.values()], [*self.outputs.values()]
        definition = tf_loader.from_function(traced, *ends)
        _decode_constants(definition)
        self.graph = _imported(_needed_for(definition, [*ends[0], *ends[1]]))

    def table_of(self, lookup: tf.Operation) -> tuple[np.ndarray, np.ndarray]:
        """Returns the keys and the values of the table that a `LookupTableFindV2` reads."""
        keys, values = tf.raw_ops.LookupTableExportV2(
            table_handle=self._handles[source_of(lookup.inputs[0]).name],
            Tkeys=lookup.inputs[1].dtype,
            Tvalues=lookup.outputs[0].dtype,
        )
        order = np.argsort(keys.numpy())  # The table's own order differs between processes.
        return keys.numpy()[order], values.numpy()[order]

    def computed(
        self, tensors: Sequence[tf.Tensor], columns: Mapping[str, np.ndarray]
    ) -> list[np.ndarray]:
        """Computes tensors that need no table, for columns in canonical form."""
        with tf.compat.v1.Session(graph=self.graph) as session:
            return session.run(tensors, {own: columns[name] for name, own in self.inputs.items()})

    def columns_before(self, operations: Iterable[tf.Operation]) -> list[str]:
        """Returns the columns whose values, and not only their number, reach these operations."""
        reached, waiting = set(), list(operations)
        while waiting:
            if (own := waiting.pop()).name not in reached and own.type != "Shape":
                reached.add(own.name)
                waiting += [tensor.op for tensor in own.inputs]
        return [name for name, tensor in self.inputs.items() if _node_of(tensor) in reached]


def source_of(tensor: tf.Tensor) -> tf.Operation:
    """Returns the operation that computes the tensor, and looks through `Identity`."""
    return source_of(tensor.op.inputs[0]) if tensor.op.type == "Identity" else tensor.op


def constant_of(tensor: tf.Tensor) -> np.ndarray | None:
    source = source_of(tensor)
    return tf.make_ndarray(source.get_attr("value")) if source.type == "Const" else None


def _decode_constants(graph: tf.compat.v1.GraphDef) -> None:
    """Turns the bytes that hold a threshold or costs into numbers. An ONNX string is text."""
    by_name = {node.name: node for node in graph.node}
    for node in graph.node:
        if node.op == "DecodeRaw" and (source := by_name[_node_of(node.input[0])]).op == "Const":
            dtype, is_little = node.attr["out_type"].type, node.attr["little_endian"].b
            values = tf.io.decode_raw(
                tf.make_ndarray(source.attr["value"].tensor), dtype, is_little
            )
            node.CopyFrom(tf.compat.v1.NodeDef(name=node.name, op="Const"))
            node.attr["dtype"].type = dtype
            node.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(values.numpy()))


def _imported(definition: tf.compat.v1.GraphDef) -> tf.Graph:
    """A lookup has the shape of its keys. TensorFlow does not infer that, and tf2onnx needs it."""
    with tf.Graph().as_default() as graph:
        tf.import_graph_def(definition, name="")
    has_learned = False
    for node in definition.node:
        if node.op == "LookupTableFindV2":
            lookup = graph.get_operation_by_name(node.name)
            if lookup.outputs[0].shape.rank is None and (keys := lookup.inputs[1].shape).rank:
                node.attr["_output_shapes"].list.ClearField("shape")
                node.attr["_output_shapes"].list.shape.append(keys.as_proto())
                has_learned = True
    return _imported(definition) if has_learned else graph


def _needed_for(graph: tf.compat.v1.GraphDef, tensors: list[str]) -> tf.compat.v1.GraphDef:
    """Drops what only a control dependency keeps, such as the preprocessing of the label."""
    by_name, needed, waiting = {node.name: node for node in graph.node}, set(), list(tensors)
    while waiting:
        if (node := by_name[_node_of(waiting.pop())]).name not in needed:
            needed.add(node.name)
            node.input[:] = [name for name in node.input if not name.startswith("^")]
            node.attr.pop("_class", None)  # It may name a node that is dropped.
            waiting += node.input
    nodes = [node for node in graph.node if node.name in needed]
    return tf.compat.v1.GraphDef(node=nodes, library=graph.library, versions=graph.versions)


def _node_of(tensor: str) -> str:
    return tensor.partition(":")[0]
