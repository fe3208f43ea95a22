"""Draws examples and predictions for a task's `images`, without TensorFlow."""

import colorsys
import io
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from trainer_module.data import arrays

SHOWN = 6
"""How many examples a task draws."""

_SIDE = 256


def colours(ids: np.ndarray) -> np.ndarray:
    """Gives each class id a colour that is far from its neighbours'.

    Args:
        ids: An integer array of any shape. A negative id is black.

    Returns:
        A uint8 array with one more axis, for red, green and blue.
    """
    table = np.array([colorsys.hsv_to_rgb(index * 0.618 % 1, 0.7, 0.95) for index in range(255)])
    return (255 * table[ids % 255] * (ids >= 0)[..., None]).astype(np.uint8)


def captioned(encoded: bytes, caption: str) -> np.ndarray:
    """Draws a thumbnail with a line of text at its top.

    Args:
        encoded: A cell of the image column.
        caption: The text.

    Returns:
        A uint8 RGB picture of 192 by 256 pixels.
    """
    image = ImageOps.fit(opened(encoded), (_SIDE, _SIDE * 3 // 4))
    draw = ImageDraw.Draw(image)
    draw.rectangle([0, 0, _SIDE, 20], "black")
    draw.text((4, 2), caption, "white", font_size=14)
    return np.asarray(image)


def side_by_side(pictures: Sequence[np.ndarray], least_height: int = 0) -> np.ndarray:
    """Joins pictures from left to right, each in a thin black frame.

    Args:
        pictures: RGB arrays of one height.
        least_height: Smaller pictures are enlarged by a whole factor, up to this height.

    Returns:
        One RGB picture.
    """
    factor = max(least_height // len(pictures[0]), 1)
    grown = [picture.repeat(factor, axis=0).repeat(factor, axis=1) for picture in pictures]
    return np.hstack([np.pad(picture, [(1, 1), (1, 1), (0, 0)]) for picture in grown])


def opened(encoded: bytes) -> Image.Image:
    """Decodes an image for drawing on it.

    Args:
        encoded: A cell of the image column.

    Returns:
        The upright image, in 8-bit RGB.
    """
    if not encoded.startswith((b"\xff\xd8", b"\x89PNG")):  # An array: shows its first three bands.
        bands = np.nan_to_num(arrays.decode(encoded)[..., :3], posinf=0, neginf=0)
        shares = (bands - bands.min(axis=(0, 1))) / np.maximum(np.ptp(bands, axis=(0, 1)), 1e-9)
        return Image.fromarray((255 * shares).astype(np.uint8))
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(encoded)))
    if image.mode.startswith("I"):  # Pillow would clip 16 bits, and not scale them.
        values = np.asarray(image, np.float32)
        image = Image.fromarray(255 * (values - values.min()) / max(np.ptp(values), 1))
    return image.convert("RGB")
