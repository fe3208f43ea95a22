"""Random augmentation of image batches, for a task's `prepare`.

The functions are stateless. `seeds` is the tensor that `prepare` gets, with the shape (rows, 2),
and each row's seed alone decides what happens to that row. A window is a crop: its top, left,
bottom and right edges, as shares of the image's size.
"""

import math

import tensorflow as tf

from trainer_module.data.tensors import uniform_rows

_CROP, _FLIP, _COLOUR = range(1, 4)
_WIDEST_RATIO = 4 / 3


def random_windows(seeds: tf.Tensor, areas: tuple[float, float], inside: bool = True) -> tf.Tensor:
    """Draws a random crop for each row, with an aspect ratio from 3:4 to 4:3 of the image's.

    Args:
        seeds: Each row's seed.
        areas: The smallest and largest share of the image's area. (1, 1) is the whole image.
        inside: Whether a window must lie within the image.

    Returns:
        The windows, with the shape (rows, 4).
    """
    area, ratio, place = tf.split(uniform_rows(seeds, 4, _CROP), [1, 1, 2], axis=1)
    area = areas[0] + area * (areas[1] - areas[0])
    stretch = (2 * ratio - 1) * math.log(_WIDEST_RATIO) * float(areas != (1, 1))
    sides = tf.sqrt(area * tf.exp(stretch * [1, -1]))
    sides = tf.minimum(sides, 1) if inside else sides
    corner = place * (1 - sides)
    return tf.concat([corner, corner + sides], axis=1)


def random_flips(seeds: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Draws two flips for each row, each with a probability of one half.

    Args:
        seeds: Each row's seed.

    Returns:
        Two boolean tensors of the shape (rows,): `upside_down`, then `mirrored`.
    """
    return tuple(tf.unstack(uniform_rows(seeds, 2, _FLIP) < 0.5, axis=1))


def flipped(
    windows: tf.Tensor, mirrored: tf.Tensor | bool, upside_down: tf.Tensor | bool = False
) -> tf.Tensor:
    """Swaps the edges of windows, so that `cut_out` flips their content.

    Args:
        windows: The windows, with the shape (rows, 4).
        mirrored: Whether to swap left and right, for each row or for all.
        upside_down: Whether to swap top and bottom, for each row or for all.

    Returns:
        The new windows.
    """
    windows = tf.where(
        tf.reshape(mirrored, [-1, 1]), tf.gather(windows, [0, 3, 2, 1], axis=1), windows
    )
    return tf.where(
        tf.reshape(upside_down, [-1, 1]), tf.gather(windows, [2, 1, 0, 3], axis=1), windows
    )


def cut_out(images: tf.Tensor, windows: tf.Tensor, size: tuple[int, int]) -> tf.Tensor:
    """Crops each image to its window, and resizes the crop.

    Args:
        images: A batch of the shape (rows, height, width, bands).
        windows: The windows, with the shape (rows, 4). Any part outside the image is black.
        size: The height and width of the result.

    Returns:
        A float32 batch of the shape (rows, *size, bands).
    """
    return tf.image.crop_and_resize(images, windows, tf.range(tf.shape(images)[0]), size)


def recoloured_cut_out(
    images: tf.Tensor,
    windows: tf.Tensor,
    size: tuple[int, int],
    seeds: tf.Tensor,
    jitter: float,
    grey: float = 0,
) -> tf.Tensor:
    """Does what `cut_out` does, and randomly changes brightness, contrast, saturation and hue.

    Images of more than three bands have no hue, so only their brightness and contrast change.

    Args:
        images: A batch of the shape (rows, height, width, bands), from 0 to 255.
        windows: The windows, with the shape (rows, 4).
        size: The height and width of the result.
        seeds: Each row's seed.
        jitter: The largest relative change, from 0 to 1.
        grey: The probability that an image loses its colour.

    Returns:
        A float32 batch of the shape (rows, *size, bands), from 0 to 255.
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
