"""The `image_classification` task."""

import re
from collections.abc import Sequence

import keras
import numpy as np
import pyarrow as pa
import tensorflow as tf
import tensorflow_transform as tft

from trainer_module.data.tensors import RowNames, Tensors
from trainer_module.metrics.base import Outputs
from trainer_module.tasks.image_classification.settings import ImageClassificationSettings
from trainer_module.tasks.supervised import SupervisedTask
from trainer_module.vision import augmentation, pictures
from trainer_module.vision.backbones import Backbone, pooled
from trainer_module.vision.decoding import decode_images, unpack


class Classifier(keras.Model):
    def __init__(
        self, settings: ImageClassificationSettings, constant_output: list[float], bands: int = 3
    ) -> None:
        super().__init__(name="classifier")
        self.backbone = Backbone(settings, bands)
        self.pool = keras.layers.Flatten() if settings.pooling == "flatten" else pooled
        self.dropout = keras.layers.Dropout(settings.dropout)
        # The untrained model is the constant predictor, and sends no noise into its backbone.
        self.head = keras.layers.Dense(
            len(constant_output),
            kernel_initializer="zeros",
            bias_initializer=keras.initializers.Constant(constant_output),
            name="head",
        )

    def call(self, batch: Tensors, training: bool = False) -> tf.Tensor:
        features = self.backbone(batch["image"], training=training)[-1]
        return self.head(self.dropout(self.pool(features), training=training))


class ImageClassificationTask(SupervisedTask):
    settings_type = ImageClassificationSettings
    settings: ImageClassificationSettings
    inference_batch_size = 32

    def preprocess(self, columns: Tensors) -> Tensors:
        settings, column = self.settings, self.dataset.column("image")
        decoded = decode_images(columns["image"], settings.size, False, settings.equalize, column)
        return {"pixels": decoded["pixels"], **self.preprocess_label(columns)}

    def build_model(self, analysis: tft.TFTransformOutput) -> keras.Model:
        return Classifier(self.settings, self.constant_logits(), self.dataset.column("image").bands)

    def prepare(self, batch: Tensors, seeds: tf.Tensor | None) -> Tensors:
        settings, label = self.settings, batch["label"]
        images = unpack(batch["pixels"], settings.size, self.dataset.column("image").bands)
        if seeds is not None:
            windows = augmentation.random_windows(seeds, (settings.least_area, 1))
            if (mirrored_label := self._mirrored(label)) is not None:
                _, is_mirrored = augmentation.random_flips(seeds)
                windows = augmentation.flipped(windows, is_mirrored)
                label = tf.where(is_mirrored, mirrored_label, label)
            images = augmentation.recoloured_cut_out(
                images, windows, settings.size, seeds, settings.jitter
            )
        return {"image": tf.cast(images, tf.float32), "label": label, "weight": batch["weight"]}

    def images(self, rows: pa.RecordBatch, outputs: Outputs) -> dict[str, Sequence[np.ndarray]]:
        shown = zip(rows[: pictures.SHOWN].to_pylist(), outputs["prediction"], strict=False)
        return {
            "predicted (true)": [
                pictures.captioned(row["image"], f"{_text(said)} ({_text(row[self.label.name])})")
                for row, said in shown
            ]
        }

    def row_names(self, model: keras.Model, analysis: tft.TFTransformOutput) -> list[RowNames]:
        if not isinstance(model, Classifier):
            return []
        outputs = self.classes or [self.label.name]
        return [RowNames(model.head.kernel, 1, outputs), RowNames(model.head.bias, 0, outputs)]

    def _mirrored(self, label: tf.Tensor) -> tf.Tensor | None:
        """Returns the label of the mirrored image, or None if images must not be mirrored."""
        flip = self.settings.flip
        if flip == "auto" and self.classes:
            flip = {name: _other_side(name) for name in self.classes}
            flip = flip if set(flip.values()) == set(flip) else "none"
        elif flip == "auto":
            flip = "negate" if re.search("angle|steer", self.label.name, re.IGNORECASE) else "none"
        if isinstance(flip, dict):
            swaps = flip | {other: name for name, other in flip.items()}
            positions = [self.classes.index(swaps.get(name, name)) for name in self.classes]
            return tf.gather(tf.constant(positions, label.dtype), label)
        if flip == "negate":  # The label is standardised.
            return -label - 2 * self.label.mean / self.label.deviation
        return label if flip == "plain" else None


def _other_side(name: str) -> str:
    sides = {"left": "right", "Left": "Right", "LEFT": "RIGHT"}
    sides |= {right: left for left, right in sides.items()}
    return re.sub(f"(?<![A-Za-z])({'|'.join(sides)})(?![a-z])", lambda word: sides[word[0]], name)


def _text(value: bytes | str | float) -> str:
    if isinstance(value, bytes):
        return value.decode()
    return value if isinstance(value, str) else f"{value:.3g}"
