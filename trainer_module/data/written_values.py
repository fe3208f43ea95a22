"""Converts a column to the values of a `tf.Example`, as TFX's own ExampleGen would give them.

Training and serving both use it, so that a team's own model sees the same values in each.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trainer_module.data import arrays
from trainer_module.data.dataset import ARROW_TYPES, Column
from trainer_module.data.nulls import nulled

VALUE_TYPES = {"int64": pa.int64(), "float32": pa.float32(), "string": pa.large_binary()}
"""The three types of value that a `tf.Example` can hold."""

_UNPADDED = "\x01"


def as_lists(values: pa.Array, column: Column, dtype: str) -> pa.LargeListArray:
    """Returns a list of `dtype` values for each row, or null where the row has none.

    Args:
        values: The column, typed as the examples are, or in its canonical form.
        column: Its description.
        dtype: A key of `VALUE_TYPES`.

    Raises:
        ValueError: A value does not fit `dtype`. The message names the column.
    """
    try:
        lists = arrays.as_lists(values) if column.type == "array" else None
        items = _converted(_present(values) if lists is None else lists.values, column, dtype)
    except pa.ArrowException as error:
        raise ValueError(f'the column "{column.name}" must hold {dtype} values: {error}') from None
    if lists is not None:
        return pa.LargeListArray.from_arrays(lists.offsets, items, mask=lists.is_null())
    offsets = np.r_[0, np.cumsum(items.is_valid().to_numpy(zero_copy_only=False))]
    return pa.LargeListArray.from_arrays(offsets, items.drop_null(), mask=items.is_null())


def written_times(times: pa.Array, pattern: str) -> pa.Array:
    """Writes times by a pattern of `strftime`, in which `%-d` is the day without its zero."""
    seconds = times.cast(ARROW_TYPES["datetime"]).cast(pa.timestamp("s"), safe=False)
    texts = pc.strftime(seconds, pattern.replace("%-", f"{_UNPADDED}%"))
    return pc.replace_substring_regex(texts, f"{_UNPADDED}0?", "") if "%-" in pattern else texts


def _present(values: pa.Array) -> pa.Array:
    if pa.types.is_floating(values.type):
        return nulled(values, pc.is_nan(values))
    if values.type in (pa.string(), pa.binary(), pa.large_binary()):
        return nulled(values, pc.equal(pc.binary_length(values), 0))
    return values


def _converted(values: pa.Array, column: Column, dtype: str) -> pa.Array:
    if column.type == "datetime":
        values = written_times(values, column.time_pattern or "%Y-%m-%d %H:%M:%S")
    if dtype == "string":
        is_text = values.type in (pa.string(), pa.binary(), pa.large_binary())
        return (values if is_text else values.cast(pa.string())).cast(pa.large_binary())
    if values.type in (pa.string(), pa.binary()):
        bare = pc.utf8_trim_whitespace(values.cast(pa.string()))
        for words, digit in (
            (("true|yes", "1"), ("false|no", "0")) if column.role == "label" else ()
        ):
            bare = pc.replace_substring_regex(bare, f"(?i)^(?:{words})$", digit)
        values = pc.replace_substring_regex(bare, r"^\+|\.0*$", "")
    return values.cast(VALUE_TYPES[dtype], safe=dtype == "int64")
