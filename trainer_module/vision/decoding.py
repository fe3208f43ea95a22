"""Decodes images with TensorFlow operations, so that training and serving get the same pixels."""

from functools import partial

import tensorflow as tf

from trainer_module.data.dataset import Column
from trainer_module.data.tensors import Tensors, padded_to
from trainer_module.vision.settings import MAX_PIXELS

_EXIF_MARK = b"Exif\0\0"
_XMP_MARK = b"http://ns.adobe.com/xap/1.0/\0"
_XMP_ORIENTATION = r'(?s)\C*?tiff:Orientation(?:="|>)([1-8])\C*'
_ORIENTATION_TAG = 0x0112
_LONG = 4
_JPEG_RATIOS = (1, 2, 4, 8)
_PICTURE = Column(name="image", type="image")


def decode_images(
    encoded: tf.Tensor,
    size: tuple[int, int],
    keep_proportions: bool,
    equalize: bool,
    column: Column = _PICTURE,
) -> Tensors:
    """Decodes a batch of images, turns them upright and resizes them, for a task's `preprocess`.

    Args:
        encoded: A string tensor with each row's JPEG or PNG bytes, or its serialised array if the
            images have more than three bands.
        size: The height and width of the result.
        keep_proportions: Whether to fit each image into the top left corner, on black, instead of
            stretching it.
        equalize: Whether to equalise the histogram of each image's luma.
        column: The dataset's image column, which says how to scale images of more than eight bits
            or more than three bands.

    Returns:
        A dict with "pixels", packed into int64 for `unpack`, and "original_size", the height and
        width of each upright image.

    Raises:
        tf.errors.InvalidArgumentError: When the graph runs, if an image is not JPEG or PNG, or has
        over `MAX_PIXELS` pixels.
    """

    def decode(one: tf.Tensor) -> Tensors:
        if column.band_levels:
            values = tf.io.parse_tensor(one, tf.float32)
            values = tf.ensure_shape(values, [None, None, column.bands])
            image = scaled_bands(values, column.band_levels)
            original = tf.cast(tf.shape(values)[:2], tf.float32)
        else:
            image, original = upright(one, max(size), column.levels)
        target = tf.constant(size)
        if keep_proportions:
            target = tf.cast(tf.maximum(tf.round(original * fitting(original, size)), 1), tf.int32)
        image = tf.image.resize(image, target, antialias=True)
        image = tf.saturate_cast(tf.round(_equalized(image) if equalize else image), tf.uint8)
        return {"pixels": _packed(padded_to(image, size), words), "original_size": original}

    words = _words(size, column.bands)
    specs = {"pixels": tf.TensorSpec([words], tf.int64), "original_size": tf.TensorSpec([2])}
    return tf.map_fn(decode, encoded, fn_output_signature=specs)


def unpack(pixels: tf.Tensor, size: tuple[int, int], bands: int = 3) -> tf.Tensor:
    """Turns the packed "pixels" of `decode_images` into images, for a task's `prepare`.

    Args:
        pixels: The packed pixels of a batch.
        size: The size that `decode_images` was given.
        bands: The number of channels, which is the image column's `bands`.

    Returns:
        A uint8 tensor of the shape (rows, height, width, bands).
    """
    flat = tf.reshape(tf.bitcast(pixels, tf.uint8), [-1, _words(size, bands) * 8])
    return tf.reshape(flat[:, : size[0] * size[1] * bands], [-1, *size, bands])


def fitting(original_size: tf.Tensor, size: tuple[int, int]) -> tf.Tensor:
    """Computes by how much `decode_images` scales images that keep their proportions.

    Args:
        original_size: Each image's height and width, as `decode_images` returns them.
        size: The size that `decode_images` was given.

    Returns:
        One factor for each image.
    """
    return tf.reduce_min(tf.constant(size, tf.float32) / original_size, axis=-1)


def _packed(image: tf.Tensor, words: int) -> tf.Tensor:
    """Packs eight bytes into each int64, because tf.Transform has no uint8."""
    flat = padded_to(tf.reshape(image, [-1]), [words * 8])
    return tf.bitcast(tf.reshape(flat, [words, 8]), tf.int64)


def _words(size: tuple[int, int], bands: int) -> int:
    return -(-size[0] * size[1] * bands // 8)


def scaled_bands(values: tf.Tensor, levels: list[tuple[float, float]]) -> tf.Tensor:
    """Scales each band to 0 to 255 between its own levels. NaN becomes black."""
    black, white = tf.unstack(tf.constant(levels, tf.float32), axis=1)
    shares = (tf.where(tf.math.is_nan(values), black, values) - black) / (white - black)
    return 255 * tf.clip_by_value(shares, 0, 1)


def upright(
    encoded: tf.Tensor, at_least: int, levels: tuple[float, float] | None
) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the upright image and its full size. A large JPEG is decoded at reduced size."""
    header = tf.io.decode_raw(encoded, tf.uint8, fixed_length=32)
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
        decoders.append(partial(tf.io.decode_png, encoded, 3))
        if levels:
            chosen += tf.cast(is_png & (header[24] == 16), tf.int32)
            decoders.append(partial(_eight_bits, encoded, *levels))
        image = tf.switch_case(chosen, decoders)

    # Orientations 5 to 8 are 1 to 4 after a transposition.
    turn = tf.cond(is_jpeg, lambda: _orientation(encoded) - 1, lambda: tf.zeros([], tf.int64))
    image, size = tf.cond(
        turn >= 4, lambda: (tf.transpose(image, [1, 0, 2]), size[::-1]), lambda: (image, size)
    )
    axes = tf.where([turn % 4 >= 2, (turn % 4 == 1) | (turn % 4 == 2)])[:, 0]
    return tf.ensure_shape(tf.reverse(image, axes), [None, None, 3]), size


def _eight_bits(encoded: tf.Tensor, black: float, white: float) -> tf.Tensor:
    values = tf.cast(tf.io.decode_png(encoded, 3, tf.uint16), tf.float32)
    return tf.saturate_cast(tf.round(255 * (values - black) / (white - black)), tf.uint8)


def _orientation(jpeg: tf.Tensor) -> tf.Tensor:
    """Returns the orientation, from 1 to 8, in the first EXIF directory or else in XMP."""
    exif, xmp = _metadata(jpeg)
    block = tf.cast(tf.io.decode_raw(exif + b"\0", tf.uint8), tf.int64)
    is_big_endian = block[0] == ord("M")
    directory = _numbers(block, tf.constant(4, tf.int64), 4, is_big_endian)
    count = tf.minimum(_numbers(block, directory, 2, is_big_endian), 1024)
    entries = directory + 2 + 12 * tf.range(count)
    tags, kinds, shorts = (_numbers(block, entries + at, 2, is_big_endian) for at in (0, 2, 8))
    values = tf.where(kinds == _LONG, _numbers(block, entries + 8, 4, is_big_endian), shorts)
    digit = tf.strings.regex_replace(xmp, _XMP_ORIENTATION, r"\1")
    in_xmp = tf.strings.to_number(tf.where(digit == xmp, "1", digit), tf.int64)
    found = tf.concat([values[tags == _ORIENTATION_TAG], [in_xmp]], axis=0)[0]
    return tf.where((found >= 1) & (found <= 8), found, 1)


def _metadata(jpeg: tf.Tensor) -> list[tf.Tensor]:
    """Returns the EXIF and the XMP block, from the segments in front of the pixels."""

    def has_more(at: tf.Tensor, *_blocks: tf.Tensor) -> tf.Tensor:
        marker = _substring(jpeg, at, 2)
        return (_substring(marker, 0, 1) == b"\xff") & (marker != b"\xff\xda")

    def step(at: tf.Tensor, *blocks: tf.Tensor) -> list[tf.Tensor]:
        head = tf.cast(
            tf.io.decode_raw(_substring(jpeg, at, 4), tf.uint8, fixed_length=4), tf.int32
        )
        length = tf.maximum(256 * head[2] + head[3], 2)
        body = _substring(jpeg, at + 4, tf.where(head[1] == 0xE1, length - 2, 0))
        found = [
            tf.where(
                (_substring(body, 0, len(mark)) == mark) & (block == ""),
                _substring(body, len(mark), -1),
                block,
            )
            for mark, block in zip((_EXIF_MARK, _XMP_MARK), blocks, strict=True)
        ]
        return [tf.ensure_shape(value, []) for value in (at + 2 + length, *found)]

    return tf.while_loop(has_more, step, [2, "", ""], maximum_iterations=256)[1:]


def _substring(text: tf.Tensor, start: tf.Tensor | int, length: tf.Tensor | int) -> tf.Tensor:
    """Returns a substring, which is empty past the end, where `substr` would fail."""
    return tf.strings.substr(text, tf.minimum(start, tf.strings.length(text)), length)


def _numbers(block: tf.Tensor, at: tf.Tensor, width: int, is_big_endian: tf.Tensor) -> tf.Tensor:
    places = tf.range(width, dtype=tf.int64)
    found = tf.gather(block, tf.minimum(at[..., None] + places, tf.size(block, tf.int64) - 1))
    return tf.reduce_sum(found * 256 ** tf.where(is_big_endian, places[::-1], places), axis=-1)


def luma_of(image: tf.Tensor) -> tf.Tensor:
    """Returns each pixel's brightness. More than three bands weigh the same."""
    bands = image.shape[-1]
    return tf.tensordot(image, [0.299, 0.587, 0.114] if bands == 3 else [1 / bands] * bands, 1)


def _equalized(image: tf.Tensor) -> tf.Tensor:
    """Equalises the luma. All channels move by the same amount, which keeps the chroma."""
    luma = luma_of(image)
    levels = tf.clip_by_value(tf.cast(tf.round(luma), tf.int32), 0, 255)
    counts = tf.math.bincount(tf.reshape(levels, [-1]), minlength=256, dtype=tf.float32)
    below = tf.cumsum(counts) - counts / 2
    return image + (255 * tf.gather(below, levels) / tf.reduce_sum(counts) - luma)[..., None]
