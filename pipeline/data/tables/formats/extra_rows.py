"""Removes the rows of a table that are not data: repeated headers, footnotes and totals."""

import re
from collections import Counter
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from headrace_common.errors import DataError
from pipeline.data.tables.formats.header import is_number, number_columns
from pipeline.data.tables.formats.raw import RawBatch, TableFile, bytes_of
from pipeline.data.tables.values import numbers

NOTES, TOTALS = "comments and footnotes", "rows of totals"

_NOTE = re.compile(
    r"#\s|\*+\s?\w|©|\(?\d[\d,]* (rows?|records?)\b|(sources?|notes?|quelle|legend)\s?:|page \d"
    r"|(exported|generated|printed|created|downloaded|(last )?updated)( on| at| by| from| \d|:)"
    r"|end of (report|file|data)|copyright\b",
    re.IGNORECASE,
)
_WORD = (
    "total|totaal|totalt|sum|suma|soma|gesamt|razem|ogółem|celkem|összesen|yhteensä|toplam|jumlah"
    "|average|mean|итого|всего|разом|σύνολο|合計|合计|總計|总计|합계"
)
_TOTAL = rf"(?i)^\W*(?:(?:grand |sub-? ?|ins)?(?:{_WORD})(?:e|s|me|ma|summe)?(?:[ :(].{{0,30}})?"
_TOTAL += r"|.{1,40} (?:sub)?total)\W*$"
_LABEL_COLUMNS = 3
_MOST_COLUMNS_SUMMED = 30
_LAST_ROWS = 10
_MOST_NOTE_ROWS = 200


def kind_of_line(cells: list[str]) -> str | None:
    """Classes a line with the wrong number of cells as `NOTES` or `TOTALS`. None is a bad row."""
    first = cells[0].strip()
    if first.startswith("#") or (_NOTE.match(first) and len(cells) < 4):
        return NOTES
    return TOTALS if re.fullmatch(r"(?i)(grand )?totals?:?( rows.*|:.*)?", first) else None


def without_extra_rows(file: TableFile, batch: RawBatch, is_first: bool) -> RawBatch:
    """Returns a batch of text columns without its extra rows, which it counts as omissions.

    `is_first` says that the batch starts the file, so that it has all the rows that a total sums.
    """
    for what, find in (
        (NOTES, lambda own: _below_the_table(file, own)),
        ("repeated headers", lambda own: _headers(file, own.rows)),
        (NOTES, lambda own: _footnotes(own.rows)),
        (TOTALS, lambda own: _totals(own.rows, is_first)),
    ):
        if len(batch.rows) and len(found := find(batch)):
            batch = batch.taken(np.delete(np.arange(len(batch.rows)), found))
            batch = replace(batch, omissions=batch.omissions + Counter({what: len(found)}))
    return batch


def _headers(file: TableFile, rows: pa.RecordBatch) -> list[int]:
    names, found = rows.schema.names, []
    # Files that were joined end to end keep their byte order marks.
    starts = pa.array([mark + name for name in names for mark in ("", "\ufeff", " ")])
    for index in pc.indices_nonzero(pc.is_in(rows.column(0), starts))[:1000].to_pylist():
        cells = [cell.lstrip("\ufeff") for cell in _cells(rows, index)]
        if all(cell in (name, "") for cell, name in zip(cells, names, strict=True)):
            found += [index] if sum(map(bool, cells)) > len(names) / 2 else []
        elif sorted(cells) == sorted(names):
            problem = "its header comes again further down, with the columns in another order"
            raise DataError(f"{file.path}: {problem}. Save each table as a file of its own.")
    return found


def _below_the_table(file: TableFile, batch: RawBatch) -> list[int]:
    """Finds notes below the table: rows that follow an empty row and lack the table's numbers."""
    rows, end = batch.rows, len(batch.rows)
    if rows.num_columns < 2 or all(_cells(rows, end - 1)) or end < 4:
        return []
    above = [_cells(rows, index) for index in range(min(end // 2, 20))]
    numeric, is_full = number_columns(above), all(row[-1] for row in above)
    tail: list[list[str]] = []
    for index in range(end - 1, max(end - _MOST_NOTE_ROWS, 1), -1):
        row = _cells(rows, index)
        if all(row) or (not is_full and any(is_number(row[column]) for column in numeric)):
            break
        tail.append(row)
    places, is_empty = np.asarray(batch.places() if tail else []), [not any(row) for row in tail]

    def gap_above(index: int) -> int:
        """Counts empty lines. A cell may have line breaks, and a file may be double-spaced."""
        above = "".join(str(column[index - 1]) for column in rows.columns)
        return int(places[index] - places[index - 1]) - len(re.findall(r"\r\n?|\n", above))

    most_cells = max(2, rows.num_columns // 3) if numeric else 1
    usual_gap = gap_above(1) if tail else 0
    for size in range(len(tail), 0, -1):
        start = end - size
        follows_empty_cells = size < len(tail) and is_empty[size]
        # The line numbers rule out most rows, and are far quicker to read than the cells.
        follows_gap = places[start] - places[start - 1] > usual_gap and gap_above(start) > usual_gap
        if is_empty[size - 1] or not (follows_empty_cells or follows_gap):
            continue
        block = [row for row in tail[:size] if any(row)]
        have_numbers = [any(is_number(row[column]) for column in numeric) for row in block]
        if not any(have_numbers) and all(sum(map(bool, row)) <= most_cells for row in block):
            return [start + n for n, row in enumerate(tail[:size][::-1]) if any(row)]
        if numeric and not have_numbers[-1] and sum(have_numbers) > 1:
            where = f"{file.path}, {file.unit} {places[start]:,}"
            raise DataError(f"{where}: a second table starts here. Move it to a file of its own.")
    return []


def _footnotes(rows: pa.RecordBatch) -> list[int]:
    found = []
    for index in range(len(rows) - 1, max(len(rows) - _LAST_ROWS, 0), -1):
        first, *others = _cells(rows, index)
        if not others or any(others) or (first and not _NOTE.match(first)):
            break
        found += [index] if first else []
    return found


def _totals(rows: pa.RecordBatch, is_first: bool) -> np.ndarray:
    """Finds rows of totals. The word is not enough, because a company may be called Total."""
    is_named = np.zeros(len(rows), bool)
    for column in rows.columns[:_LABEL_COLUMNS]:
        if _mentions_a_total(column):
            is_named |= pc.match_substring_regex(column, _TOTAL).fill_null(False).to_numpy(False)
    last = next((i for i in range(len(rows))[::-1][:_LAST_ROWS] if any(_cells(rows, i))), 0)
    if not is_named.any():
        is_blank = pc.equal(rows.column(0)[: last + 1], "")
        is_nameless = last > 2 and is_blank[last].as_py() and is_blank.true_count == 1
        chosen = np.array([last] if is_nameless else [], int)
        return chosen[_sum_up(rows, chosen, is_first=True, least_terms=3)]
    named = np.flatnonzero(is_named)
    sums_up = _sum_up(rows, named, is_first)
    if sums_up.mean() >= 0.8:
        return named[sums_up]
    # Totals at the end may be of filtered or rounded rows. Their empty cells give them away.
    is_footer = named[0] >= max(last - 2, 2) and all("" in _cells(rows, i) for i in named.tolist())
    return named if is_footer else named[sums_up & (named == last)]


def _sum_up(
    rows: pa.RecordBatch, chosen: np.ndarray, is_first: bool, least_terms: int = 1
) -> np.ndarray:
    """Marks the chosen rows in which most numbers are the sum or the mean of the rows above."""
    fitting, filled = np.zeros(len(chosen)), np.zeros(len(chosen))
    is_data = ~np.isin(np.arange(len(rows)), chosen)
    counts = np.maximum(is_data.cumsum()[chosen], 1)
    is_mean = pc.match_substring_regex(rows.column(0).take(chosen), "(?i)average|mean").to_numpy(
        False
    )
    for column in rows.columns[:_MOST_COLUMNS_SUMMED]:
        if not pc.match_substring_regex(column.take(chosen), r"\d").true_count:
            continue
        fits, is_filled = np.zeros(len(chosen), bool), np.zeros(len(chosen), bool)
        for mark in ".,":
            values = numbers.parse_numbers(pc.utf8_trim_whitespace(column), mark).to_numpy(False)
            above, stated = np.nancumsum(values * is_data)[chosen], values[chosen]
            is_filled |= ~np.isnan(stated) & (stated != 0)
            if np.count_nonzero(np.nan_to_num(values * is_data)) < least_terms:
                continue
            for expected in (np.where(is_mean, above / counts, above), np.diff(above, prepend=0)):
                fits |= np.isclose(stated, expected, rtol=0.002, atol=0)
            if not is_first:  # The rest of what it sums was in earlier batches.
                fits |= (abs(stated) >= abs(above)) & (chosen >= len(rows) - _LAST_ROWS)
        fitting, filled = fitting + (fits & is_filled), filled + is_filled
    return (fitting > 0) & (fitting >= filled / 2) & (chosen > 1)


def _mentions_a_total(column: pa.Array) -> bool:
    text = bytes_of(column)
    if not len(text) or text.max() <= ord("9"):
        return False
    whole = pa.array([text.tobytes()], pa.large_binary()).view(pa.large_string())
    return pc.match_substring_regex(whole, f"(?i){_WORD}")[0].as_py()


def _cells(rows: pa.RecordBatch, index: int) -> list[str]:
    return [(column[index].as_py() or "").strip() for column in rows.columns]
