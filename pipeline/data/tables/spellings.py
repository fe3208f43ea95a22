"""Decides each column's spelling, which is its decimal mark or its date order.

Where the data cannot tell, the user is asked to state it.
"""

import datetime
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeVar

import pyarrow as pa
import pyarrow.compute as pc

from headrace_common.errors import DataError
from pipeline.data.tables.formats.raw import RawBatch, TableFile, bytes_of
from pipeline.data.tables.sample import first_texts
from pipeline.data.tables.units import require_one_unit
from pipeline.data.tables.values import cells, dates, numbers, quantities
from pipeline.data.tables.values.cells import Spelling
from pipeline.workspace.config.data import ReadOptions
from pipeline.workspace.records.layout import ColumnLayout

T = TypeVar("T")
_NEAR_FUTURE_YEARS = 15  # As far as cards expire and contracts run.


def shown_spellings(
    sample: Mapping[str, pa.Array], columns: Sequence[ColumnLayout], options: ReadOptions
) -> list[ColumnLayout]:
    """Returns the columns with the spelling that the config states, or else the sample proves."""
    texts = _distinct_texts(sample, columns)
    marks = {
        c.name: numbers.decimal_mark_of(texts[c.name]) for c in columns if _is_number(c, texts)
    }
    orders = {c.name: dates.day_first_of(texts[c.name]) for c in columns if _is_date(c, texts)}
    usual_mark, usual_order = _agreed(marks.values()), _agreed(orders.values())
    stated_order = None if options.dates is None else options.dates == "day_first"
    shown = []
    for column in columns:
        if column.name in marks:
            mark = options.decimal or marks[column.name] or usual_mark or column.decimal
            column = column.model_copy(update={"decimal": mark})
        elif column.name in orders:
            candidates = (stated_order, orders[column.name], column.day_first, usual_order)
            order = next((order for order in candidates if order is not None), None)
            column = column.model_copy(update={"day_first": order})
        shown.append(column)
    return shown


class FileSpellings:
    """How one file writes each column, and the cells to which that does not apply."""

    def __init__(self, file: TableFile, columns: Sequence[ColumnLayout]) -> None:
        evidence = first_texts(file) if columns else {}
        self._file, self._units = file, {c.name: {c.unit or ""} - {""} for c in columns}
        self.by_column = spellings_in(file, evidence, columns)
        shown = shown_spellings(evidence, columns, file.options)
        self._without_mark = {column.name for column in shown if not column.decimal}
        self.for_keys = self.by_column
        """The spellings for row keys. Keys must never change, so they still read a stored number as
        if it were text in the column's spelling."""
        self._point_is_decimal: set[str] = set()
        if not any(column.decimal == "," for column in columns):
            return
        if file.stores_numbers:
            self.by_column = spellings_in(file, first_texts(file, written_only=True), columns)
        elif file.decimal_hint == ".":
            unspelled = [column.model_copy(update={"decimal": None}) for column in columns]
            shown = shown_spellings(evidence, unspelled, file.options)
            self._point_is_decimal = {column.name for column in shown if column.decimal != ","}

    def review(self, column: ColumnLayout, raw: pa.Array) -> None:
        """Checks a later batch for mixed units, and for a spelling that is still undecided."""
        name = column.name
        if raw.type != pa.string() or not len(text := bytes_of(raw)):
            return
        if column.read_as == "number":
            if (text.min() < ord("+") or text.max() > ord("9")) and not column.is_declared:
                self._units[name].update(numbers.units_in(raw))
                require_one_unit(f'{self._file.path}, column "{name}": it', self._units[name])
            # With this bit set, a comma is a point.
            is_open = name in self._without_mark and (text | 2 == ord(".")).any()
        else:
            is_open = column.read_as == "datetime" and self.by_column[name].day_first is None
            is_open = is_open and bool(pc.match_substring_regex(raw, r"^ *\d\d?[-/]").true_count)
        if is_open and not (self._file.stores_numbers and column.read_as == "number"):
            self.by_column[name] = spellings_in(self._file, {name: raw}, [column])[name]
            if shown_spellings({name: raw}, [column], self._file.options)[0].decimal:
                self._without_mark.discard(name)

    def with_a_point(self, batch: RawBatch, name: str) -> pa.Array | None:
        """Marks the cells that have a decimal point although the column's mark is the comma.

        They are stored as numbers, or stand in a comma-separated file that shows no other mark.
        """
        if self.by_column[name].decimal != "," or name not in batch.rows.schema.names:
            return None
        if name in self._point_is_decimal:
            return pc.invert(pc.match_substring(batch.rows[name], ","))
        return batch.stored_numbers(name) if batch.kinds else None


def spellings_in(
    file: TableFile, sample: Mapping[str, pa.Array], columns: Sequence[ColumnLayout]
) -> dict[str, Spelling]:
    """Returns each column's spelling in this file. The layout decides where the file cannot."""
    texts = _distinct_texts(sample, columns)
    spellings = {}
    for column in shown_spellings(sample, columns, file.options):
        decimal, day_first = column.decimal, column.day_first
        if _is_number(column, texts) and not decimal:
            decimal = _mark_in_whole_file(file, column, texts[column.name])
        elif _is_date(column, texts) and day_first is None:
            day_first = _order_in_whole_file(file, column, texts[column.name])
        spellings[column.name] = Spelling(decimal or ".", day_first)
    return spellings


def _mark_in_whole_file(file: TableFile, column: ColumnLayout, some: pa.Array) -> str | None:
    example = None if file.decimal_hint else numbers.first_ambiguous(some)
    if not (example or file.stores_numbers):
        example = numbers.first_grouped_by_points(some, file.may_group_with_points)
    if not example:
        return None
    for batch in file.batches():
        if mark := numbers.decimal_mark_of(_distinct(batch.rows[column.name], column)):
            return mark
    sign = "comma" if "," in example else "point"
    problem = f'the {sign} in "{example}" could be a decimal mark or group thousands'
    raise _ask(file, column, problem, 'Set data.decimal to "," or ".".')


def last_year_of(name: str, sample: pa.Array) -> int | None:
    """Returns the latest year that two digits mean in this column, or None for the default."""
    if sample.type != pa.string():
        return None
    texts = cells.as_text(sample).unique().drop_null()
    years = dates.two_digit_years(texts.filter(pc.match_substring_regex(texts, r"^\d\d?\D")))
    now = datetime.date.today().year
    if not years or years[-1] <= now + (0 if years[0] < 2000 else _NEAR_FUTURE_YEARS):
        return None
    if years[0] < 2000 and years[-1] > now + _NEAR_FUTURE_YEARS:
        return now
    year = years[-1]
    raise DataError(
        f'The column "{name}" has the year {year % 100:02}, which could be {year - 100} or {year}. '
        f"Set data.last_year to the latest year that it may mean, such as {now} or {year}."
    )


def _order_in_whole_file(file: TableFile, column: ColumnLayout, first: pa.Array) -> bool | None:
    if not (example := dates.first_needing_order(first)):
        return None
    for batch in file.batches():
        order = dates.day_first_of(cells.as_text(batch.rows[column.name]).unique())
        if order is not None:
            return order
    problem = f'no value shows whether "{example}" has the day or the month first'
    raise _ask(file, column, problem, "Set data.dates to day_first or month_first.")


def _distinct_texts(
    sample: Mapping[str, pa.Array], columns: Sequence[ColumnLayout]
) -> dict[str, pa.Array]:
    wanted = [c for c in columns if c.read_as in ("number", "datetime") and c.name in sample]
    return {
        c.name: _distinct(sample[c.name], c) for c in wanted if sample[c.name].type == pa.string()
    }


def _distinct(values: pa.Array, column: ColumnLayout) -> pa.Array:
    texts = cells.present(cells.as_text(values), cells.MISSING_VALUE).unique().drop_null()
    return quantities.without_suffix(texts, column.suffix)


def _is_number(column: ColumnLayout, texts: Mapping[str, pa.Array]) -> bool:
    return column.read_as == "number" and column.name in texts


def _is_date(column: ColumnLayout, texts: Mapping[str, pa.Array]) -> bool:
    return column.read_as == "datetime" and column.name in texts


def _agreed(findings: Iterable[T | None]) -> T | None:
    distinct = {finding for finding in findings if finding is not None}
    return distinct.pop() if len(distinct) == 1 else None


def _ask(file: TableFile, column: ColumnLayout, problem: str, advice: str) -> DataError:
    return DataError(f'{file.path}, column "{column.name}": {problem}. {advice}')
