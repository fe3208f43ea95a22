"""Checks that a TensorFlow graph neither calls Python nor writes files."""

import re
from collections.abc import Iterator
from pathlib import Path

import tensorflow as tf
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from headrace_common.errors import ConfigError, SettingError

_CALLS_PYTHON = ("PyFunc", "PyFuncStateless", "EagerPyFunc")
_WRITES_FILES = re.compile(
    r"(?!TensorArray).*(Write|Save|Snapshot|Dump|Debug|CacheDataset|MergeV2|ToTFRecord|DataService).*"
)
_SAVER = re.compile(r"__inference__traced_save_\d+")


def require_no_python(setting: str) -> None:
    """Raises `SettingError` if the graph being traced calls Python, and so cannot be exported."""
    graph = tf.compat.v1.get_default_graph().as_graph_def()
    if any(node.op in _CALLS_PYTHON for node in _nodes(graph, [])):
        raise SettingError(
            setting,
            "the preprocessing calls Python, by tf.numpy_function or tf.py_function, so no "
            "other process could load the model. Use TensorFlow's own operations.",
        )


def require_harmless(folder: Path) -> None:
    """Raises `ConfigError` if the SavedModel has an operation that writes files.

    A SavedModel is a program, and someone else may have replaced it.
    """
    for meta in SavedModel.FromString((folder / "saved_model.pb").read_bytes()).meta_graphs:
        functions = meta.graph_def.library.function
        # Every model has a function that saves it, which loading and predicting never call.
        used = [str(meta.object_graph_def.SerializeToString())]
        used += [
            str(value.SerializeToString())
            for function in functions
            for node in function.node_def
            for value in node.attr.values()
            if value.WhichOneof("value") in ("func", "list")
        ]
        called = set(_SAVER.findall(" ".join(used)))
        names = (function.signature.name for function in functions)
        savers = [name for name in names if _SAVER.fullmatch(name) and name not in called]
        for node in _nodes(meta.graph_def, savers):
            prints_to_file = node.op == "PrintV2" and b"file://" in node.attr["output_stream"].s
            if _WRITES_FILES.fullmatch(node.op) or prints_to_file:
                raise ConfigError(f"{folder} is not loaded: its operation {node.op} writes files.")


def needs_text_operations(folder: Path) -> bool:
    """Returns whether the SavedModel has an operation that TensorFlow by itself lacks."""
    saved = SavedModel.FromString((folder / "saved_model.pb").read_bytes())
    used = {op.name for meta in saved.meta_graphs for op in meta.meta_info_def.stripped_op_list.op}
    return not used <= vars(tf.raw_ops).keys()


def _nodes(graph: tf.compat.v1.GraphDef, skipped: list[str]) -> Iterator[tf.compat.v1.NodeDef]:
    yield from graph.node
    for function in graph.library.function:
        if function.signature.name not in skipped:
            yield from function.node_def
