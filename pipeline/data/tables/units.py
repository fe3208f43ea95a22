"""Finds the unit sign beside a column's numbers, such as $ or %. A column may have only one."""

from collections.abc import Iterable
from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc

from headrace_common.errors import DataError
from pipeline.data.tables.formats.raw import CellKind, RawBatch
from pipeline.data.tables.values import cells, numbers

_ADVICE = "Convert them, or state the column's type in data.types."


def with_percent_signs(batch: RawBatch, name: str) -> pa.Array:
    """Returns the column as a workbook displays it: 12% for a stored 0.12."""
    is_percent = batch.are(name, CellKind.PERCENT)
    if not is_percent.true_count:
        return batch.rows[name]
    shown = [
        f"{Decimal(text).scaleb(2):f}%" for text in batch.rows[name].filter(is_percent).tolist()
    ]
    return pc.replace_with_mask(batch.rows[name], is_percent, pa.array(shown))


def unit_of(name: str, sample: pa.Array, is_stored: bool, is_declared: bool) -> str | None:
    """Returns the column's unit sign, if it has one, and refuses a mix of units.

    `is_stored` means that any percent signs come from a workbook's number format.
    """
    if sample.type != pa.string():
        return None
    texts = cells.as_text(sample).unique().drop_null()
    units = numbers.units_in(texts)
    if not is_declared:
        require_one_unit(f'The column "{name}"', units)
    if units != ["%"]:
        return units[0] if len(units) == 1 else None
    bare = texts.filter(pc.invert(pc.match_substring(texts, "%")))
    sizes = pc.abs(pc.coalesce(*(numbers.parse_numbers(bare, mark) for mark in ".,")))
    are_fractions = (pc.max(sizes).as_py() or 0) <= 1 and pc.any(
        pc.not_equal(pc.trunc(sizes), sizes)
    ).as_py()
    if are_fractions and not (is_stored or is_declared):
        problem = "has percentages, and plain numbers that may be fractions"
        raise DataError(f'The column "{name}" {problem}. {_ADVICE}')
    return None if are_fractions and is_stored else "%"


def require_one_unit(subject: str, units: Iterable[str]) -> None:
    if len(distinct := sorted(set(units))) > 1:
        raise DataError(f"{subject} mixes the units {' and '.join(distinct)}. {_ADVICE}")
