"""Decodes a row's image as the model does, to draw on it or to hide parts of it."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from PIL import Image

from trainer_module.data import arrays
from trainer_module.data.dataset import Column
from trainer_module.vision.decoding import upright


class Decoder:
    """Decodes the first image, or series of images, among a model's features."""

    def __init__(self, features: Sequence[Column]) -> None:
        self.column = next(c for c in features if c.type == "image" or len(c.shape) == 4)
        self._upright = tf.function(
            lambda encoded, side: upright(encoded, side, self.column.levels),
            input_signature=[tf.TensorSpec([], tf.string), tf.TensorSpec([], tf.float32)],
            autograph=False,
        )

    def values(self, row: Mapping[str, Any], least_side: int) -> tuple[np.ndarray, np.ndarray]:
        """Returns the upright values as (height, width, bands), and the full width and height.

        A large JPEG may come smaller, but not below `least_side`. A series gives the median of its
        dates, which leaves most clouds out.
        """
        cell = row[self.column.name]
        if self.column.type == "image" and not self.column.band_levels:
            image, size = self._upright(tf.constant(cell), tf.constant(least_side, tf.float32))
            return image.numpy(), size.numpy()[::-1]
        values = arrays.decode(cell)
        if values.ndim == 4:
            is_real = arrays.decode(row["doy"]) > 0 if row.get("doy") else np.ones(0, bool)
            dates = (values[is_real] if is_real.any() else values)[..., :3]
            values = dates[0] if len(dates) == 1 else known_median(dates)
        return values, np.array(values.shape[1::-1])


def known_median(values: np.ndarray) -> np.ndarray:
    """Returns the median along the first axis, without NaN. It is NaN where all values are."""
    return np.ma.median(np.ma.masked_invalid(values.astype(np.float32)), axis=0).filled(np.nan)


def as_picture(values: np.ndarray) -> Image.Image:
    """Shows the first three bands, or else the first. Measurements are stretched to 8 bits."""
    bands = values[..., :3] if values.shape[-1] >= 3 else values[..., [0, 0, 0]]
    if bands.dtype != np.uint8:
        known = bands[np.isfinite(bands)]
        black, white = np.quantile(known, [0.01, 0.99]) if known.size else (0, 1)
        shares = (np.nan_to_num(bands, nan=black) - black) / (white - black or 1)
        bands = (255 * shares.clip(0, 1)).astype(np.uint8)
    return Image.fromarray(np.ascontiguousarray(bands))
