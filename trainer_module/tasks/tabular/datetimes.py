"""Calendar features from ISO 8601 text, in TensorFlow operations, so that serving has them too."""

import tensorflow as tf

DATETIME_PARTS = ("days", "month", "day", "weekday", "hour")

_ISO = r"(?s)\d{4}-\d\d-\d\d([T ]\d\d:\d\d.*)?"


def datetime_parts(texts: tf.Tensor) -> list[tf.Tensor]:
    """One float tensor for each of `DATETIME_PARTS`; NaN where the text is no ISO date."""
    valid = tf.strings.regex_full_match(texts, _ISO)
    padded = tf.strings.join([tf.where(valid, texts, "1970-01-01"), " 00:00"])
    year, month, day, hour, minute = (
        tf.strings.to_number(tf.strings.substr(padded, start, length), tf.int32)
        for start, length in ((0, 4), (5, 2), (8, 2), (11, 2), (14, 2))
    )
    days = _days_since_1970(year, month, day)
    hours = tf.cast(hour, tf.float32) + tf.cast(minute, tf.float32) / 60
    parts = [tf.cast(days, tf.float32) + hours / 24, month, day, (days + 3) % 7, hours]
    return [tf.where(valid, tf.cast(part, tf.float32), float("nan")) for part in parts]


def _days_since_1970(year: tf.Tensor, month: tf.Tensor, day: tf.Tensor) -> tf.Tensor:
    # Years that start in March have the leap day last.
    year -= tf.cast(month <= 2, tf.int32)
    day_of_year = (153 * ((month + 9) % 12) + 2) // 5 + day - 1
    return 365 * year + year // 4 - year // 100 + year // 400 + day_of_year - 719_468
