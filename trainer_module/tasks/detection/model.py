"""A one-stage detector without anchors: each location on a feature pyramid proposes one box."""

import math

import keras
import numpy as np
import tensorflow as tf
from keras import layers, ops

from headrace_common.errors import SettingError
from trainer_module.data.tensors import Tensors
from trainer_module.tasks.detection.settings import DetectionSettings
from trainer_module.vision.backbones import Backbone, convolved

_INITIAL_SCORE = 0.01  # Keeps the many background places from swamping the first steps.


class Detector(keras.Model):
    def __init__(self, settings: DetectionSettings, classes: int, bands: int = 3) -> None:
        super().__init__(name="detector")
        self.backbone = Backbone(settings, bands)
        shapes = self.backbone.shapes[-settings.levels :]
        if len(shapes) < settings.levels or len(shapes[0]) != 3:
            problem = f"the backbone has no pyramid of {settings.levels} feature maps."
            raise SettingError("task.levels", problem)
        self.pyramid = _pyramid(shapes, settings)
        bias = keras.initializers.Constant(math.log(_INITIAL_SCORE / (1 - _INITIAL_SCORE)))
        small = keras.initializers.RandomNormal(stddev=0.01)
        self.classes = layers.Dense(
            classes,
            kernel_initializer=small,
            bias_initializer=bias,
            name="classes",
            dtype="float32",
        )
        self.sides = layers.Dense(4, kernel_initializer="zeros", name="sides", dtype="float32")
        self.places = np.concatenate([_places(shape, settings.size) for shape in shapes])

    def call(self, batch: Tensors, training: bool = False) -> Tensors:
        """Returns each location's class "logits", "boxes", and x, y and stride as "places"."""
        maps = self.backbone(batch["image"], training=training)[-len(self.pyramid.inputs) :]
        features = self.pyramid(maps, training=training)
        centres, strides = self.places[:, :2], self.places[:, 2:]
        reach = 2 * strides * tf.exp(tf.minimum(self.sides(features), 5))
        return {
            "logits": self.classes(features),
            "boxes": tf.concat([centres - reach[..., :2], centres + reach[..., 2:]], axis=-1),
            "places": self.places + tf.zeros_like(reach[..., :1]),
        }


def _pyramid(shapes: list[tuple[int, ...]], settings: DetectionSettings) -> keras.Model:
    inputs, width = [keras.Input(shape) for shape in shapes], settings.pyramid_width
    outputs: list[tf.Tensor] = []
    above = None
    for level, shape in reversed(list(enumerate(shapes))):
        merged = convolved(inputs[level], width, f"pyramid_{level}", size=1)
        if above is not None:
            merged += layers.UpSampling2D()(above)[:, : shape[0], : shape[1]]
        above = features = merged
        for layer in range(settings.head_layers):
            features = ops.relu(convolved(features, width, f"head_{level}_{layer}"))
        outputs.insert(0, layers.Reshape((shape[0] * shape[1], width))(features))
    return keras.Model(inputs, ops.concatenate(outputs, axis=1), name="pyramid")


def _places(shape: tuple[int, ...], size: tuple[int, int]) -> np.ndarray:
    stride = 2 ** round(math.log2(size[0] / shape[0]))
    y, x = (np.indices(shape[:2]).reshape(2, -1) + 0.5) * stride
    return np.column_stack([x, y, np.full_like(x, stride)]).astype(np.float32)
