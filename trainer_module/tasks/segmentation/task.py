"""The `segmentation` task."""

import math
from collections.abc import Sequence
from functools import cached_property, partial

import keras
import numpy as np
import pyarrow as pa
import tensorflow as tf
import tensorflow_transform as tft

from trainer_module.data import arrays
from trainer_module.data.dataset import Dataset
from trainer_module.data.tensors import RowNames, Tensors, padded_to, parse_array
from trainer_module.metrics.base import Metric, Outputs
from trainer_module.metrics.segmentation import Pixels
from trainer_module.task import Task
from trainer_module.tasks.segmentation.series import Series
from trainer_module.tasks.segmentation.settings import SegmentationSettings
from trainer_module.vision import pictures
from trainer_module.vision.recurrent import Cell, last_output

UNKNOWN = -1


class Segmenter(keras.Model):
    """Reads the dates forward and backward, and classifies each pixel from the two last states."""

    def __init__(self, settings: SegmentationSettings, channels: int, classes: int) -> None:
        super().__init__(name="segmenter")
        self.cells = [
            Cell(settings.cell, channels, settings.width, name) for name in ("forward", "backward")
        ]
        convolution = partial(keras.layers.Conv2D, kernel_size=3, padding="same", activation="relu")
        self.context = [
            convolution(2 * settings.width, dilation_rate=2**layer, name=f"context_{layer}")
            for layer in range(settings.context_layers)
        ]
        self.head = keras.layers.Dense(classes, name="head", dtype="float32")

    def call(self, batch: Tensors, training: bool = False) -> tf.Tensor:
        series, is_real = batch["series"], batch["is_real"]
        forward = last_output(self.cells[0], series, is_real)
        backward = last_output(self.cells[1], tf.reverse(series, [1]), tf.reverse(is_real, [1]))
        features = tf.concat([forward, backward], axis=-1)
        for layer in self.context:
            features += layer(features)
        return self.head(features)


class SegmentationTask(Task):
    settings_type = SegmentationSettings
    settings: SegmentationSettings
    inference_batch_size = 8

    @cached_property
    def series(self) -> Series:
        return Series(self.dataset)

    @cached_property
    def codes(self) -> list[int]:
        return [self.dataset.label.codes[name] for name in self.dataset.label.classes]

    def preprocess(self, columns: Tensors) -> Tensors:
        # The arrays stay encoded, because tiles differ in size.
        cells = {name: columns[name] for name in self.series.names}
        spec = tf.TensorSpec([2, self.series.band_count])
        own = tf.map_fn(self.series.moments, cells, fn_output_signature=spec)
        moments = tft.mean(own, reduce_instance_dims=False) + tf.zeros_like(own)
        return {**cells, "moments": moments, "mask": columns[self.dataset.label.name]}

    def build_model(self, analysis: tft.TFTransformOutput) -> keras.Model:
        return Segmenter(self.settings, self.series.channels, len(self.codes))

    def prepare(self, batch: Tensors, seeds: tf.Tensor | None) -> Tensors:
        dates, *sides = self.series.largest
        shape: list[int | None] = [None] * 3
        if seeds is None:
            lengths = tf.reduce_max(
                tf.map_fn(self._padded_shape, batch, fn_output_signature=tf.int32), 0
            )
            lengths = tf.unstack(lengths, 3)
        else:
            drawn = min(self.settings.dates or math.ceil(dates * 2 / 3), dates)
            lengths = shape = [drawn, *(min(side, self.settings.crop) for side in sides)]
            batch = {**batch, "seed": seeds}
        specs = {
            "series": tf.TensorSpec([*shape, self.series.channels]),
            "is_real": tf.TensorSpec(shape[:1], tf.bool),
            "mask": tf.TensorSpec(shape[1:], tf.int32),
        }
        return tf.map_fn(lambda row: self._tile(row, lengths), batch, fn_output_signature=specs)

    def loss(self, batch: Tensors, predictions: tf.Tensor) -> tf.Tensor:
        truth = tf.cast(batch["mask"][..., None] == self.codes, tf.float32)
        log_loss = -tf.reduce_sum(truth * tf.nn.log_softmax(predictions), axis=[1, 2, 3])
        return log_loss / tf.maximum(tf.reduce_sum(truth, axis=[1, 2, 3]), 1)

    def outputs(self, batch: Tensors, predictions: tf.Tensor) -> Tensors:
        return {
            "prediction": tf.gather(self.codes, tf.argmax(predictions, axis=-1)),
            "confidence": tf.reduce_max(tf.nn.softmax(predictions), axis=-1),
        }

    def metrics(self) -> Sequence[Metric]:
        return [Pixels(self.dataset.label)]

    def monitored_metric(self) -> str:
        return "loss"

    def images(self, rows: pa.RecordBatch, outputs: Outputs) -> dict[str, Sequence[np.ndarray]]:
        masks = arrays.of_column(rows[self.dataset.label.name][: pictures.SHOWN])
        pairs = (
            (mask, predicted[: mask.shape[0], : mask.shape[1]])
            for mask, predicted in zip(masks, outputs["prediction"], strict=False)
        )
        drawn = [pictures.side_by_side(list(map(pictures.colours, pair)), 128) for pair in pairs]
        return {"true beside predicted": drawn}

    def row_names(self, model: keras.Model, analysis: tft.TFTransformOutput) -> list[RowNames]:
        if not isinstance(model, Segmenter):
            return []
        classes = self.dataset.label.classes
        return [RowNames(model.head.kernel, 1, classes), RowNames(model.head.bias, 0, classes)]

    def constant_outputs(self, rows: pa.RecordBatch) -> Outputs:
        commonest = self.codes[np.argmax(list(self.dataset.label.class_counts.values()))]
        masks = arrays.of_column(rows[self.dataset.label.name])
        return {"prediction": arrays.stacked([np.full_like(mask, commonest) for mask in masks])}

    def comparable(self, outputs: Outputs, trained_on: Dataset) -> Outputs:
        """Renumbers the live model's classes to today's ids, matching them by name."""
        ours, theirs = self.dataset.label.codes, trained_on.label.codes
        renumbered = np.full(max(theirs.values()) + 1, UNKNOWN)
        renumbered[list(theirs.values())] = [ours.get(name, UNKNOWN) for name in theirs]
        return {"prediction": arrays.stacked([renumbered[m] for m in outputs["prediction"]])}

    def _mask(self, row: Tensors) -> tf.Tensor:
        return parse_array(row["mask"], self.dataset.column(self.dataset.label.name))

    def _padded_shape(self, row: Tensors) -> tf.Tensor:
        """Returns the shape to pad to: the largest in validation, the tile's own in serving."""
        own = tf.shape(parse_array(row[self.series.finest.name], self.series.finest))[:3]
        return tf.where(tf.size(self._mask(row)) > 0, self.series.largest, own)

    def _tile(self, row: Tensors, lengths: Sequence[tf.Tensor | int]) -> Tensors:
        series, is_real = self.series.standardised(self.series.parsed(row), row["moments"])
        mask = self._mask(row)
        if "seed" in row:
            draws = tf.random.stateless_uniform([4 + tf.shape(is_real)[0]], row["seed"])
            real_first = tf.argsort(draws[4:] - tf.cast(is_real, tf.float32))
            dates = tf.sort(real_first[: lengths[0]])
            room = tf.maximum(tf.shape(mask) - lengths[1:], 0) + 1
            top, left = tf.unstack(tf.cast(draws[:2] * tf.cast(room, tf.float32), tf.int32))
            window = slice(top, top + lengths[1]), slice(left, left + lengths[2])
            axes = tf.where((draws[2:4] < 0.5) & self.settings.flip)[:, 0]
            series = tf.reverse(tf.gather(series, dates)[:, *window], axes + 1)
            is_real, mask = tf.gather(is_real, dates), tf.reverse(mask[window], axes)
        return {
            "series": padded_to(series, lengths),
            "is_real": padded_to(is_real, lengths[:1], False),
            "mask": padded_to(mask, lengths[1:], UNKNOWN),
        }
