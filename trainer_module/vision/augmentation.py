"""Random changes of whole batches. Each row's seed alone decides what happens to it."""

import math

import tensorflow as tf

from trainer_module.data.tensors import uniform_rows

_CROP, _FLIP, _COLOUR = range(1, 4)
_WIDEST_RATIO = 4 / 3


def random_windows(seeds: tf.Tensor, areas: tuple[float, float], inside: bool = True) -> tf.Tensor:
    """Top, left, bottom and right, as shares of the image. Not `inside`, they may exceed it."""
    area, ratio, place = tf.split(uniform_rows(seeds, 4, _CROP), [1, 1, 2], axis=1)
    area = areas[0] + area * (areas[1] - areas[0])
    stretch = (2 * ratio - 1) * math.log(_WIDEST_RATIO) * float(areas != (1, 1))
    sides = tf.sqrt(area * tf.exp(stretch * [1, -1]))
    sides = tf.minimum(sides, 1) if inside else sides
    corner = place * (1 - sides)
    return tf.concat([corner, corner + sides], axis=1)


def random_flips(seeds: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """For each row: whether to turn it upside down, and whether to mirror it."""
    return tuple(tf.unstack(uniform_rows(seeds, 2, _FLIP) < 0.5, axis=1))


def flipped(
    windows: tf.Tensor, mirrored: tf.Tensor | bool, upside_down: tf.Tensor | bool = False
) -> tf.Tensor:
    """A window whose edges are swapped is cut out in reverse."""
    windows = tf.where(
        tf.reshape(mirrored, [-1, 1]), tf.gather(windows, [0, 3, 2, 1], axis=1), windows
    )
    return tf.where(
        tf.reshape(upside_down, [-1, 1]), tf.gather(windows, [2, 1, 0, 3], axis=1), windows
    )


def cut_out(images: tf.Tensor, windows: tf.Tensor, size: tuple[int, int]) -> tf.Tensor:
    return tf.image.crop_and_resize(images, windows, tf.range(tf.shape(images)[0]), size)


def recoloured_cut_out(
    images: tf.Tensor,
    windows: tf.Tensor,
    size: tuple[int, int],
    seeds: tf.Tensor,
    jitter: float,
    grey: float = 0,
) -> tf.Tensor:
    """Brightness, contrast, saturation and hue change by one matrix for each image.

    Images of more than three bands have no hue, so only their brightness and contrast change.
    """
    if not (jitter or grey):
        return cut_out(images, windows, size)
    draws = uniform_rows(seeds, 5, _COLOUR)
    brightness, contrast, saturation, hue = tf.unstack(jitter * (2 * draws[:, :4] - 1), axis=1)
    saturation = tf.where(draws[:, 4] < grey, 0.0, 1 + saturation)
    cos, sin = (saturation * turn(hue * math.pi / 2) for turn in (tf.cos, tf.sin))
    one, zero = tf.ones_like(cos), tf.zeros_like(cos)
    in_yiq = tf.reshape(tf.stack([one, zero, zero, zero, cos, sin, zero, -sin, cos], 1), [-1, 3, 3])
    matrices = tf.image.yiq_to_rgb(tf.image.rgb_to_yiq(tf.eye(3)) @ in_yiq)
    if (bands := images.shape[-1]) != 3:
        matrices = tf.eye(bands)
    matrices *= ((1 + brightness) * (1 + contrast))[:, None, None]

    def change(given: tuple[tf.Tensor, ...]) -> tf.Tensor:
        image, window, matrix, pull = given
        pixels = tf.reshape(cut_out(image[None], window[None], size), [-1, bands])
        mixed = pixels @ matrix - pull * tf.reduce_mean(pixels)
        return tf.reshape(tf.clip_by_value(mixed, 0, 255), [*size, bands])

    # One image at a time stays in the processor's cache, which halves the cost.
    each = (images, windows, matrices, contrast * (1 + brightness))
    return tf.map_fn(change, each, fn_output_signature=tf.TensorSpec([*size, bands]))
