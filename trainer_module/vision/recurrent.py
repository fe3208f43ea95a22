"""Convolutional recurrent cells. They take any height and width."""

from typing import Literal

import keras
import tensorflow as tf

State = tuple[tf.Tensor, ...]


class Cell(keras.layers.Layer):
    """A ConvGRU or a ConvLSTM. The first part of its state is its output."""

    def __init__(self, kind: Literal["gru", "lstm"], inputs: int, width: int, name: str) -> None:
        super().__init__(name=name)
        self.kind, self.width = kind, width
        gates = 2 if kind == "gru" else 4
        self.kernel = self.add_weight((3, 3, inputs + width, gates * width), name=f"{name}_kernel")
        self.bias = self.add_weight((gates * width,), "zeros", name=f"{name}_bias")
        if kind == "gru":
            self.news = self.add_weight((3, 3, inputs + width, width), name=f"{name}_news")
            self.news_bias = self.add_weight((width,), "zeros", name=f"{name}_news_bias")
        self.built = True

    def initial_state(self, like: tf.Tensor) -> State:
        """For inputs of this shape: (rows, height, width, channels)."""
        zeros = tf.tile(tf.zeros_like(like[..., :1], self.compute_dtype), [1, 1, 1, self.width])
        return (zeros,) if self.kind == "gru" else (zeros, zeros)

    def call(self, inputs: tf.Tensor, state: State) -> State:
        gates = self._convolved(inputs, state[0], self.kernel, self.bias)
        # The added one makes a new cell lean to remembering.
        if self.kind == "gru":
            reset, keep = tf.split(tf.sigmoid(gates + 1), 2, axis=-1)
            news = tf.tanh(self._convolved(inputs, reset * state[0], self.news, self.news_bias))
            return (news + keep * (state[0] - news),)
        keep, write, show, news = tf.split(gates, 4, axis=-1)
        memory = tf.sigmoid(keep + 1) * state[1] + tf.sigmoid(write) * tf.tanh(news)
        return tf.sigmoid(show) * tf.tanh(memory), memory

    @staticmethod
    def _convolved(
        inputs: tf.Tensor, hidden: tf.Tensor, kernel: keras.Variable, bias: keras.Variable
    ) -> tf.Tensor:
        both = tf.concat([inputs, hidden], axis=-1)
        return keras.ops.conv(both, kernel, padding="same") + keras.ops.convert_to_tensor(bias)


def last_output(cell: Cell, series: tf.Tensor, is_real: tf.Tensor) -> tf.Tensor:
    """Runs over (rows, steps, height, width, channels). A step that is not real changes nothing."""
    series, is_real = tf.transpose(series, [1, 0, 2, 3, 4]), tf.transpose(is_real)
    steps = series.shape[0] or tf.shape(series)[0]
    inputs = tf.TensorArray(series.dtype, steps, element_shape=series.shape[1:]).unstack(series)

    def advance(step: tf.Tensor, state: State) -> tuple[tf.Tensor, State]:
        counts = tf.cast(is_real[step], cell.compute_dtype)[:, None, None, None]
        pairs = zip(cell(inputs.read(step), state), state, strict=True)
        return step + 1, tuple(old + counts * (new - old) for new, old in pairs)

    start = (0, cell.initial_state(series[0]))
    _, state = tf.while_loop(lambda step, _: step < steps, advance, start, maximum_iterations=steps)
    return state[0]
