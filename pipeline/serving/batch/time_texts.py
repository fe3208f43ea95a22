"""Formats the times and durations that Arrow or Python would write wrongly, or not at all."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trainer_module.data.nulls import nulled

_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_DAY = 86_400
_FIRST_DAY, _LAST_DAY = np.array(["0001-01-01", "9999-12-31"], "datetime64[D]").astype(np.int64)


def with_time_texts(column: pa.Array) -> tuple[pa.Array, pa.Array | None]:
    """Returns the column with null for those cells, and a column of their texts or None."""
    if pa.types.is_dictionary(column.type) and pa.types.is_temporal(column.type.value_type):
        column = column.dictionary_decode()
    kind = column.type
    if not pa.types.is_temporal(kind) or pa.types.is_interval(kind):
        return column, None
    counts = column.view(pa.int32() if kind.bit_width == 32 else pa.int64()).fill_null(0).to_numpy()
    if pa.types.is_duration(kind):  # Arrow would write a count without its unit.
        needs_text, texts_of = column.is_valid().to_numpy(False), _on_a_clock
    elif pa.types.is_time(kind):  # Databases allow 24:00:00.
        needs_text, texts_of = counts >= _DAY * _PER_SECOND[kind.unit], _on_a_clock
    else:
        needs_text, texts_of = _are_outside_the_calendar(counts, kind), _far_times
    if not needs_text.any():
        return column, None
    mask, nothing = pa.array(needs_text), pa.nulls(len(column), pa.string())
    texts = pc.replace_with_mask(nothing, mask, texts_of(counts[needs_text], kind))
    return nulled(column, mask), texts


def _on_a_clock(counts: np.ndarray, kind: pa.DataType) -> pa.Array:
    """Formats as 0:01:30 or -36:00:00.250, which Headrace and pandas read as durations."""

    def padded(numbers: np.ndarray, width: int) -> pa.Array:
        return pc.utf8_lpad(pa.array(numbers).cast(pa.string()), width, "0")

    per_second = _PER_SECOND[kind.unit]
    seconds, fraction = np.divmod(np.abs(counts).astype(np.uint64), np.uint64(per_second))
    parts = padded(seconds // 3600, 1), padded(seconds // 60 % 60, 2), padded(seconds % 60, 2)
    whole = pc.binary_join_element_wise(*parts, ":")
    exact = pc.binary_join_element_wise(whole, padded(fraction, len(str(per_second)) - 1), ".")
    sign = pc.if_else(counts < 0, "-", "")
    return pc.binary_join_element_wise(sign, pc.if_else(fraction > 0, exact, whole), "")


def _are_outside_the_calendar(counts: np.ndarray, kind: pa.DataType) -> np.ndarray:
    """Marks times outside the years 1 to 9999, with a day's margin for a zone's offset."""
    unit = _unit_of(kind)
    days = counts if unit == "D" else counts // (_DAY * _PER_SECOND[unit])
    margin = 1 if getattr(kind, "tz", None) else 0
    return np.asarray((days < _FIRST_DAY + margin) | (days > _LAST_DAY - margin))


def _far_times(counts: np.ndarray, kind: pa.DataType) -> pa.Array:
    """Formats such times. Databases store infinity near the ends of the integers' range."""
    moments = counts.astype(np.int64).astype(f"datetime64[{_unit_of(kind)}]")
    texts = np.datetime_as_string(moments, timezone="UTC" if getattr(kind, "tz", None) else "naive")
    is_infinite = np.abs(counts / np.iinfo(counts.dtype).max) > 0.99
    return pa.array(np.where(is_infinite, np.where(counts > 0, "infinity", "-infinity"), texts))


def _unit_of(kind: pa.DataType) -> str:
    return "D" if kind == pa.date32() else getattr(kind, "unit", "ms")
