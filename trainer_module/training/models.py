"""Builds a task's model reproducibly, and records what the rows of its weights stand for."""

import contextlib
import hashlib
from collections.abc import Sequence
from pathlib import Path

import keras
import tensorflow as tf
import tensorflow_transform as tft

from trainer_module.data.tensors import Tensors
from trainer_module.task import Task
from trainer_module.training.checkpoints import Axis, Vocabulary, WeightLayout
from trainer_module.training.weights import by_name


def build_model(
    task: Task,
    analysis: tft.TFTransformOutput,
    sample: Tensors,
    seed: int,
    precision: str,
    strategy: tf.distribute.Strategy | None = None,
) -> keras.Model:
    keras.backend.clear_session(free_memory=False)  # Restarts the counters in layers' names.
    keras.utils.set_random_seed(seed)
    keras.config.set_dtype_policy(precision)
    try:
        with strategy.scope() if strategy else contextlib.nullcontext():
            model = task.build_model(analysis)
            model(sample, training=False)
    finally:
        keras.config.set_dtype_policy("float32")
    return model


def layout_of(task: Task, model: keras.Model, analysis: tft.TFTransformOutput) -> WeightLayout:
    names = {id(weight): name for name, weight in by_name(model.weights).items()}
    axes = {
        names[id(weight)]: Axis(axis=axis, names=list(row_names))
        for weight, axis, row_names in task.row_names(model, analysis)
    }
    classes = task.dataset.label.classes
    sizes = [len(classes)] if len(classes) != 2 else [1, 2]
    if any(axis.names == classes for axis in axes.values()):
        sizes = []  # The task names its class axes, so none is guessed from its length.
    vocabularies = {"label": _vocabulary("\n".join(classes).encode(), sizes)}
    for path in Path(analysis.transform_savedmodel_dir, tf.saved_model.ASSETS_DIRECTORY).glob("*"):
        size = len(path.read_bytes().splitlines())
        vocabularies[path.name] = _vocabulary(path.read_bytes(), range(size, size + 3))
    return WeightLayout(axes=axes, vocabularies=vocabularies)


def _vocabulary(content: bytes, sizes: Sequence[int]) -> Vocabulary:
    return Vocabulary(digest=hashlib.sha256(content).hexdigest(), sizes=list(sizes))
