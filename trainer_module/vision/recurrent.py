"""Convolutional recurrent cells. They take any height and width."""

from typing import Literal

import keras
import tensorflow as tf

State = tuple[tf.Tensor, ...]


class Cell(keras.layers.Layer):
    """One step of a ConvGRU or a ConvLSTM, with 3 x 3 kernels.

    Call it with inputs of the shape (rows, height, width, channels) and the last state. It returns
    the new state, a tuple whose first item is the output.

    Args:
        kind: "gru" or "lstm".
        inputs: The number of input channels.
        width: The number of channels in the state.
        name: The layer's name, with which the names of its weights start.
    """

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
        """Returns a state of zeros for inputs that have the shape of `like`."""
        zeros = tf.tile(tf.zeros_like(like[..., :1], self.compute_dtype), [1, 1, 1, self.width])
        return (zeros,) if self.kind == "gru" else (zeros, zeros)

    def call(self, inputs: tf.Tensor, state: State) -> State:
        gates = self._convolved(inputs, state[0], self.kernel, self.bias)
        # Adding 1 to the forget gate makes an untrained cell keep its state.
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
    """Runs a cell over a series of images.

    Args:
        cell: The recurrent cell.
        series: A batch of the shape (rows, steps, height, width, channels).
        is_real: Booleans of the shape (rows, steps). A false step is padding, and is skipped.

    Returns:
        The output after the last step, with the shape (rows, height, width, cell.width).
    """
    series, is_real = tf.transpose(series, [1, 0, 2, 3, 4]), tf.transpose(is_real)
    steps = series.shape[0] or tf.shape(series)[0]

    def advance(step: tf.Tensor, state: State) -> tuple[tf.Tensor, State]:
        counts = tf.cast(is_real[step], cell.compute_dtype)[:, None, None, None]
        pairs = zip(cell(tf.gather(series, step), state), state, strict=True)
        return step + 1, tuple(old + counts * (new - old) for new, old in pairs)

    start = (0, cell.initial_state(series[0]))
    _, state = tf.while_loop(lambda step, _: step < steps, advance, start, maximum_iterations=steps)
    return state[0]
