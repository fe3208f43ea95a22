"""Calls the signature `serving_default` of a SavedModel that someone else exported."""

import importlib
import importlib.util
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from google.protobuf.message import DecodeError
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from headrace_common.errors import listing
from headrace_common.literal_paths import literal_path
from trainer_module.data.graph_ops import require_harmless
from trainer_module.export.outside.graphs import Arrays, Graph, TensorType
from trainer_module.export.runtime import ModelError, RefusedInputError
from trainer_module.export.saved_model_runtime import cause_of

SIGNATURE = "serving_default"
RAW_SIGNATURE = "headrace_raw_examples"
"""The signature to call if a TFX module's own takes transformed features, and so cannot be fed."""

_Nodes = dict[str, tf.compat.v1.NodeDef]
_LOADING_ERRORS = (tf.errors.OpError, RuntimeError, ValueError, OSError, KeyError, IndexError)


class SavedModelGraph(Graph):
    """Uses `tf.saved_model.load`, because a session cannot restore some of Keras 3's exports."""

    def __init__(self, folder: Path) -> None:
        try:
            saved = SavedModel.FromString((folder / "saved_model.pb").read_bytes())
        except DecodeError:
            raise ModelError("its saved_model.pb is damaged") from None
        serving = [m for m in saved.meta_graphs if list(m.meta_info_def.tags) == ["serve"]]
        if not serving or SIGNATURE not in serving[0].signature_def:
            names = [n for m in serving for n in m.signature_def if not n.startswith("__")]
            raise ModelError(f"it has no signature {SIGNATURE}, only: {listing(names) or 'none'}")
        require_harmless(folder)
        called = RAW_SIGNATURE if RAW_SIGNATURE in serving[0].signature_def else SIGNATURE
        self.signature = serving[0].signature_def[called]
        self._dense = {n: _type_of(n, own) for n, own in sorted(self.signature.inputs.items())}
        self.inputs = _with_sparse(self._dense)
        self._loaded = _load(folder)
        self._function = self._loaded.signatures[called]

    def call_once(self, inputs: Mapping[str, np.ndarray]) -> Arrays:
        given: Arrays = {}
        for name, own in inputs.items():
            given |= _components(name, own) if self.inputs[name].is_sparse else {name: own}
        tensors = {name: tf.constant(own, self._dense[name].dtype) for name, own in given.items()}
        try:
            outputs = self._function(**tensors)
        except tf.errors.InvalidArgumentError as error:
            raise RefusedInputError(cause_of(error.message)) from error
        except UnicodeDecodeError:  # TensorFlow's own error quotes bytes that are not UTF-8.
            raise RefusedInputError("The model could not parse its input.") from None
        except tf.errors.OpError as error:
            raise ModelError(cause_of(error.message)) from error
        dense = sorted(name for name, own in outputs.items() if isinstance(own, tf.Tensor))
        return {name: _array(outputs[name]) for name in dense}

    def parsed_features(self) -> dict[str, str] | None:
        graph = self._function.graph.as_graph_def()
        bodies = [graph.node, *(function.node_def for function in graph.library.function)]
        found: dict[str, str] = {}
        try:
            for body in bodies:
                nodes = {node.name: node for node in body}
                for node in body:
                    found |= {key: tf.as_dtype(kind).name for key, kind in _parsed_by(node, nodes)}
        except (KeyError, TypeError, ValueError):  # The features' names are not constants.
            return None
        return found or None


def _load(folder: Path) -> Any:
    try:
        try:
            return tf.saved_model.load(literal_path(folder), ["serve"])
        except _LOADING_ERRORS as error:
            is_unknown_op = "not registered" in str(error)
            if not (is_unknown_op and importlib.util.find_spec("tensorflow_text")):
                raise
            importlib.import_module("tensorflow_text")  # This registers its operations.
            return tf.saved_model.load(literal_path(folder), ["serve"])
    except _LOADING_ERRORS as error:
        raise ModelError(cause_of(str(error))) from error


def _array(tensor: tf.Tensor) -> np.ndarray:
    return np.asarray(tensor.numpy(), object if tensor.dtype == tf.string else None)


def _type_of(name: str, info: Any) -> TensorType:
    if info.WhichOneof("encoding") != "name":
        raise ModelError(f'its input "{name}" is a composite tensor, which cannot be fed')
    shape = tf.TensorShape(info.tensor_shape)
    sizes = None if shape.rank is None else tuple(shape.as_list())
    return TensorType(tf.as_dtype(info.dtype).name, sizes)


def _with_sparse(dense: Mapping[str, TensorType]) -> dict[str, TensorType]:
    """Joins the three tensors into which `tf.saved_model.save` has split each sparse input."""
    inputs = dict(dense)
    for name, indices in dense.items():
        values, shape = dense.get(f"{name}_1"), dense.get(f"{name}_2")
        if values and (indices, shape) == (
            TensorType("int64", (None, 2)),
            TensorType("int64", (2,)),
        ):
            inputs[name] = TensorType(values.dtype, (None, None), is_sparse=True)
            del inputs[f"{name}_1"], inputs[f"{name}_2"]
    return inputs


def _components(name: str, masked: np.ndarray) -> Arrays:
    is_given = ~np.ma.getmaskarray(masked)
    indices, values = np.argwhere(is_given), np.ma.getdata(masked)[is_given]
    return {name: indices, f"{name}_1": values, f"{name}_2": np.array(masked.shape)}


def _parsed_by(node: tf.compat.v1.NodeDef, nodes: _Nodes) -> Iterator[tuple[str, int]]:
    """Yields the name and the type of each feature, if the node parses `tf.Example` records."""

    def constants(inputs: list[str]) -> list[bytes]:
        tensors = (nodes[name.partition(":")[0]].attr["value"].tensor for name in inputs)
        return [key for tensor in tensors for key in tf.make_ndarray(tensor).ravel()]

    if node.op not in ("ParseExampleV2", "ParseExample", "ParseSingleExample"):
        return
    attributes = ("sparse_types", "Tdense", "ragged_value_types")
    types = [kind for name in attributes if name in node.attr for kind in node.attr[name].list.type]
    if node.op == "ParseSingleExample":
        keys = [*node.attr["sparse_keys"].list.s, *node.attr["dense_keys"].list.s]
    else:  # The second version has one input for each kind of key, and the first for each key.
        keys = constants(node.input[2 : 5 if node.op == "ParseExampleV2" else 2 + len(types)])
    yield from zip(map(bytes.decode, keys), types, strict=True)
