"""Works out a column's type, and whether it only identifies rows, from a sample of its cells."""

import re

import pyarrow as pa
import pyarrow.compute as pc

from pipeline.data.tables.values import cells, dates, numbers, quantities
from trainer_module.data.dataset import ColumnType, TableType
from trainer_module.data.texts import UNSPACED_SCRIPTS

_MOST_STRAYS = 0.1
_NEARLY_ALL = 0.95
_MOST_NUMBERED_CLASSES = 10
_FEWEST_ROWS_FOR_IDENTIFIERS = 20
_IDENTIFIER_NAME = re.compile(
    r"(?i:(^|[^a-z])(id|uuid|guid|key|index|idx|no|nr|num|number|row|serial)$|^id[^a-z]|^unnamed)"
    r"|[a-z](Id|ID)$"
)


def infer_type(sample: pa.Array, missing: tuple[str, ...] = ()) -> TableType | None:
    """Returns the column's type, or None if the sample has no values.

    A few cells of another type do not change the result. They become bad rows.
    """
    if sample.null_count == len(sample):
        return None
    if pa.types.is_integer(sample.type):
        return "category" if numbers.are_codes(cells.as_text(sample)).true_count else "number"
    if sample.type != pa.string():
        return "number" if sample.type == pa.float64() else _other_type(sample.type)

    values = cells.present(cells.as_text(sample), (*cells.MISSING_VALUE, *missing)).drop_null()
    if not len(values):
        return None
    if cells.parse_booleans(values).null_count <= len(values) // 1000:
        return "boolean"
    # Beside a few codes "unknown" is one more code, and beside quantities it is their absence.
    stated = values.filter(pc.invert(cells.have_no_value(values)))
    is_absence = len(stated) >= len(values) * 0.9 or len(stated.unique()) > _MOST_NUMBERED_CLASSES
    is_absence |= (
        len(stated) > 0 and pc.match_substring_regex(values, r"(?i)inf|#|\d\.").true_count > 0
    )
    stated = stated if is_absence else values
    if _nearly_all(number_count(stated), stated):
        return "category" if numbers.look_like_codes(stated).true_count else "number"
    if _nearly_all(_date_count(stated), stated):
        return "datetime"
    if quantities.notation_of(stated):
        return "number"
    return "text" if _is_text(values) else "category"


def _is_text(values: pa.Array) -> bool:
    """Tells free text from categories: it is long, or its words recur while its values do not."""
    if (distinct := len(values.unique())) <= max(0.3 * len(values), 1):
        return False
    # In a script without spaces, a word has about two characters.
    words = 1 + pc.mean(pc.count_substring(values, " ")).as_py()
    if pc.string_is_ascii(values).false_count:
        words += pc.mean(pc.count_substring_regex(values, f"[{UNSPACED_SCRIPTS}]")).as_py() / 2
    if words >= 4 or pc.mean(pc.binary_length(values)).as_py() >= 80:
        return True
    if words < 2.5 or distinct < _NEARLY_ALL * len(values):
        return False
    spaced = pc.replace_substring_regex(values, f"([{UNSPACED_SCRIPTS}])", r" \1 ")
    each = pc.utf8_split_whitespace(pc.utf8_trim_whitespace(spaced)).flatten()
    return len(each.unique()) < 0.25 * len(each)


def number_count(values: pa.Array) -> int:
    count = len(values) - numbers.parse_numbers(values, ".").null_count
    if count == len(values):
        return count
    return max(count, len(values) - numbers.parse_numbers(values, ",").null_count)


def is_identifier(name: str, values: pa.Array, kind: ColumnType, share: float = 1.0) -> bool:
    """Returns whether a column only identifies rows. `share` is the sample's share of all rows."""
    values = values.drop_null()
    if len(values) < _FEWEST_ROWS_FOR_IDENTIFIERS or kind not in ("number", "category"):
        return False
    distinct = len(values.unique())
    if distinct < _NEARLY_ALL * len(values):
        return False
    if kind == "category":
        return True
    if not _are_whole(values):
        return False
    extremes = pc.min_max(values).as_py()
    counts_rows = extremes["min"] in (0, 1) and extremes["max"] < 1.02 * distinct + 1
    if share < 1:
        rows, gap = distinct / share, 0.01 * extremes["max"]
        counts_rows = 0 <= extremes["min"] <= gap and 0.7 * rows < extremes["max"] < 1.1 * rows
    return counts_rows or bool(_IDENTIFIER_NAME.search(name))


def are_numbered_classes(values: pa.Array) -> bool:
    """Returns whether a numeric label is a code for classes, and not a quantity."""
    values = values.drop_null()
    distinct = len(values.unique())
    is_few = distinct <= 2 or distinct <= min(_MOST_NUMBERED_CLASSES, len(values) / 5)
    return is_few and _are_whole(values)


def likely_type_of_label(classes: pa.Array) -> TableType | None:
    """Guesses whether numbered classes are really a score, whose counts have a single peak.

    Returns "number" for a score, "category" otherwise, and None for fewer than three classes.
    """
    counts = sorted(
        (float(e["values"]), e["counts"]) for e in classes.drop_null().value_counts().to_pylist()
    )
    if len(counts) < 3:
        return None
    values, sizes = (list(column) for column in zip(*counts, strict=True))
    peak = sizes.index(max(sizes))
    has_one_peak = sizes == [*sorted(sizes[:peak]), *sorted(sizes[peak:], reverse=True)]
    is_dense = values[-1] - values[0] == len(values) - 1
    is_score = has_one_peak and is_dense and len(sizes) >= 5 and min(sizes) < sizes[peak] / 3
    return "number" if is_score else "category"


def na_is_missing(sample: pa.Array) -> bool:
    """Returns whether NA means missing in a category. Among codes like DE and FR, it does not."""
    others = cells.present(cells.as_text(sample), (*cells.MISSING_TEXT, "NA")).drop_null()
    return pc.match_substring_regex(others, r"^[A-Z]{2,4}$").true_count < len(others)


def _date_count(values: pa.Array) -> int:
    if pc.match_substring_regex(values, r"\d").true_count < len(values) / 2:
        return 0
    strays = min(dates.parse_dates(values, order).null_count for order in (True, False))
    # Seasons such as 2011-12 and 2012-13 are no months.
    return (
        0 if strays and not dates.with_first_days(values).equals(values) else len(values) - strays
    )


def _nearly_all(count: int, values: pa.Array) -> bool:
    strays = len(values) - count
    # Among a handful of values, one word is a slip; a sentence says that the column is text.
    is_one_slip = (
        strays == 1 and count >= 2 and not pc.match_substring_regex(values, r"\pL\s+\pL").true_count
    )
    return strays <= _MOST_STRAYS * len(values) or is_one_slip


def _are_whole(values: pa.Array) -> bool:
    return pc.equal(pc.trunc(values), values).true_count == len(values)


def _other_type(kind: pa.DataType) -> TableType:
    return "boolean" if pa.types.is_boolean(kind) else "datetime"
