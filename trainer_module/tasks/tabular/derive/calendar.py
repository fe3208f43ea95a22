"""Converts ISO 8601 dates to numbers in TensorFlow operations, so that serving can do it too."""

import math

import tensorflow as tf

DAY_SECONDS = 86_400

_ISO = r"(?s)\d{4}-\d\d-\d\d([T ]\d\d:\d\d.*)?"
_WHOLE = r"(?s)^(.{10}).(\d\d:\d\d)(?::(\d\d(?:\.\d+)?))?.*$"


def fields_of(texts: tf.Tensor) -> tuple[tf.Tensor, list[tf.Tensor]]:
    """Returns whether each text is a date, and its year, month, day, hour and minute."""
    valid = tf.strings.regex_full_match(texts, _ISO)
    padded = tf.strings.join([tf.where(valid, texts, "1970-01-01"), " 00:00"])
    return valid, [
        tf.strings.to_number(tf.strings.substr(padded, start, length), tf.int32)
        for start, length in ((0, 4), (5, 2), (8, 2), (11, 2), (14, 2))
    ]


def days_since_1970(year: tf.Tensor, month: tf.Tensor, day: tf.Tensor) -> tf.Tensor:
    # Years that start in March have the leap day last.
    year -= tf.cast(month <= 2, tf.int32)
    day_of_year = (153 * ((month + 9) % 12) + 2) // 5 + day - 1
    return 365 * year + year // 4 - year // 100 + year // 400 + day_of_year - 719_468


def seconds_of(texts: tf.Tensor) -> tf.Tensor:
    """Returns the seconds since 1970 as float64, with NaN where the text is no date."""
    valid, (year, month, day, hour, minute) = fields_of(texts)
    padded = tf.strings.join([tf.where(valid, texts, "1970-01-01"), " 00:00"])
    seconds = tf.strings.to_number(tf.strings.regex_replace(padded, _WHOLE, r"0\3"), tf.float64)
    days = tf.cast(days_since_1970(year, month, day), tf.float64)
    total = DAY_SECONDS * days + tf.cast(3600 * hour + 60 * minute, tf.float64) + seconds
    return tf.where(valid, total, tf.constant(math.nan, tf.float64))


def parts_of(seconds: tf.Tensor) -> dict[str, tf.Tensor]:
    """Returns calendar fields, which mean nothing where `seconds` is NaN. Monday is weekday 0."""
    known = tf.clip_by_value(
        tf.where(tf.math.is_nan(seconds), tf.zeros_like(seconds), seconds), -1e13, 1e13
    )
    days = tf.cast(tf.floor(known / DAY_SECONDS), tf.int32)
    rest = tf.cast(known % DAY_SECONDS, tf.int32)
    # The calendar repeats after 400 years, which have 146,097 days.
    era, in_era = (days + 719_468) // 146_097, (days + 719_468) % 146_097
    years = (in_era - in_era // 1460 + in_era // 36_524 - in_era // 146_096) // 365
    since_march = in_era - (365 * years + years // 4 - years // 100)
    months = (5 * since_march + 2) // 153
    year, first = 400 * era + years + tf.cast(months >= 10, tf.int32), tf.ones_like(days)
    return {
        "year": year,
        "month": (months + 2) % 12 + 1,
        "day": since_march - (153 * months + 2) // 5 + 1,
        "hour": rest // 3600,
        "minute": rest // 60 % 60,
        "weekday": (days + 3) % 7,
        "day_of_year": days - days_since_1970(year, first, first) + 1,
    }


def text_of(seconds: tf.Tensor) -> tf.Tensor:
    parts, pieces = parts_of(seconds), []
    for name, sign in (("year", "-"), ("month", "-"), ("day", " "), ("hour", ":"), ("minute", "")):
        pieces += [
            tf.strings.as_string(parts[name], width=4 if name == "year" else 2, fill="0"),
            sign,
        ]
    return tf.where(tf.math.is_nan(seconds), "", tf.strings.join(pieces))
