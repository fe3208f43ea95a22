"""The tabular network: an embedding for each column, then an ensemble of MLPs."""

import keras
from keras import ops
from tensorflow import Tensor

from trainer_module.data.tensors import Tensors
from trainer_module.tasks.tabular.preprocessing import UNSEEN
from trainer_module.tasks.tabular.settings import TabularSettings


class NumberEmbedding(keras.layers.Layer):
    """A piecewise-linear function of each number, which starts out as a straight line."""

    def __init__(self, count: int, bins: int, size: int) -> None:
        super().__init__(name="numbers")
        self.bins = bins
        initializer = keras.initializers.RandomNormal(stddev=0.5)
        self.lines = self.add_weight((count, 3, size), initializer, name="lines")
        self.pieces = self.add_weight((count, bins, size), "zeros", name="pieces")

    def call(self, rank: Tensor, pieces: Tensor, scaled: Tensor, missing: Tensor) -> Tensor:
        # The rows come last, because a processor is far quicker along a long last axis.
        rank, pieces, scaled, missing = map(ops.transpose, (rank, pieces, scaled, missing))
        position = rank * ops.minimum(pieces, self.bins)
        middles = ops.cast(ops.arange(self.bins), rank.dtype) + 0.5
        filled = ops.clip(position[:, None] - middles[:, None], -0.5, 0.5)
        plain = ops.stack([3 * (rank - 0.5), scaled, missing], axis=1)
        embedded = ops.matmul(ops.transpose(self.lines, (0, 2, 1)), plain)
        embedded += ops.matmul(ops.transpose(self.pieces, (0, 2, 1)), filled)
        count, _, size = self.lines.shape
        by_row = ops.transpose(ops.reshape(embedded, (count * size, -1)))
        return ops.reshape(by_row, (-1, count, size))


class TokenEmbedding(keras.layers.Layer):
    """Embeds each category, and sums each text's word vectors. An unseen token is zero."""

    def __init__(self, vocabulary: int, categories: int, texts: int, words: int, size: int) -> None:
        super().__init__(name="tokens")
        self.categories, self.texts, self.words, self.size = categories, texts, words, size
        self.table = self.add_weight((vocabulary + 1, size), _smaller_when_rarer, name="table")

    def call(self, tokens: Tensor) -> Tensor:
        known = ops.cast(tokens != UNSEEN, self.compute_dtype)[..., None]
        vectors = ops.take(self.table, tokens, axis=0) * known
        if not self.texts:
            return vectors
        words = ops.reshape(vectors[:, self.categories :], (-1, self.texts, self.words, self.size))
        texts = ops.sum(words, axis=2) / self.words**0.5
        return ops.concatenate([vectors[:, : self.categories], texts], axis=1)


class ColumnGates(keras.layers.Layer):
    """Scales each column's embedding. A penalty scales useless columns towards zero.

    Fixed gates stay as they are. That suits a model which must extrapolate in time: among columns
    that stand in for each other in the past, such as a date and a year, the penalty picks by luck.
    """

    _SPEED = 10  # Gates learn this much faster than other weights, to close before overfitting.
    _PENALTY = 6.0

    def __init__(self, columns: int, train_rows: int, is_fixed: bool) -> None:
        super().__init__(name="gates")
        self.penalty, self.is_fixed = 0 if is_fixed else self._PENALTY / train_rows, is_fixed
        self.logs = self.add_weight((columns,), "zeros", regularizer=self._cost, name="logs")

    def call(self, embedded: Tensor) -> Tensor:
        factors = ops.exp(self._SPEED * self.logs)[:, None]
        return embedded * (ops.stop_gradient(factors) if self.is_fixed else factors)

    def _cost(self, logs: Tensor) -> Tensor:
        return self.penalty * ops.sum(ops.exp(self._SPEED * ops.cast(logs, "float32")))


class TabularModel(keras.Model):
    """MLPs that share all but their first layer. It returns (rows, members, outputs)."""

    def __init__(
        self,
        settings: TabularSettings,
        numbers: NumberEmbedding | None,
        tokens: TokenEmbedding | None,
        gates: ColumnGates,
        constant_output: list[float],
    ) -> None:
        super().__init__(name="tabular")
        self.numbers, self.tokens, self.gates = numbers, tokens, gates
        self.members, self.first_width = settings.members, settings.layers[0]
        widths = [self.members * self.first_width, *settings.layers[1:]]
        self.hidden = [
            keras.layers.Dense(width, "relu", name=f"hidden_{index}")
            for index, width in enumerate(widths)
        ]
        self.flatten = keras.layers.Flatten(name="flatten")
        self.dropout = keras.layers.Dropout(settings.dropout, name="dropout")
        # The untrained model is the constant predictor.
        self.head = keras.layers.Dense(
            len(constant_output),
            kernel_initializer="zeros",
            bias_initializer=keras.initializers.Constant(constant_output),
            name="head",
        )

    def call(self, batch: Tensors, training: bool = False) -> Tensor:
        embedded = []
        if self.numbers is not None:
            encoded = (batch[name] for name in ("rank", "pieces", "scaled", "missing"))
            embedded.append(self.numbers(*encoded))
        if self.tokens is not None:
            embedded.append(self.tokens(batch["tokens"]))
        features = self.flatten(self.gates(ops.concatenate(embedded, axis=1)))
        features = self.dropout(features, training=training)
        # Members become extra rows, so that each layer is one matrix product.
        hidden = ops.reshape(self.hidden[0](features), (-1, self.first_width))
        for layer in self.hidden[1:]:
            hidden = layer(hidden)
        return ops.reshape(self.head(hidden), (-1, self.members, self.head.units))


def _smaller_when_rarer(shape: tuple[int, int], dtype: str | None = None) -> Tensor:
    """Starts rare tokens, which come last, near zero: a random vector would stay noise."""
    scale = ops.minimum(ops.sqrt(100 / ops.arange(1, shape[0] + 1, dtype="float32")), 1.0)
    return keras.initializers.RandomNormal(stddev=1.0)(shape, dtype) * scale[:, None]
