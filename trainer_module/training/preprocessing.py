"""A task's preprocessing as tf.Transform analyses it, and as training and serving apply it."""

from collections.abc import Callable
from pathlib import Path

import tensorflow as tf
import tensorflow_transform as tft

from headrace_common.literal_paths import literal_path
from trainer_module.data.dataset import Dataset
from trainer_module.data.graph_ops import require_harmless, require_no_python
from trainer_module.data.tensors import Tensors, dtype_of, graph_columns, graph_names, rest_name
from trainer_module.task import Task


def preprocessing_fn(task: Task) -> Callable[[Tensors], Tensors]:
    """Wraps `Task.preprocess` for tf.Transform, whose inputs need names that TensorFlow takes."""
    names = graph_names(graph_columns(task.dataset.used_columns))

    def preprocess(inputs: Tensors) -> Tensors:
        outputs = task.preprocess({name: inputs[key] for name, key in names.items()})
        if ":" in task.settings.type:
            require_no_python("task.type")
        return outputs

    return preprocess


def trace(task: Task) -> None:
    """Raises what the preprocessing would raise in Transform, without any data."""
    names = graph_names(columns := graph_columns(task.dataset.used_columns))
    types = {c.name: tf.float32 if dtype_of(c).is_floating else tf.string for c in columns}
    specs = {names[name]: tf.TensorSpec([None], dtype) for name, dtype in types.items()}
    tft.get_analyze_input_columns(lambda inputs: preprocessing_fn(task)(dict(inputs)), specs)


class Preprocessor(tf.Module):
    """Applies the analysed graph, which maps raw columns to what `Task.preprocess` returned."""

    def __init__(self, transform_graph: Path, dataset: Dataset) -> None:
        super().__init__()
        self.analysis = tft.TFTransformOutput(literal_path(transform_graph))
        require_harmless(transform_graph / self.analysis.TRANSFORM_FN_DIR)
        self._layer = self.analysis.transform_features_layer()
        names = graph_names(graph_columns(dataset.used_columns))
        self._inputs = tuple(
            (c.name, names[c.name], c.offset, names.get(rest_name(c), ""))
            for c in dataset.used_columns
        )

    def __call__(self, columns: Tensors) -> Tensors:
        # tf.Transform takes no float64, so offsets are subtracted in front of its graph.
        inputs = {}
        for name, key, offset, rest in self._inputs:
            inputs[key] = tf.cast(columns[name] - offset, tf.float32) if offset else columns[name]
            if rest:
                left = columns[name] - offset - tf.cast(inputs[key], tf.float64)
                inputs[rest] = tf.cast(left, tf.float32)
        # After a `__call__`, saving would trace the layer again, slowly, with AutoGraph.
        return dict(self._layer.call(inputs))
