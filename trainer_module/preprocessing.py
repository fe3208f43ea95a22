"""A task's preprocessing as tf.Transform analyses it, and as training and serving apply it."""

from collections.abc import Callable
from pathlib import Path

import tensorflow as tf
import tensorflow_transform as tft

from trainer_module.dataset import Dataset
from trainer_module.task import Task
from trainer_module.tensors import Tensors, graph_names


def preprocessing_fn(task: Task) -> Callable[[Tensors], Tensors]:
    names = graph_names(task.dataset.used_columns)
    return lambda inputs: task.preprocess({name: inputs[key] for name, key in names.items()})


class Preprocessor(tf.Module):
    """The analysed graph, from canonical columns to what `Task.preprocess` returned."""

    def __init__(self, transform_graph: Path, dataset: Dataset) -> None:
        super().__init__()
        self.analysis = tft.TFTransformOutput(str(transform_graph))
        self._layer = self.analysis.transform_features_layer()
        self._names = tuple(graph_names(dataset.used_columns).items())

    def __call__(self, columns: Tensors) -> Tensors:
        return dict(self._layer({key: columns[name] for name, key in self._names}))
