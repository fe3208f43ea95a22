"""The `embedding` task: local aggregation, or a projection of a frozen backbone's features."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import keras
import numpy as np
import pyarrow as pa
import tensorflow as tf
import tensorflow_transform as tft
from sklearn.cluster import KMeans

from trainer_module.data.dataset import Dataset
from trainer_module.data.tensors import Tensors
from trainer_module.metrics.base import Metric, Outputs
from trainer_module.metrics.classification import Decisions, class_ids
from trainer_module.metrics.embedding import Spread
from trainer_module.step import Step
from trainer_module.task import Hook, Task
from trainer_module.tasks.embedding.model import Embedder
from trainer_module.tasks.embedding.settings import EmbeddingSettings
from trainer_module.vision import augmentation, pictures
from trainer_module.vision.backbones import PoolingModel
from trainer_module.vision.decoding import decode_images, unpack

SERVED_MARGIN = 0.1
"""The share of an image that is cut off each side outside training."""
_MOST_CLUSTERS = 30_000


class EmbeddingTask(Task):
    settings_type = EmbeddingSettings
    settings: EmbeddingSettings
    needs_row_index = True

    def preprocess(self, columns: Tensors) -> Tensors:
        size, column = self.stored_size, self.dataset.column("image")
        decoded = decode_images(columns["image"], size, False, self.settings.equalize, column)
        return {"pixels": decoded["pixels"]}

    def build_model(self, analysis: tft.TFTransformOutput) -> keras.Model:
        rows, classes = self.dataset.rows("train"), len(self.dataset.label.classes)
        return Embedder(self.settings, rows, classes, self.dataset.column("image").bands)

    def prepare(self, batch: Tensors, seeds: tf.Tensor | None) -> Tensors:
        settings = self.settings
        images = unpack(batch["pixels"], self.stored_size, self.dataset.column("image").bands)
        if seeds is None:
            window = [SERVED_MARGIN] * 2 + [1 - SERVED_MARGIN] * 2
            centre = tf.tile([window], [tf.shape(images)[0], 1])
            return {"image": augmentation.cut_out(images, centre, settings.size)}
        windows = augmentation.random_windows(seeds, (settings.least_area, 1))
        windows = augmentation.flipped(windows, augmentation.random_flips(seeds)[1])
        images = augmentation.recoloured_cut_out(
            images, windows, settings.size, seeds, settings.jitter, settings.grey
        )
        return {"image": images, "row_index": batch["row_index"]}

    def frozen_part(self, model: keras.Model) -> Callable[[Tensors], Tensors] | None:
        is_fixed = self.settings.has_fixed_features and isinstance(model, PoolingModel)
        return model.with_features if is_fixed else None

    def loss(self, batch: Tensors, predictions: Tensors) -> tf.Tensor:
        """Returns the validation loss, which needs no row in the bank. Training has its own."""
        return predictions["crowding"]

    def train_step(self, step: Step, batch: Tensors) -> Tensors:
        if self.settings.has_fixed_features:
            return step.minimize(lambda rows: step.model.loss_of_detail(rows["features"]), batch)

        def losses(rows: Tensors) -> Tensors:
            embeddings = step.model(rows, training=True)["embedding"]
            loss = step.model.memory.loss(embeddings, rows["row_index"])
            return {"loss": loss, "embedding": embeddings}

        values = step.minimize(losses, batch)
        step.model.memory.remember(values.pop("embedding"), batch["row_index"])
        return values

    def hooks(self) -> Sequence[Hook]:
        if self.settings.has_fixed_features:
            return []
        epoch = max(round(self.dataset.rows("train") / self.batch_size), 1)
        return [Hook("clustering", epoch, self._cluster)]

    def before_scoring(
        self, model: keras.Model, on_train: Callable[[], Iterator[tuple[pa.RecordBatch, Outputs]]]
    ) -> None:
        label, wanted = self.dataset.label, model.gallery.shape[0]
        vectors: list[np.ndarray] = []
        classes: list[int] = []
        for rows, outputs in on_train():
            vectors.extend(outputs["embedding"])
            names = rows[label.name] if label.classes else pa.nulls(len(rows), pa.string())
            classes.extend(class_ids(names, label.classes))
            if len(vectors) >= wanted:
                break
        model.gallery.assign(np.array(vectors[:wanted]))
        model.gallery_classes.assign(np.array(classes[:wanted]))

    def outputs(self, batch: Tensors, predictions: Tensors) -> Tensors:
        embedding, classes = predictions["embedding"], self.dataset.label.classes
        voted = (
            tf.gather(classes, tf.argmax(predictions["votes"], axis=1)) if classes else embedding
        )
        return {"prediction": voted, "embedding": embedding}

    def metrics(self) -> Sequence[Metric]:
        label, spread = self.dataset.label, Spread(self.settings.dimensions)
        return [Decisions(label, None), spread] if label.classes else [spread]

    def images(self, rows: pa.RecordBatch, outputs: Outputs) -> dict[str, Sequence[np.ndarray]]:
        vectors, images = outputs["embedding"], rows["image"]
        similarity = vectors[: pictures.SHOWN] @ vectors.T
        return {
            "nearest neighbours": [
                pictures.side_by_side(
                    [
                        pictures.captioned(images[i].as_py(), f"{own[i]:.2f}")
                        for i in (-own).argsort()[:3]
                    ]
                )
                for own in similarity
            ]
        }

    def constant_outputs(self, rows: pa.RecordBatch) -> Outputs:
        counts = self.dataset.label.class_counts
        commonest = max(counts, key=counts.__getitem__, default="")
        return {
            "prediction": np.full(len(rows), commonest, dtype=object),
            "embedding": np.ones((len(rows), self.settings.dimensions)),
        }

    def comparable(self, outputs: Outputs, trained_on: Dataset) -> Outputs:
        if (size := outputs["embedding"].shape[1]) != self.settings.dimensions:
            raise ValueError(f"its embeddings have {size} dimensions")
        if self.dataset.label.classes and not trained_on.label.classes:
            raise ValueError("it was trained without labels, so it predicts no class")
        return outputs

    @property
    def stored_size(self) -> tuple[int, int]:
        """Returns a size larger than the model's, so that a small crop is not blurred."""
        return self.settings.size[0] * 3 // 2, self.settings.size[1] * 3 // 2

    def _cluster(self, step: int, model: keras.Model, _state: dict[str, Any]) -> dict[str, float]:
        settings, rows = self.settings, self.dataset.rows("train")
        if step * self.batch_size < settings.instance_epochs * rows:
            return {}
        count = min(settings.clusters or min(rows // 10 + 1, _MOST_CLUSTERS), rows)
        bank = model.memory.bank.numpy()
        runs = [
            KMeans(count, init="random", n_init=1, max_iter=20, random_state=step + run).fit(bank)
            for run in range(settings.clusterings)
        ]
        model.memory.clusters.assign(np.column_stack([run.labels_ for run in runs]))
        return {"largest_cluster": float(np.bincount(runs[0].labels_).max())}
