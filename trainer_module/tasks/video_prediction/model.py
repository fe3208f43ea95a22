"""A ConvLSTM encoder and decoder that predicts how pixels move (CDNA)."""

import keras
import tensorflow as tf
from keras import layers

from trainer_module.data.tensors import Tensors
from trainer_module.tasks.video_prediction.settings import VideoPredictionSettings
from trainer_module.vision.recurrent import Cell


class Predictor(keras.Model):
    """Predicts frames, from 0 to 1, each from the one before.

    In training, the batch's "is_shown" says where the true frame replaces the predicted one.
    """

    def __init__(self, settings: VideoPredictionSettings, states: int) -> None:
        super().__init__(name="predictor", autocast=False)
        self.settings, (fine, coarse) = settings, settings.widths
        self.side = 2 * settings.reach + 1
        self.encode = layers.Conv2D(fine, 3, 2, "same", activation="relu", name="encode")
        self.fine = Cell("lstm", fine, fine, "fine")
        self.narrow = layers.Conv2D(coarse, 3, 2, "same", activation="relu", name="narrow")
        self.embed = layers.Dense(coarse, name="embed")
        self.coarse = Cell("lstm", coarse, coarse, "coarse")
        self.widen = layers.Dense(fine, name="widen")
        self.decode = layers.Conv2D(fine, 3, 1, "same", activation="relu", name="decode")
        self.plan = layers.Dense(2 * coarse, "relu", name="plan")
        self.motions = layers.Dense(
            settings.kernels * self.side**2, name="motions", dtype="float32"
        )
        # Masks for each motion, the last frame and the last one shown; then a change of colour.
        start = keras.initializers.Constant([0] * settings.kernels + [1, 0, 0, 0, 0])
        self.blend = layers.Conv2D(
            settings.kernels + 5,
            kernel_size=3,
            padding="same",
            kernel_initializer="zeros",
            bias_initializer=start,
            name="blend",
            dtype="float32",
        )
        self.moves = layers.Dense(states, name="moves", dtype="float32") if states else None

    def call(self, batch: Tensors, training: bool = False) -> Tensors:
        context, frames = self.settings.context, batch["frames"]
        frame, state = frames[:, 0], batch["states"][:, 0]
        fine = coarse = None
        predicted = []
        for step in range(context + self.settings.horizon - 1):
            if step < context:
                frame, state = frames[:, step], batch["states"][:, step]
            elif training:
                is_shown = batch["is_shown"][:, step]
                frame = tf.where(is_shown[:, None, None, None], frames[:, step], frame)
                state = tf.where(is_shown[:, None], batch["states"][:, step], state)
            command = tf.concat([batch["actions"][:, step], state], axis=1)
            seen = self.encode(4 * frame - 2)
            fine = self.fine(seen, fine or self.fine.initial_state(seen))
            told = self.embed(command)
            narrowed = self.narrow(fine[0]) + told[:, None, None]
            coarse = self.coarse(narrowed, coarse or self.coarse.initial_state(narrowed))
            if step >= context - 1:
                plan = self.plan(tf.concat([tf.reduce_mean(coarse[0], axis=[1, 2]), told], axis=1))
                decoded = self.decode(_resized_like(self.widen(coarse[0]), seen) + fine[0] + seen)
                frame = self._next_frame(frame, frames[:, context - 1], plan, decoded)
                state = state if self.moves is None else state + self.moves(command)
                predicted.append({"frames": frame, "states": state})
        return tf.nest.map_structure(lambda *steps: tf.stack(steps, axis=1), *predicted)

    def _next_frame(
        self, frame: tf.Tensor, last_shown: tf.Tensor, plan: tf.Tensor, decoded: tf.Tensor
    ) -> tf.Tensor:
        count, reach = self.settings.kernels, self.settings.reach
        kernels = tf.nn.softmax(tf.reshape(self.motions(plan), [-1, count, self.side**2]))
        kernels = tf.reshape(tf.transpose(kernels, [2, 0, 1]), [self.side, self.side, -1, count])
        # Each example has kernels of its own, so examples and colours trade places.
        padded = tf.pad(frame, [[0, 0], [reach, reach], [reach, reach], [0, 0]], "SYMMETRIC")
        moved = tf.nn.depthwise_conv2d(
            tf.transpose(padded, [3, 1, 2, 0]), kernels, [1] * 4, "VALID"
        )
        moved = tf.transpose(tf.reshape(moved, [3, *frame.shape[1:3], -1, count]), [4, 3, 1, 2, 0])

        masks, new = tf.split(_resized_like(self.blend(decoded), frame), [count + 2, 3], axis=-1)
        masks = tf.split(tf.nn.softmax(masks), count + 2, axis=-1)
        sources = [*tf.unstack(moved), frame, last_shown]
        blended = tf.add_n([mask * layer for mask, layer in zip(masks, sources, strict=True)])
        return blended + self.settings.most_change * tf.tanh(new)


def _resized_like(features: tf.Tensor, like: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.image.resize(features, like.shape[1:3]), features.dtype)
