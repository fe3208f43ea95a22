"""Turns id columns into one text that is the same whether a file, query or request gave them."""

from collections.abc import Mapping

import pyarrow as pa
import pyarrow.compute as pc

from pipeline.data.tables.values.cells import as_text, plain
from trainer_module.data.nulls import nulled

ROUNDED = (
    "has ids that were rounded to floating point, so that several may have become one. "
    "Give them as integers, decimals or text."
)
_EXACT_BELOW = {pa.float32(): 2.0**24, pa.float64(): 2.0**53}
_ROUNDED_TEXT = r"^-?\d(\.\d{1,16})?[eE]\+(1[6-9]|[2-9]\d)$"
_SPELLINGS = {
    r"^(-?\d+)\.0+$": r"\1",  # A spreadsheet writes the id 17 as 17.0.
    r"^(\d{4}-\d\d-\d\d)[T ](\d\d:\d\d:\d\d)(\.0+)?(Z|\+00(:?00)?)?$": r"\1 \2",
    r"^(\d{4}-\d\d-\d\d) 00:00:00$": r"\1",
}


def row_ids(columns: Mapping[str, pa.Array]) -> pa.Array:
    """Returns each row's id, or null if any of its id columns is missing or was rounded.

    Several columns are joined by `|`, in the order of their names.
    """
    parts = [_part(columns[name]) for name in sorted(columns)]
    if len(parts) == 1:
        return parts[0]
    escaped = (pc.replace_substring_regex(part, r"[|\\]", r"\\\0") for part in parts)
    return pc.binary_join_element_wise(*escaped, "|")


def are_rounded(cells: pa.Array) -> pa.Array:
    """Marks the ids that may have lost digits as floats, including text such as 7.31E+17."""
    if cells.type in _EXACT_BELOW:
        return pc.greater_equal(pc.abs(cells), _EXACT_BELOW[cells.type]).fill_null(False)
    return pc.match_substring_regex(as_text(plain(cells)), _ROUNDED_TEXT).fill_null(False)


def in_one_spelling(texts: pa.Array) -> pa.Array:
    """Normalises ids that are numbers or times, so that 17.0 matches 17."""
    if pc.match_substring_regex(texts, "[.:]").true_count:
        for pattern, replacement in _SPELLINGS.items():
            texts = pc.replace_substring_regex(texts, pattern, replacement)
    return texts


def _part(cells: pa.Array) -> pa.Array:
    texts = in_one_spelling(as_text(plain(cells)))
    return nulled(texts, pc.or_(pc.equal(texts, ""), are_rounded(cells)))
