"""Decodes images into the array of pixels that a model takes."""

import functools
from collections.abc import Callable
from typing import Literal

import numpy as np
import tensorflow as tf

from headrace_common.base_models import Record
from trainer_module.export.runtime import RefusedInputError
from trainer_module.export.saved_model_runtime import cause_of
from trainer_module.signature_settings import Normalization, Scaling
from trainer_module.vision.decoding import upright

SCALINGS: dict[Scaling, Normalization] = {
    "0..255": Normalization(mean=[0], std=[1 / 255]),
    "0..1": Normalization(mean=[0], std=[1]),
    "-1..1": Normalization(mean=[0.5], std=[0.5]),
    "imagenet": Normalization(mean=[0.485, 0.456, 0.406], std=[0.229, 0.224, 0.225]),
}
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


class Pixels(Record):
    """How a model wants its images. They are resized bilinearly with antialiasing, as in Pillow."""

    size: tuple[int, int]
    channels: Literal["rgb", "bgr", "gray"]
    channels_first: bool
    scaling: Normalization
    crop: float | None = None
    levels: tuple[float, float] | None = None
    """Black and white, in an image with 16 bits."""

    def of(self, encoded: np.ndarray) -> np.ndarray:
        decode = _decoder(self.size, self.crop, self.levels)
        try:
            images = decode(tf.constant(encoded, tf.string)).numpy()
        except tf.errors.InvalidArgumentError as error:
            raise RefusedInputError(cause_of(error.message)) from error
        if self.channels == "gray":
            images = np.round(images @ _LUMA)[..., None]
        elif self.channels == "bgr":
            images = images[..., ::-1]
        # In this order, the range 0..255 keeps its whole numbers.
        mean, std = (255 * np.array(own) for own in (self.scaling.mean, self.scaling.std))
        images = (images - mean.astype(np.float32)) / std.astype(np.float32)
        return images.transpose(0, 3, 1, 2) if self.channels_first else images


@functools.lru_cache(maxsize=8)
def _decoder(
    size: tuple[int, int], crop: float | None, levels: tuple[float, float] | None
) -> Callable[[tf.Tensor], tf.Tensor]:
    def decode(encoded: tf.Tensor) -> tf.Tensor:
        # A JPEG that is decoded at under four times the final size would differ from Pillow's.
        image, original = upright(encoded, 4 * max(size), levels)
        if crop:
            scale = tf.reduce_max(tf.constant(size, tf.float32) / crop / original)
            resized = tf.maximum(tf.cast(original * scale + 1e-3, tf.int32), size)
            shrink = tf.cast(resized, tf.float32) / tf.cast(tf.shape(image)[:2], tf.float32)
            corner = tf.round(tf.cast(resized - size, tf.float32) / 2)
            # This resizes only the centre, so that a long, thin image needs no more memory.
            image = tf.raw_ops.ScaleAndTranslate(
                images=image[None],
                size=size,
                scale=shrink,
                translation=-corner,
                kernel_type="triangle",
            )[0]
        else:
            image = tf.image.resize(image, size, antialias=True)
        return tf.clip_by_value(tf.round(image), 0, 255)

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string)], autograph=False)
    def decode_all(encoded: tf.Tensor) -> tf.Tensor:
        return tf.map_fn(decode, encoded, fn_output_signature=tf.TensorSpec([*size, 3]))

    return decode_all
