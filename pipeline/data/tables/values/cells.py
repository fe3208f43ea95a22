"""Converts a column of cells, from any file format, to its type in the layout."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.data.tables.values import dates, numbers, quantities
from pipeline.workspace.records.layout import ColumnLayout
from trainer_module.data import arrays
from trainer_module.data.dataset import ARROW_TYPES
from trainer_module.data.nulls import nulled

MISSING_TEXT = ("", "?", "N/A", "n/a", "#N/A", "NULL", "null", "NaN", "nan", "<NA>", r"\N")
_WORDS_FOR_NOTHING = ("NA", "na", "N.A.", "n.a.", "NAN", "Null", "None", "none", "NaT")
MISSING_VALUE = (*MISSING_TEXT, *_WORDS_FOR_NOTHING, "-", "--", "\N{EN DASH}", "\N{EM DASH}", ".")
"""What counts as missing among numbers, booleans and dates. A category uses only `MISSING_TEXT`,
because the others could be real values: NA is also Namibia."""
_NO_VALUE = (
    r"(?i)^(?:[-+]?(?:inf|infinity|∞)|#(?:DIV/0!|VALUE!|REF!|NUM!|NULL!|NAME\?|NV|WERT!)"
    r"|unknown|missing|undefined|not (?:available|applicable|known|given)|no data|n\.?[dk]\.?|n/a"
    r"|tb[acd]|k\. ?a\.|nil|null|none|0000-00-00(?: 00:00:00)?)$"
)

TRUE_WORDS, FALSE_WORDS = ("true", "yes"), ("false", "no")


class Spelling(NamedTuple):
    """How one file writes one column."""

    decimal: str = "."
    day_first: bool | None = None


class Converted(NamedTuple):
    values: pa.Array
    is_bad: pa.Array
    """True for each cell that has a value which does not fit the type. Its result is null."""
    without_value: int = 0
    """How many cells became missing because they are infinite, or say that they have no value."""


def convert(
    cells: pa.Array,
    column: ColumnLayout,
    spelling: Spelling,
    missing: Sequence[str] = (),
    refuse_codes: bool = False,
) -> Converted:
    if column.type == "array":
        return _as_arrays(cells, column)
    cells = plain(cells)
    if column.is_verbatim:
        texts = cells if cells.type == pa.string() else as_text(cells)
        return Converted(present(texts, ("", *missing)), pa.repeat(False, len(texts)))
    if column.type in ("category", "text"):
        tokens = (*MISSING_TEXT, *missing, *(["NA"] if column.na_is_missing else []))
        values = present(as_text(cells), tokens)
        return Converted(values, pa.repeat(False, len(values)))

    without_value = 0
    if column.type == "number" and (cells.type == pa.float64() or pa.types.is_integer(cells.type)):
        sentinels = numbers.parse_numbers(pa.array(missing, pa.string()), ".").drop_null()
        cells = cells.cast(pa.float64(), safe=False)
        cells = nulled(cells, pc.is_in(cells, sentinels))
        values = numbers.finite(cells)
    elif column.type == "datetime" and pa.types.is_timestamp(cells.type):
        values = dates.in_the_calendar(cells.cast(ARROW_TYPES["datetime"]))
        return Converted(values, pa.repeat(False, len(cells)), values.null_count - cells.null_count)
    elif cells.type == ARROW_TYPES[column.type]:
        values = cells
    else:
        cells = present(as_text(cells), (*MISSING_VALUE, *missing))
        if column.type == "number":
            cells = quantities.without_suffix(cells, column.suffix)
            values = numbers.parse_numbers(cells, spelling.decimal)
            if refuse_codes and _may_hold_codes(cells, values):
                values = nulled(values, numbers.are_codes(cells))
            if column.clock:
                values = pc.coalesce(values, quantities.parse_seconds(cells, column.clock))
        elif column.type == "boolean":
            values = parse_booleans(cells, ("y", "t", "1", "1.0"), ("n", "f", "0", "0.0"))
        else:
            values = dates.parse_dates(cells, spelling.day_first, column.last_year)
    is_bad = pc.and_(cells.is_valid(), values.is_null())
    if is_bad.true_count and column.type != "boolean":
        is_excused = pc.and_kleene(is_bad, have_no_value(cells.cast(pa.string())))
        is_bad, without_value = pc.and_not(is_bad, is_excused), is_excused.true_count
    return Converted(values, is_bad, without_value)


def encoded_arrays(cells: pa.Array, dtype: str | None = None) -> pa.Array | None:
    """Encodes a file's lists of numbers or of strings. A value alone is a list of one.

    Returns None if the values are of another kind, or of another kind than `dtype`.
    """
    tests = (pa.types.is_list, pa.types.is_large_list, pa.types.is_fixed_size_list)
    is_list = any(test(cells.type) for test in tests)
    kind = cells.type.value_type if is_list else cells.type
    is_text = kind in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())
    is_number = pa.types.is_integer(kind) or pa.types.is_floating(kind)
    if not (is_text or is_number) or (dtype and is_text != (dtype == "string")):
        return None
    if not is_list:
        offsets = np.r_[0, np.cumsum(cells.is_valid().to_numpy(False))]
        cells = pa.LargeListArray.from_arrays(offsets, cells.drop_null())
    return arrays.from_lists(cells)


def _as_arrays(cells: pa.Array, column: ColumnLayout) -> Converted:
    """Takes what `encoded_arrays` gives. Any other value is bad, and so is a wrong length."""
    if cells.type != ARROW_TYPES["array"]:
        return Converted(pa.nulls(len(cells), ARROW_TYPES["array"]), cells.is_valid())
    if not (column.shape and column.shape[0]):
        return Converted(cells, pa.repeat(False, len(cells)))
    if column.holds_bytes:
        sizes, size = pc.list_value_length(arrays.as_lists(cells)), column.shape[0]
    else:
        usual = arrays.encode(np.zeros(column.shape[0], column.dtype))
        sizes, size = pc.binary_length(cells), len(usual)
    is_bad = pc.not_equal(sizes, size).fill_null(False)
    return Converted(nulled(cells, is_bad), is_bad)


def have_no_value(texts: pa.Array) -> pa.Array:
    """Marks infinities, spreadsheet errors and words like "unknown" among numbers or dates."""
    return pc.match_substring_regex(texts, _NO_VALUE)


def plain(cells: pa.Array) -> pa.Array:
    """Casts a column to string, integer, float64, boolean or timestamp, or lets Arrow raise."""
    kind = cells.type
    if pa.types.is_dictionary(kind):
        return plain(cells.dictionary_decode())
    if pa.types.is_decimal(kind):
        return _of_decimals(cells)
    if pa.types.is_floating(kind):
        wide = cells.cast(pa.float64())
        return pc.if_else(pc.is_nan(wide), None, wide)
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        return cells.cast(pa.timestamp("ms", getattr(kind, "tz", None)), safe=False)
    if pa.types.is_interval(kind):
        return _seconds_of_intervals(cells)
    if pa.types.is_time(kind):  # Arrow has no text for 24:00:00, which databases allow.
        return pc.replace_substring_regex(cells.cast(pa.string()), "^<.*", "24:00:00")
    if pa.types.is_duration(kind):
        milliseconds = cells.cast(pa.duration("ms"), safe=False).cast(pa.int64())
        return pc.divide(milliseconds.cast(pa.float64(), safe=False), 1000)
    if pa.types.is_integer(kind) or pa.types.is_boolean(kind):
        return cells
    return cells.cast(pa.string())


def _of_decimals(cells: pa.Array) -> pa.Array:
    """Converts decimals to floats, or to text if some have more digits than a float holds."""
    texts = cells.cast(pa.string())
    floats = texts.cast(pa.float64())  # The direct cast is off by a bit or two.
    if (pc.max(pc.abs(floats)).as_py() or 0) < 1e15:
        return floats
    whole = pc.replace_substring_regex(texts, r"\.0*$", "")
    return pc.if_else(numbers.are_codes(whole), whole, as_text(floats))


def _seconds_of_intervals(cells: pa.Array) -> pa.Array:
    """Converts intervals, which Arrow cannot. A month has 30 days, as in PostgreSQL and DuckDB."""
    layout = np.dtype([("months", "<i4"), ("days", "<i4"), ("nanoseconds", "<i8")])
    parts = np.frombuffer(cells.buffers()[1] or b"", layout, cells.offset + len(cells))
    seconds = 86_400.0 * (30.0 * parts["months"] + parts["days"]) + parts["nanoseconds"] / 1e9
    return pa.array(seconds[cells.offset :], mask=cells.is_null().to_numpy(False))


def as_text(cells: pa.Array) -> pa.Array:
    if cells.type == pa.float64():
        # So that 17031081500.0 is the same category as 17031081500, and not 1.70310815e+10.
        is_whole = pc.and_(pc.equal(pc.trunc(cells), cells), pc.less(pc.abs(cells), 2.0**53))
        whole = pc.if_else(is_whole, cells, None).cast(pa.int64())
        return pc.coalesce(whole.cast(pa.string()), cells.cast(pa.string()))
    if pa.types.is_timestamp(cells.type):
        times = dates.in_the_calendar(cells.cast(pa.timestamp(cells.type.unit)))
        return pc.replace_substring_regex(times.cast(pa.string()), r"( 00:00:00)?\.000$", "")
    return pc.utf8_trim_whitespace(cells.cast(pa.string()))


def as_text_with_zone(cells: pa.Array) -> pa.Array:
    """Returns any column as text, in which a time that has a zone keeps its offset."""
    if getattr((cells := plain(cells)).type, "tz", None):
        return dates.in_the_calendar(cells).cast(pa.string())
    return as_text(cells)


def present(texts: pa.Array, missing: Sequence[str]) -> pa.Array:
    """Returns the texts with each of the `missing` spellings replaced by null."""
    is_missing = pc.is_in(texts, pa.array(missing, pa.string()))
    return nulled(texts, is_missing) if is_missing.true_count else texts


def parse_booleans(
    texts: pa.Array, true: Sequence[str] = (), false: Sequence[str] = ()
) -> pa.Array:
    words = (*TRUE_WORDS, *true, *FALSE_WORDS, *false)
    return pc.less(pc.index_in(pc.utf8_lower(texts), pa.array(words)), len(TRUE_WORDS) + len(true))


def _may_hold_codes(texts: pa.Array, values: pa.Array) -> bool:
    """Rules out codes cheaply, which saves a regular expression on almost every batch."""
    is_padded = pc.and_(pc.starts_with(texts, "0"), pc.greater_equal(values, 1))
    return bool(is_padded.true_count) or (pc.max(pc.abs(values)).as_py() or 0) >= 1e15
