"""The tabular network: an embedding for each column, then an ensemble that shares one MLP."""

import keras
from keras import ops

from trainer_module.tasks.tabular.preprocessing import UNSEEN
from trainer_module.tasks.tabular.settings import TabularSettings
from trainer_module.tensors import Tensors

Tensor = keras.KerasTensor


class NumberEmbedding(keras.layers.Layer):
    """A piecewise-linear function of each number, which starts out as a straight line."""

    def __init__(self, count: int, bins: int, size: int) -> None:
        super().__init__(name="numbers")
        self.bins = bins
        initializer = keras.initializers.RandomNormal(stddev=0.3)
        self.lines = self.add_weight((count, 3, size), initializer, name="lines")
        self.pieces = self.add_weight((count, bins, size), "zeros", name="pieces")

    def call(self, rank: Tensor, pieces: Tensor, scaled: Tensor, missing: Tensor) -> Tensor:
        position = rank * ops.minimum(pieces, self.bins)
        filled = ops.clip(position[..., None] - ops.arange(self.bins, dtype=rank.dtype), 0, 1)
        plain = ops.stack([3 * (rank - 0.5), scaled, missing], axis=-1)
        basis = ops.concatenate([plain, filled - 0.5], axis=-1)
        return ops.einsum("rnb,nbs->rns", basis, ops.concatenate([self.lines, self.pieces], axis=1))


class TokenEmbedding(keras.layers.Layer):
    """A vector for each category, and a sum of word vectors for each text. Unseen is zero."""

    def __init__(self, vocabulary: int, categories: int, texts: int, words: int, size: int) -> None:
        super().__init__(name="tokens")
        self.categories, self.texts, self.words, self.size = categories, texts, words, size
        initializer = keras.initializers.RandomNormal(stddev=0.05)
        self.table = self.add_weight((vocabulary + 1, size), initializer, name="table")

    def call(self, tokens: Tensor) -> Tensor:
        known = ops.cast(tokens != UNSEEN, self.compute_dtype)[..., None]
        vectors = ops.take(self.table, tokens, axis=0) * known
        if not self.texts:
            return vectors
        words = ops.reshape(vectors[:, self.categories :], (-1, self.texts, self.words, self.size))
        texts = ops.sum(words, axis=2) / self.words**0.25
        return ops.concatenate([vectors[:, : self.categories], texts], axis=1)


class Members(keras.layers.Layer):
    """Gives each member its own view of the shared features, by a scale that starts as ±1."""

    def __init__(self, members: int, width: int) -> None:
        super().__init__(name="members")
        self.scale = self.add_weight((members, width), _random_signs, name="scale")

    def call(self, features: Tensor) -> Tensor:
        return features[:, None] * self.scale


class TabularModel(keras.Model):
    """Returns (rows, members, outputs)."""

    def __init__(
        self,
        settings: TabularSettings,
        numbers: NumberEmbedding | None,
        tokens: TokenEmbedding | None,
        columns: int,
        outputs: int,
    ) -> None:
        super().__init__(name="tabular")
        self.numbers, self.tokens = numbers, tokens
        self.width = columns * settings.embedding_size
        self.members = Members(settings.members, self.width)
        self.hidden = [
            keras.layers.Dense(width, "relu", name=f"hidden_{index}")
            for index, width in enumerate(settings.layers)
        ]
        self.dropout = keras.layers.Dropout(settings.dropout, name="dropout")
        self.head = keras.layers.EinsumDense(
            "rmh,mho->rmo", (settings.members, outputs), bias_axes="mo", name="head"
        )

    def call(self, batch: Tensors, training: bool = False) -> Tensor:
        embedded = []
        if self.numbers is not None:
            encoded = (batch[name] for name in ("rank", "pieces", "scaled", "missing"))
            embedded.append(self.numbers(*encoded))
        if self.tokens is not None:
            embedded.append(self.tokens(batch["tokens"]))
        features = ops.reshape(ops.concatenate(embedded, axis=1), (-1, self.width))
        # Members become extra rows, so that each layer is one matrix product.
        hidden = ops.reshape(self.members(features), (-1, self.width))
        for layer in self.hidden:
            hidden = self.dropout(layer(hidden), training=training)
        return self.head(ops.reshape(hidden, (-1, self.members.scale.shape[0], hidden.shape[-1])))


def _random_signs(shape: tuple[int, ...], dtype: str | None = None) -> Tensor:
    return ops.sign(keras.initializers.RandomNormal()(shape, dtype))
