"""Builds the array model of a version, from its task's settings and its network's checkpoint."""

from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from headrace_common.errors import ConfigError
from trainer_module.data.dataset import Shard
from trainer_module.data.tensors import Tensors
from trainer_module.export.model_files import CHECKPOINT, DESCRIPTION, ModelDescription
from trainer_module.export.portable import images
from trainer_module.export.portable.base import ArrayModel, Arrays
from trainer_module.export.portable.pixels import Size
from trainer_module.export.portable.segmentation import Segmentation
from trainer_module.task import Task
from trainer_module.task_settings import TaskSettings
from trainer_module.tasks.detection.task import DetectionTask
from trainer_module.tasks.embedding.task import EmbeddingTask
from trainer_module.tasks.image_classification.task import ImageClassificationTask
from trainer_module.tasks.registry import create_task
from trainer_module.tasks.segmentation.task import SegmentationTask
from trainer_module.training.checkpoints import Checkpoint
from trainer_module.training.models import build_model
from trainer_module.training.weights import by_name

_IMAGE_MODELS: dict[type[Task], type[images.ImageModel]] = {
    ImageClassificationTask: images.Classification,
    EmbeddingTask: images.Embedding,
    DetectionTask: images.Detection,
}
_ONE_ROW_AN_IMAGE = ("/bank", "/gallery")


class NotPortableError(ConfigError):
    """A version has no array model. The message is the cause, as part of a sentence."""


def array_model(
    folder: Path, settings: TaskSettings, size: Size | None, decode: images.Decoder
) -> ArrayModel:
    """Returns the array model of the version in `folder`.

    Args:
        folder: The version's folder.
        settings: The settings that it was trained with.
        size: The height and width of the images that the model will take. The default is the
            size to which the task decodes them.
        decode: Reads an example's image.
    """
    description = ModelDescription.read(folder / DESCRIPTION)
    if description.runtime != ModelDescription.model_fields["runtime"].default:
        raise NotPortableError("Headrace did not build its network")
    task = create_task(settings, description.dataset)
    task.calibration, base = description.calibration, _built_in_base(task)
    weights = Checkpoint.load(folder / CHECKPOINT).scored_weights
    if base is EmbeddingTask:  # It sizes its weights by the train split, which is not described.
        rows = max(len(own) for name, own in weights.items() if name.endswith(_ONE_ROW_AN_IMAGE))
        train = Shard(split="train", source="", file="", rows=rows)
        task.dataset = task.dataset.model_copy(update={"shards": [train]})
    if isinstance(task, SegmentationTask):
        sample = {
            "series": tf.zeros([1, 1, 1, 1, task.series.channels]),
            "is_real": tf.ones([1, 1], tf.bool),
        }
        return Segmentation(task, _network(task, sample, weights), folder)
    sample = {"image": tf.zeros([1, *task.settings.size, task.dataset.column("image").bands])}
    return _IMAGE_MODELS[base](task, _network(task, sample, weights), size, decode)


def _built_in_base(task: Task) -> type[Task]:
    """Returns the built-in task whose preprocessing this one has. Its network may be its own."""
    bases: list[type[Task]] = [*_IMAGE_MODELS, SegmentationTask]
    base = next((own for own in bases if isinstance(task, own)), None)
    if base is None:
        raise NotPortableError(
            "that is possible only for image classification and regression, detection, "
            "embedding and segmentation"
        )
    own_code = ["preprocess", "prepare", *["outputs"] * (base in (DetectionTask, EmbeddingTask))]
    for method in own_code:
        if getattr(type(task), method) is not getattr(base, method):
            raise NotPortableError(f"its task has its own `{method}`, which cannot be carried over")
    return base


def _network(task: Task, sample: Tensors, weights: Arrays) -> keras.Model:
    no_analysis: Any = None  # The built-in `preprocess` has none that a network needs.
    network = build_model(task, no_analysis, sample, 0, "float32")
    variables = by_name(network.weights)
    for name, variable in variables.items():
        if name not in weights or weights[name].shape != variable.shape:
            raise NotPortableError(f'the task\'s code no longer builds its weight "{name}"')
        variable.assign(weights[name])
    return network
