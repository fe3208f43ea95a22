"""The `detection` task."""

from collections.abc import Iterable, Sequence

import keras
import numpy as np
import pyarrow as pa
import tensorflow as tf
import tensorflow_transform as tft

from trainer_module.data import arrays
from trainer_module.data.tensors import RowNames, Tensors, padded_to, parse_array
from trainer_module.metrics.base import Metric, Outputs
from trainer_module.metrics.detection import AveragePrecision, from_score
from trainer_module.metrics.names import SCORE_THRESHOLD
from trainer_module.task import Task
from trainer_module.tasks.detection.loss import detection_loss
from trainer_module.tasks.detection.model import Detector
from trainer_module.tasks.detection.settings import DetectionSettings
from trainer_module.vision import augmentation, overlays, pictures
from trainer_module.vision.decoding import decode_images, fitting, unpack

MOST_DETECTIONS = 100
_LEAST_VISIBLE = 0.25  # A box is dropped if a crop leaves less than this share of its area.
_USUAL_THRESHOLD = 0.3  # It holds during training, and if the model finds nothing in eval.
_SIDE = 560


class DetectionTask(Task):
    settings_type = DetectionSettings
    settings: DetectionSettings
    inference_batch_size = 16

    def preprocess(self, columns: Tensors) -> Tensors:
        settings, label, most = self.settings, self.dataset.label, self.settings.max_boxes
        column = self.dataset.column("image")
        decoded = decode_images(columns["image"], settings.size, True, settings.equalize, column)
        boxes = tf.map_fn(
            lambda cell: padded_to(parse_array(cell, self.dataset.column("boxes")), [most]),
            columns["boxes"],
            fn_output_signature=tf.TensorSpec([most, 5]),
        )
        names = tf.strings.split(columns[label.name], "\n").to_tensor("", shape=[None, most])
        is_class = tf.equal(names[..., None], label.classes)
        scale = fitting(decoded["original_size"], settings.size)
        return {
            **decoded,
            "boxes": boxes[..., :4] * scale[:, None, None],
            "crowds": boxes[..., 4],
            "classes": tf.where(tf.reduce_any(is_class, axis=2), tf.argmax(is_class, axis=2), -1),
        }

    def build_model(self, analysis: tft.TFTransformOutput) -> keras.Model:
        bands = self.dataset.column("image").bands
        return Detector(self.settings, len(self.dataset.label.classes), bands)

    def prepare(self, batch: Tensors, seeds: tf.Tensor | None) -> Tensors:
        settings, rest = self.settings, {k: v for k, v in batch.items() if k != "pixels"}
        images = unpack(batch["pixels"], settings.size, self.dataset.column("image").bands)
        if seeds is None:
            return {**rest, "image": tf.cast(images, tf.float32)}
        areas = (1 - settings.zoom, 1 + settings.zoom)
        upside_down, mirrored = augmentation.random_flips(seeds)
        windows = augmentation.flipped(
            augmentation.random_windows(seeds, areas, inside=False),
            mirrored & (settings.flip != "none"),
            upside_down & (settings.flip == "both"),
        )
        boxes, is_visible = boxes_in_windows(batch["boxes"], windows, settings.size)
        return {
            **rest,
            "image": augmentation.recoloured_cut_out(
                images, windows, settings.size, seeds, settings.jitter
            ),
            "boxes": boxes,
            "classes": tf.where(is_visible, batch["classes"], -1),
        }

    def loss(self, batch: Tensors, predictions: Tensors) -> Tensors:
        return detection_loss(batch, predictions, list(self.dataset.label.class_counts.values()))

    def outputs(self, batch: Tensors, predictions: Tensors) -> Tensors:
        boxes, scores, classes, count = tf.image.combined_non_max_suppression(
            predictions["boxes"][:, :, None],
            tf.sigmoid(predictions["logits"]),
            MOST_DETECTIONS,
            MOST_DETECTIONS,
            self.settings.most_overlap,
            self.settings.least_score,
            clip_boxes=False,
        )
        original = batch["original_size"]
        boxes /= fitting(original, self.settings.size)[:, None, None]
        names = tf.gather(self.dataset.label.classes, tf.cast(classes, tf.int32))
        return {
            "prediction": tf.where(tf.sequence_mask(count, MOST_DETECTIONS), names, ""),
            "boxes": tf.clip_by_value(boxes, 0, tf.tile(original[:, None, ::-1], [1, 1, 2])),
            "scores": scores,
            "count": count,
        }

    def metrics(self) -> Sequence[Metric]:
        return [AveragePrecision(self.dataset.label)]

    def calibrate(self, scored: Iterable[tuple[pa.RecordBatch, Outputs]]) -> dict[str, float]:
        best = AveragePrecision(self.dataset.label).best_threshold(scored)
        return {SCORE_THRESHOLD: _USUAL_THRESHOLD if best is None else best}

    def images(self, rows: pa.RecordBatch, outputs: Outputs) -> dict[str, Sequence[np.ndarray]]:
        label, least = self.dataset.label, self.calibration.get(SCORE_THRESHOLD, _USUAL_THRESHOLD)
        kept, drawn = from_score(outputs, least), []
        for index, row in enumerate(rows[: pictures.SHOWN].to_pylist()):
            original, truth = pictures.opened(row["image"]), arrays.decode(row["boxes"])
            image, extent = overlays.resized(original, _SIDE, _SIDE), np.tile(original.size, 2)
            is_kept = kept["prediction"][index] != b""
            names, boxes, scores = (
                kept[name][index][is_kept] for name in ("prediction", "boxes", "scores")
            )
            true = overlays.with_boxes(
                image,
                "True",
                truth[:, :4] / extent,
                row[label.name],
                label.classes,
                is_crowd=truth[:, 4] > 0,
            )
            title, said = f"Predicted, score ≥ {least:g}", [name.decode() for name in names]
            found = overlays.with_boxes(image, title, boxes / extent, said, label.classes, scores)
            drawn.append(np.asarray(overlays.in_a_row([true, found])))
        return {"detections": drawn}

    def row_names(self, model: keras.Model, analysis: tft.TFTransformOutput) -> list[RowNames]:
        if not isinstance(model, Detector):
            return []
        classes = self.dataset.label.classes
        return [
            RowNames(model.classes.kernel, 1, classes),
            RowNames(model.classes.bias, 0, classes),
        ]

    def constant_outputs(self, rows: pa.RecordBatch) -> Outputs:
        return {
            "prediction": np.empty((len(rows), 0), object),
            "boxes": np.empty((len(rows), 0, 4)),
            "scores": np.empty((len(rows), 0)),
        }


def boxes_in_windows(
    boxes: tf.Tensor, windows: tf.Tensor, size: tuple[int, int]
) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the boxes in the pixels of the cropped images, and which are still visible."""
    start, end = windows[:, None, 1::-1], windows[:, None, :1:-1]
    extent = tf.constant(size[::-1], tf.float32)
    corners = [(corner - start * extent) / (end - start) for corner in tf.split(boxes, 2, axis=-1)]
    whole = tf.minimum(*corners), tf.maximum(*corners)
    low, high = (tf.clip_by_value(corner, 0, extent) for corner in whole)
    visible = tf.reduce_prod(high - low, axis=-1)
    is_visible = visible > _LEAST_VISIBLE * tf.reduce_prod(whole[1] - whole[0], axis=-1)
    return tf.concat([low, high], axis=-1), is_visible
