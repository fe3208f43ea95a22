"""Does to an array of pixels what `vision.decoding` does to a file, with matrix products alone."""

from dataclasses import dataclass

import numpy as np
import tensorflow as tf
from PIL import Image

from trainer_module.data.dataset import Column
from trainer_module.export.portable.base import Port
from trainer_module.vision import augmentation
from trainer_module.vision.decoding import fitting, luma_of, scaled_bands

Size = tuple[int, int]


@dataclass(frozen=True)
class Frames:
    """The images that an exported file takes, and how the task decodes them.

    Attributes:
        column: The dataset's image column.
        size: The height and width that the file takes.
        stored_size: The height and width to which the task decodes images.
        equalize: Whether the task equalises them.
        keeps_proportions: Whether it fits them into the top left corner, and does not stretch them.
    """

    column: Column
    size: Size
    stored_size: Size
    equalize: bool
    keeps_proportions: bool = False

    @property
    def port(self) -> Port:
        shape: list[int | None] = [*self.size, self.column.bands]
        how = "fitted into the top left corner, on black" if self.keeps_proportions else "stretched"
        other = f"An image of another size is first {how}, with bilinear antialiasing."
        if self.column.band_levels:
            return Port(dtype="float32", shape=shape, meaning=f"The bands, unscaled. {other}")
        if levels := self.column.levels:
            other += f" With 16 bits, {levels[0]:g} becomes 0 and {levels[1]:g} becomes 255."
        return Port(dtype="uint8", shape=shape, meaning=f"RGB pixels from 0 to 255. {other}")

    def decoded(self, images: tf.Tensor) -> tf.Tensor:
        """Returns float32 images of `stored_size`, with whole numbers from 0 to 255."""
        images = tf.cast(images, tf.float32)
        if self.column.band_levels:
            images = scaled_bands(images, self.column.band_levels)
        target = self._target(self.size, self.stored_size)
        if target != self.size:
            images = _mapped(images, *map(_resizing, self.size, target))
        images = tf.round(_equalized(images) if self.equalize else images)
        images = tf.clip_by_value(images, 0, 255)
        below, right = np.subtract(self.stored_size, target)
        return tf.pad(images, [[0, 0], [0, below], [0, right], [0, 0]])

    def fitted(self, pixels: np.ndarray) -> np.ndarray:
        """Brings an image of any size to the file's, as its user does with Pillow."""
        if pixels.shape[:2] == self.size:
            return pixels
        height, width = self._target((pixels.shape[0], pixels.shape[1]), self.size)
        frame = np.zeros((*self.size, pixels.shape[2]), pixels.dtype)
        for band in range(pixels.shape[2]):
            plane = Image.fromarray(pixels[..., band])
            frame[:height, :width, band] = plane.resize((width, height), Image.Resampling.BILINEAR)
        return frame

    def _target(self, given: Size, room: Size) -> Size:
        if not self.keeps_proportions:
            return room
        height, width = np.maximum(np.round(np.array(given, np.float32) * scale_of(given, room)), 1)
        return int(height), int(width)


def scale_of(given: Size, room: Size) -> np.float32:
    """Returns the factor by which an image that keeps its proportions fits into `room`."""
    with tf.init_scope():
        return fitting(tf.constant(given, tf.float32), room).numpy()


def centre_of(images: tf.Tensor, margin: float, size: Size) -> tf.Tensor:
    """Does what `augmentation.cut_out` does with a window that leaves this margin on each side."""

    def matrix(length: int, wanted: int) -> np.ndarray:
        with tf.init_scope():
            identity, window = tf.eye(length)[None, ..., None], [[0, margin, 1, 1 - margin]]
            return augmentation.cut_out(identity, window, (length, wanted))[0, ..., 0].numpy()

    return _mapped(images, *map(matrix, images.shape[1:3], size))


def _resizing(length: int, wanted: int) -> np.ndarray:
    """Returns the matrix of antialiased resizing along one axis, which neither format has."""
    with tf.init_scope():
        identity = tf.eye(length)[..., None]
        return tf.image.resize(identity, (length, wanted), antialias=True)[..., 0].numpy()


def _mapped(images: tf.Tensor, down: np.ndarray, across: np.ndarray) -> tf.Tensor:
    """Multiplies each column of the images with `down`, and each row with `across`."""
    planes = _times(tf.transpose(images, [0, 3, 2, 1]), down)
    return tf.transpose(_times(tf.transpose(planes, [0, 1, 3, 2]), across), [0, 2, 3, 1])


def _times(planes: tf.Tensor, matrix: np.ndarray) -> tf.Tensor:
    """Multiplies as one matrix, which older runtimes do much faster than a batch of them."""
    product = tf.reshape(planes, [-1, len(matrix)]) @ matrix
    return tf.reshape(product, [-1, *planes.shape[1:3], matrix.shape[1]])


def _equalized(images: tf.Tensor) -> tf.Tensor:
    """Equalises each image's luma. A level is two digits to the base 16, each of them one-hot.

    The product of those digits counts the levels, and their product with a table looks it up.
    """
    luma, pixels = luma_of(images), images.shape[1] * images.shape[2]
    levels = tf.reshape(tf.clip_by_value(tf.round(luma), 0, 255), [-1, pixels])
    upper = tf.floor(levels / 16)
    high, low = (tf.one_hot(tf.cast(own, tf.int32), 16) for own in (upper, levels - 16 * upper))
    counts = tf.reshape(tf.matmul(high, low, transpose_a=True), [-1, 256])
    below = tf.reshape(tf.cumsum(counts, axis=1) - counts / 2, [-1, 16, 16])
    found = tf.reshape(tf.reduce_sum((high @ below) * low, axis=2), [-1, *images.shape[1:3]])
    return images + (255 * found / pixels - luma)[..., None]
