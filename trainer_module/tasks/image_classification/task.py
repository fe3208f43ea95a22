"""The `image_classification` task."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import pyarrow as pa
import tensorflow as tf
import tensorflow_transform as tft

from trainer_module.data.tensors import RowNames, Tensors
from trainer_module.metrics.base import Outputs
from trainer_module.metrics.labels import by_label
from trainer_module.metrics.tags import SEPARATOR
from trainer_module.tasks.image_classification.mirroring import mirrored
from trainer_module.tasks.image_classification.settings import ImageClassificationSettings
from trainer_module.tasks.supervised import SupervisedTask
from trainer_module.vision import augmentation, pictures
from trainer_module.vision.backbones import PoolingModel
from trainer_module.vision.decoding import decode_images, unpack


class Classifier(PoolingModel):
    def __init__(
        self, settings: ImageClassificationSettings, constant_output: list[float], bands: int = 3
    ) -> None:
        pool = keras.layers.Flatten() if settings.pooling == "flatten" else None
        super().__init__(settings, bands, "classifier", pool)
        self.dropout = keras.layers.Dropout(settings.dropout)
        # The untrained model is the constant predictor, and sends no noise into its backbone.
        self.head = keras.layers.Dense(
            len(constant_output),
            kernel_initializer="zeros",
            bias_initializer=keras.initializers.Constant(constant_output),
            name="head",
        )

    def call(self, batch: Tensors, training: bool = False) -> tf.Tensor:
        return self.head(self.dropout(self.features(batch, training), training=training))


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
            if (mirrored_label := mirrored(label, self.label, settings.flip)) is not None:
                _, is_mirrored = augmentation.random_flips(seeds)
                windows = augmentation.flipped(windows, is_mirrored)
                is_mirrored = is_mirrored[:, None] if label.shape.rank == 2 else is_mirrored
                label = tf.where(is_mirrored, mirrored_label, label)
            images = augmentation.recoloured_cut_out(
                images, windows, settings.size, seeds, settings.jitter
            )
        return {"image": tf.cast(images, tf.float32), "label": label, "weight": batch["weight"]}

    def frozen_part(self, model: keras.Model) -> Callable[[Tensors], Tensors] | None:
        is_fixed = self.settings.has_fixed_features and isinstance(model, PoolingModel)
        return model.with_features if is_fixed else None

    def images(self, rows: pa.RecordBatch, outputs: Outputs) -> dict[str, Sequence[np.ndarray]]:
        shown, each = rows[: pictures.SHOWN].to_pylist(), by_label(outputs, self.label)

        def caption(index: int, row: dict[str, Any]) -> str:
            pairs = ((own["prediction"][index], row[label.name]) for label, own in each)
            return ", ".join(f"{_text(said)} ({_text(true)})" for said, true in pairs)

        drawn = [pictures.captioned(row["image"], caption(n, row)) for n, row in enumerate(shown)]
        return {"predicted (true)": drawn}

    def row_names(self, model: keras.Model, analysis: tft.TFTransformOutput) -> list[RowNames]:
        if not isinstance(model, Classifier):
            return []
        outputs = self.head.score_names()
        return [RowNames(model.head.kernel, 1, outputs), RowNames(model.head.bias, 0, outputs)]


def _text(value: bytes | str | float | list[str]) -> str:
    value = value.decode() if isinstance(value, bytes) else value
    if isinstance(value, str | list):
        return " + ".join(value.split(SEPARATOR) if isinstance(value, str) else value)
    return f"{value:.3g}"
