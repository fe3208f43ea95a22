"""Splits a datetime into the numbers that the model sees."""

import tensorflow as tf

from trainer_module.tasks.tabular.derive.calendar import days_since_1970, fields_of

DATETIME_PARTS = ("days", "month", "day", "weekday", "hour")


def datetime_parts(texts: tf.Tensor) -> list[tf.Tensor]:
    """Returns a float tensor for each of `DATETIME_PARTS`, with NaN for an invalid ISO date."""
    valid, (year, month, day, hour, minute) = fields_of(texts)
    days = days_since_1970(year, month, day)
    hours = tf.cast(hour, tf.float32) + tf.cast(minute, tf.float32) / 60
    parts = [tf.cast(days, tf.float32) + hours / 24, month, day, (days + 3) % 7, hours]
    return [tf.where(valid, tf.cast(part, tf.float32), float("nan")) for part in parts]
