"""From encoded images to pixels, in TensorFlow operations, so that serving does the same."""

from functools import partial

import tensorflow as tf

from trainer_module.tensors import Tensors, padded_to
from trainer_module.vision.settings import MAX_PIXELS

_HEADER_BYTES = 2**12
_EXIF_MARK = b"Exif\0\0"
_ORIENTATION_TAG = 0x0112
_JPEG_RATIOS = (1, 2, 4, 8)


def decode_images(
    encoded: tf.Tensor, size: tuple[int, int], keep_proportions: bool, equalize: bool
) -> Tensors:
    """Returns "pixels", for `unpack`, and each upright image's "original_size".

    An image that keeps its proportions lies in the top left corner, on black.
    """

    def decode(one: tf.Tensor) -> Tensors:
        image, original = _upright(one, at_least=max(size))
        target = tf.constant(size)
        if keep_proportions:
            target = tf.cast(tf.maximum(tf.round(original * fitting(original, size)), 1), tf.int32)
        image = tf.image.resize(image, target, antialias=True)
        image = tf.saturate_cast(tf.round(_equalized(image) if equalize else image), tf.uint8)
        return {"pixels": _packed(padded_to(image, size), size), "original_size": original}

    specs = {"pixels": tf.TensorSpec([_words(size)], tf.int64), "original_size": tf.TensorSpec([2])}
    return tf.map_fn(decode, encoded, fn_output_signature=specs)


def unpack(pixels: tf.Tensor, size: tuple[int, int]) -> tf.Tensor:
    """To uint8, of shape (rows, height, width, 3)."""
    flat = tf.reshape(tf.bitcast(pixels, tf.uint8), [-1, _words(size) * 8])
    return tf.reshape(flat[:, : size[0] * size[1] * 3], [-1, *size, 3])


def fitting(original_size: tf.Tensor, size: tuple[int, int]) -> tf.Tensor:
    """The factor by which an image that keeps its proportions is scaled."""
    return tf.reduce_min(tf.constant(size, tf.float32) / original_size, axis=-1)


def _packed(image: tf.Tensor, size: tuple[int, int]) -> tf.Tensor:
    """Eight bytes to an int64, because tf.Transform has no uint8."""
    flat = padded_to(tf.reshape(image, [-1]), [_words(size) * 8])
    return tf.bitcast(tf.reshape(flat, [_words(size), 8]), tf.int64)


def _words(size: tuple[int, int]) -> int:
    return -(-size[0] * size[1] * 3 // 8)


def _upright(encoded: tf.Tensor, at_least: int) -> tuple[tf.Tensor, tf.Tensor]:
    """A large JPEG is decoded at a half, a quarter or an eighth of its size."""
    header = tf.io.decode_raw(encoded, tf.uint8, fixed_length=_HEADER_BYTES)
    header, is_jpeg = tf.cast(header, tf.int64), tf.io.is_jpeg(encoded)
    is_png = tf.strings.substr(encoded, 0, 4) == b"\x89PNG"
    with tf.control_dependencies([tf.Assert(is_jpeg | is_png, ["An image is not JPEG or PNG."])]):
        size = tf.cond(
            is_jpeg,
            lambda: tf.image.extract_jpeg_shape(encoded, tf.int64)[:2],
            lambda: _numbers(header, tf.constant([20, 16], tf.int64), 4, True),
        )
    size = tf.cast(size, tf.float32)
    problem = f"An image has over {MAX_PIXELS:,} pixels."
    with tf.control_dependencies([tf.Assert(tf.reduce_prod(size) <= MAX_PIXELS, [problem])]):
        is_enough = tf.reduce_min(size) / _JPEG_RATIOS[1:] >= at_least
        decoders = [
            partial(tf.io.decode_jpeg, encoded, 3, ratio, dct_method="INTEGER_ACCURATE")
            for ratio in _JPEG_RATIOS
        ]
        chosen = tf.where(is_jpeg, tf.reduce_sum(tf.cast(is_enough, tf.int32)), len(decoders))
        image = tf.switch_case(chosen, [*decoders, partial(tf.io.decode_png, encoded, 3)])

    # Orientations 5 to 8 are 1 to 4 after a transposition.
    turn = tf.where(is_jpeg, _orientation(header) - 1, 0)
    image, size = tf.cond(
        turn >= 4, lambda: (tf.transpose(image, [1, 0, 2]), size[::-1]), lambda: (image, size)
    )
    axes = tf.where([turn % 4 >= 2, (turn % 4 == 1) | (turn % 4 == 2)])[:, 0]
    return tf.ensure_shape(tf.reverse(image, axes), [None, None, 3]), size


def _orientation(header: tf.Tensor) -> tf.Tensor:
    """From 1 to 8, as the first directory of the EXIF block gives it."""
    windows = [header[index : index - len(_EXIF_MARK)] == b for index, b in enumerate(_EXIF_MARK)]
    is_mark = tf.reduce_all(windows, axis=0)
    start = tf.argmax(tf.cast(is_mark, tf.int32)) + len(_EXIF_MARK)
    is_big_endian = header[start] == ord("M")
    directory = start + _numbers(header, start + 4, 4, is_big_endian)
    count = tf.minimum(_numbers(header, directory, 2, is_big_endian), 64)
    entries = directory + 2 + 12 * tf.range(count)
    is_tag = _numbers(header, entries, 2, is_big_endian) == _ORIENTATION_TAG
    found = tf.reduce_sum(tf.where(is_tag, _numbers(header, entries + 8, 2, is_big_endian), 0))
    return tf.where(tf.reduce_any(is_mark) & (found >= 1) & (found <= 8), found, 1)


def _numbers(header: tf.Tensor, at: tf.Tensor, width: int, is_big_endian: tf.Tensor) -> tf.Tensor:
    places = tf.range(width, dtype=tf.int64)
    found = tf.gather(header, tf.minimum(at[..., None] + places, _HEADER_BYTES - 1))
    return tf.reduce_sum(found * 256 ** tf.where(is_big_endian, places[::-1], places), axis=-1)


def _equalized(image: tf.Tensor) -> tf.Tensor:
    """Adding one amount to all three channels changes the luma and leaves the chroma."""
    luma = tf.tensordot(image, [0.299, 0.587, 0.114], 1)
    levels = tf.clip_by_value(tf.cast(tf.round(luma), tf.int32), 0, 255)
    counts = tf.math.bincount(tf.reshape(levels, [-1]), minlength=256, dtype=tf.float32)
    below = tf.cumsum(counts) - counts / 2
    return image + (255 * tf.gather(below, levels) / tf.reduce_sum(counts) - luma)[..., None]
