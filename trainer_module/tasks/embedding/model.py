"""The embedding network, its memory bank for training, and its gallery for predicting classes."""

import keras
import tensorflow as tf

from trainer_module.data.tensors import Tensors
from trainer_module.tasks.embedding.settings import EmbeddingSettings
from trainer_module.vision.backbones import PoolingModel

_NEVER = -1e9


class Memory(keras.layers.Layer):
    """An embedding of every training image, and its cluster in each k-means run."""

    def __init__(self, settings: EmbeddingSettings, rows: int) -> None:
        super().__init__(name="memory", dtype="float32")
        self.settings = settings
        start = keras.initializers.RandomNormal(stddev=settings.dimensions**-0.5)
        fixed = {"trainable": False, "aggregation": "none"}
        self.bank = self.add_weight((rows, settings.dimensions), start, name="bank", **fixed)
        # At first each image is its own cluster, which is instance discrimination.
        self.clusters = self.add_weight(
            (rows, settings.clusterings),
            lambda shape, dtype: tf.broadcast_to(tf.range(rows, dtype=dtype)[:, None], shape),
            dtype="int64",  # TensorFlow keeps int32 on the host, out of a compiled step's reach.
            name="clusters",
            **fixed,
        )
        self.built = True

    def loss(self, embeddings: tf.Tensor, indices: tf.Tensor) -> tf.Tensor:
        """Returns -log of the share of an image's neighbour similarity that is in its clusters."""
        indices = tf.cast(indices, tf.int32)[:, None]
        similarity = tf.matmul(embeddings, self.bank.value, transpose_b=True)
        similarity /= self.settings.temperature
        own = tf.gather(similarity, indices, batch_dims=1)
        near, rows = tf.math.top_k(similarity, min(self.settings.neighbours, self.bank.shape[0]))
        near = tf.where(rows == indices, _NEVER, near)
        clusters = self.clusters.value
        is_close = tf.reduce_any(tf.gather(clusters, rows) == tf.gather(clusters, indices), axis=2)
        close, everything = (
            tf.reduce_logsumexp(tf.concat([own, others], axis=1), axis=1)
            for others in (tf.where(is_close, near, _NEVER), near)
        )
        return everything - close

    def remember(self, embeddings: tf.Tensor, indices: tf.Tensor) -> None:
        """Updates the bank. Every replica writes the whole global batch, to keep them equal."""
        momentum = self.settings.momentum
        embeddings, indices = tf.distribute.get_replica_context().all_gather(
            [embeddings, indices], axis=0
        )
        mixed = momentum * tf.gather(self.bank.value, indices) + (1 - momentum) * embeddings
        rows = tf.math.l2_normalize(mixed, axis=1)
        self.bank.assign(tf.tensor_scatter_nd_update(self.bank.value, indices[:, None], rows))


class Embedder(PoolingModel):
    def __init__(
        self, settings: EmbeddingSettings, rows: int, classes: int, bands: int = 3
    ) -> None:
        super().__init__(settings, bands, "embedder")
        self.settings, self.class_count = settings, classes
        self.projection = keras.layers.Dense(
            settings.dimensions, name="projection", dtype="float32"
        )
        self.memory = None if settings.has_fixed_features else Memory(settings, rows)
        kept, fixed = min(rows, settings.gallery_size), {"trainable": False, "autocast": False}
        self.gallery = self.add_weight(
            (kept, settings.dimensions), "zeros", name="gallery", **fixed
        )
        self.gallery_classes = self.add_weight(
            (kept,), "zeros", "int64", name="gallery_classes", **fixed
        )

    def loss_of_detail(self, features: tf.Tensor) -> tf.Tensor:
        """Returns the share of each feature vector that the projection cannot give back.

        At its minimum the projection spans the principal components, and keeps distances best.
        """
        features, kernel = tf.math.l2_normalize(features, axis=1), self.projection.kernel.value
        restored = tf.matmul(features @ kernel, kernel, transpose_b=True)
        return tf.reduce_sum((features - restored) ** 2, axis=1)

    def call(self, batch: Tensors, training: bool = False) -> Tensors:
        features = self.features(batch, training)
        embedding = tf.math.l2_normalize(self.projection(features), axis=1)
        if training:
            return {"embedding": embedding}
        similarity = tf.matmul(embedding, self.gallery.value, transpose_b=True)
        similarity = (similarity - 1) / self.settings.temperature
        crowding = tf.math.softplus(tf.reduce_logsumexp(similarity, axis=1))
        if not self.class_count:
            return {"embedding": embedding, "crowding": crowding}
        classes = self.gallery_classes.value
        near, rows = tf.math.top_k(
            tf.where(classes < self.class_count, similarity, _NEVER),
            min(self.settings.voters, classes.shape[0]),
        )
        ballots = tf.one_hot(tf.gather(classes, rows), self.class_count)
        return {
            "embedding": embedding,
            "votes": tf.reduce_sum(tf.nn.softmax(near)[..., None] * ballots, axis=1),
            "crowding": crowding,
        }
