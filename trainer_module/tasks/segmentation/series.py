"""Joins a tile's array columns into one series of images, with every band at one resolution."""

import tensorflow as tf

from trainer_module.data.dataset import Dataset
from trainer_module.data.tensors import Tensors, parse_array

_FIRST_YEAR = 2016  # The year channel counts from here.


class Series:
    def __init__(self, dataset: Dataset) -> None:
        features = dataset.features("array")
        self._bands = [column for column in features if len(column.shape) == 4]
        self._dates = {column.name: column for column in features if len(column.shape) == 1}
        self.names = [column.name for column in features]
        self.band_count = sum(column.shape[-1] or 0 for column in self._bands)
        self.channels = self.band_count + len(self._dates)
        self.largest = dataset.largest[self._bands[0].name][:3]
        """The most dates, and the greatest height and width."""
        self.finest = self._bands[0]

    def parsed(self, row: Tensors) -> Tensors:
        """Returns a tile's arrays as floats, from its encoded cells."""
        columns = [*self._bands, *self._dates.values()]
        return {c.name: tf.cast(parse_array(row[c.name], c), tf.float32) for c in columns}

    def bands(self, tile: Tensors) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the bands, and for each date whether it is real and not padding."""
        finest, *others = (tile[column.name] for column in self._bands)
        size, dates = tf.shape(finest)[1:3], tf.shape(finest)[:1]
        bands = tf.concat([finest, *(tf.image.resize(coarse, size) for coarse in others)], axis=-1)
        if "doy" not in self._dates:
            return bands, tf.ones(dates, tf.bool)
        return bands, tile["doy"] > 0

    def moments(self, row: Tensors) -> tf.Tensor:
        """Returns the mean and the mean square of each band."""
        bands, is_real = self.bands(self.parsed(row))
        is_known = tf.math.is_finite(bands) & is_real[:, None, None, None]
        bands = tf.where(is_known, bands, 0)
        count = tf.reduce_sum(tf.cast(is_known, tf.float32), axis=[0, 1, 2])
        sums = tf.stack([tf.reduce_sum(power, axis=[0, 1, 2]) for power in (bands, bands**2)])
        return tf.math.divide_no_nan(sums, count)

    def standardised(self, tile: Tensors, moments: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns `bands` standardised, with the day and the year as further channels."""
        bands, is_real = self.bands(tile)
        mean, mean_square = tf.unstack(moments)
        bands = tf.math.divide_no_nan(bands - mean, tf.sqrt(tf.maximum(mean_square - mean**2, 0)))
        planes = [tf.where(tf.math.is_finite(bands), bands, 0)]
        for name in self._dates:
            values = tile[name] / 183 - 1 if name == "doy" else (tile[name] - _FIRST_YEAR) / 10
            values = tf.where(is_real, values, 0)
            planes.append(values[:, None, None, None] + tf.zeros_like(bands[..., :1]))
        return tf.concat(planes, axis=-1), is_real
