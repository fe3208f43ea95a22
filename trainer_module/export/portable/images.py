"""The array models of the tasks that look at one image: classification, embedding and detection."""

from collections.abc import Callable, Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from trainer_module.data.dataset import Label
from trainer_module.data.tensors import Tensors
from trainer_module.export.portable.base import ArrayModel, Arrays, names_at
from trainer_module.export.portable.pixels import Frames, Size, centre_of, scale_of
from trainer_module.metrics.base import Outputs
from trainer_module.metrics.labels import own_values
from trainer_module.metrics.names import SCORE_THRESHOLD, output_name
from trainer_module.metrics.tags import SEPARATOR
from trainer_module.task import Task
from trainer_module.tasks.detection.task import MOST_DETECTIONS, DetectionTask
from trainer_module.tasks.embedding.task import SERVED_MARGIN, EmbeddingTask
from trainer_module.tasks.heads.base import Head
from trainer_module.tasks.image_classification.task import ImageClassificationTask

Decoder = Callable[[bytes], np.ndarray]
"""Returns an example's upright pixels, with the shape (height, width, bands)."""
_POSITION = "The position of the predicted class in `classes`."


class ImageModel(ArrayModel):
    """Takes one input, `image`. `size` is its height and width, or None for the task's own."""

    keeps_proportions = False

    def __init__(self, task: Any, network: keras.Model, size: Size | None, decode: Decoder) -> None:
        super().__init__(network)
        self.task, self._decode, stored = task, decode, self.stored_size(task)
        column, equalize = task.dataset.column("image"), task.settings.equalize
        self.frames = Frames(column, size or stored, stored, equalize, self.keeps_proportions)
        self.inputs = {"image": self.frames.port}
        self.facts = {"classes": task.dataset.label.classes} if task.dataset.label.classes else {}

    @staticmethod
    def stored_size(task: Task) -> Size:
        return task.settings.size

    def feed(self, row: Mapping[str, Any]) -> Arrays:
        return {"image": self.frames.fitted(self._decode(row["image"]))[None]}


class Classification(ImageModel):
    task: ImageClassificationTask

    def __init__(self, task: Any, network: keras.Model, size: Size | None, decode: Decoder) -> None:
        super().__init__(task, network, size, decode)
        label, self.outputs = self.task.label, {}
        for own in label.each:
            meaning = f'The predicted "{own.name}".' if not own.classes else _POSITION
            meaning = "1 for each predicted tag of `classes`." if own.has_tags else meaning
            self.outputs[self._name("prediction", own)] = meaning
            if own.classes and label.several:
                self.outputs[self._name("probability", own)] = (
                    "The probability of the second class."
                )
                self.facts.setdefault("classes", {})[own.name] = own.classes
        if label.classes:
            self.outputs["probabilities"] = "The probability of each of `classes`."

    def __call__(self, inputs: Tensors) -> Tensors:
        batch = {"image": self.frames.decoded(inputs["image"])}
        outputs = self.task.outputs(batch, self.run_network(batch))
        for head, _, _ in self.task.head.blocks:
            if head.label.classes:
                outputs[self._name("prediction", head.label)] = self._decided(head, outputs)
        return outputs

    def read(self, outputs: Arrays, row: Mapping[str, Any]) -> Outputs:
        named = dict(outputs)
        for own in (own for own in self.task.label.each if own.classes):
            found = outputs[name := self._name("prediction", own)]
            if own.has_tags:
                tags = names_at(np.flatnonzero(found[0]), own.classes)
                named[name] = np.array([SEPARATOR.encode().join(tags)], object)
            else:
                named[name] = names_at(found, own.classes)
        return named

    def _name(self, output: str, label: Label) -> str:
        return output_name(output, label.name) if self.task.label.several else output

    def _decided(self, head: Head, outputs: Tensors) -> tf.Tensor:
        """Decides as the head does, by its thresholds or its costs, but gives positions."""
        label, calibration = head.label, self.task.calibration
        if self.task.label.several:
            calibration = own_values(calibration, label)
            yes = outputs[self._name("probability", label)]
            probabilities = tf.stack([1 - yes, yes], axis=1)
        else:
            probabilities = outputs["probabilities"]
        (decision,) = (own.astype(np.float32) for own in head.decisions(calibration).values())
        if label.has_tags:
            return tf.cast(probabilities >= decision, tf.int32)
        if (positive := self.task.settings.positive_class(label)) is not None:
            place = label.classes.index(positive)
            is_positive = tf.cast(probabilities[:, place] >= decision[0], tf.int32)
            return is_positive if place else 1 - is_positive
        if len(decision):
            extras = np.zeros((head.size, head.size), np.float32)
            true, said, extra = decision.reshape(-1, 3).T
            extras[true.astype(int), said.astype(int)] = extra
            probabilities -= probabilities @ extras
        return tf.argmax(probabilities, axis=1, output_type=tf.int32)


class Embedding(ImageModel):
    task: EmbeddingTask

    def __init__(self, task: Any, network: keras.Model, size: Size | None, decode: Decoder) -> None:
        super().__init__(task, network, size, decode)
        self.outputs = {"embedding": "A vector of length 1."}
        self.outputs |= {"prediction": _POSITION} if self.facts else {}

    @staticmethod
    def stored_size(task: Task) -> Size:
        assert isinstance(task, EmbeddingTask)
        return task.stored_size

    def __call__(self, inputs: Tensors) -> Tensors:
        images = self.frames.decoded(inputs["image"])
        images = centre_of(images, SERVED_MARGIN, self.task.settings.size)
        found = self.run_network({"image": images})
        outputs = {"embedding": found["embedding"]}
        if "votes" in found:
            outputs["prediction"] = tf.argmax(found["votes"], axis=1, output_type=tf.int32)
        return outputs

    def read(self, outputs: Arrays, row: Mapping[str, Any]) -> Outputs:
        classes, embedding = self.task.dataset.label.classes, outputs["embedding"]
        voted = names_at(outputs["prediction"], classes) if classes else embedding
        return {"prediction": voted, "embedding": embedding}


class Detection(ImageModel):
    task: DetectionTask
    keeps_proportions, takes_batches = True, False

    def __init__(self, task: Any, network: keras.Model, size: Size | None, decode: Decoder) -> None:
        super().__init__(task, network, size, decode)
        self.outputs = {
            "boxes": "Each box's left, top, right and bottom, in the input's pixels.",
            "scores": "Each box's score, highest first. Keep those that reach `score_threshold`.",
            "prediction": "The position of each box's class in `classes`, or -1 after `count`.",
            "count": "How many of the boxes are real. The rest are padding.",
        }
        self.facts["score_threshold"] = task.calibration.get(SCORE_THRESHOLD)

    def __call__(self, inputs: Tensors) -> Tensors:
        settings, size = self.task.settings, self.frames.size
        found = self.run_network({"image": self.frames.decoded(inputs["image"])})
        boxes, scores = found["boxes"][0], tf.reshape(tf.sigmoid(found["logits"]), [-1])
        # Each class's boxes move to a region of their own, so that one pass suppresses within each.
        classes = found["logits"].shape[2]
        span = tf.reduce_max(boxes) - tf.reduce_min(boxes) + 1
        apart = boxes[:, None] + span * np.arange(classes, dtype=np.float32)[:, None]
        chosen, count = tf.raw_ops.NonMaxSuppressionV4(
            boxes=tf.reshape(apart, [-1, 4]),
            scores=scores,
            max_output_size=MOST_DETECTIONS,
            iou_threshold=settings.most_overlap,
            score_threshold=settings.least_score,
            pad_to_max_output_size=True,
        )
        chosen, is_real = tf.reshape(chosen, [MOST_DETECTIONS]), tf.range(MOST_DETECTIONS) < count
        places, kept = chosen // classes, tf.cast(is_real, tf.float32)
        boxes = tf.gather(boxes, places) * kept[:, None] / scale_of(size, settings.size)
        return {
            "boxes": tf.minimum(tf.maximum(boxes, 0), np.array(size[::-1] * 2, np.float32))[None],
            "scores": (tf.gather(scores, chosen) * kept)[None],
            "prediction": tf.where(is_real, chosen - places * classes, -1)[None],
            "count": tf.reshape(count, [1]),
        }

    def read(self, outputs: Arrays, row: Mapping[str, Any]) -> Outputs:
        height, width = self._decode(row["image"]).shape[:2]
        boxes = outputs["boxes"] / scale_of((height, width), self.frames.size)
        return {
            **outputs,
            "boxes": np.minimum(boxes, np.array([width, height] * 2, np.float32)),
            "prediction": names_at(outputs["prediction"], self.task.dataset.label.classes),
        }
