"""Excel workbooks. A sheet has at most a million rows, so this reader may go cell by cell."""

import datetime
import itertools
import re
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Self
from xml.etree import ElementTree

import openpyxl
from openpyxl.reader.workbook import WorkbookParser
from openpyxl.utils.cell import coordinate_to_tuple
from openpyxl.utils.datetime import to_excel
from openpyxl.worksheet.cell_range import CellRange

from headrace_common.errors import DataError, SettingError, suggestion
from pipeline.data.tables.formats.extra_rows import without_extra_rows
from pipeline.data.tables.formats.header import Header, find_header
from pipeline.data.tables.formats.raw import CellKind, RawBatch, TableFile, kind_batch, text_batch
from pipeline.data.tables.formats.streams import require_sane_expansion
from pipeline.workspace.config.data import ReadOptions

_HEADER_ROWS = 200
_BATCH_ROWS = 20_000
_WORKBOOK = "xl/workbook.xml"
_WORTH_PARSING = re.compile(rb"[<:](?:f[ >/]|mergeCell )")


@dataclass
class _Markup:
    """What openpyxl's streaming reader omits: merged cells, and formulas that have no value."""

    merged: list[CellRange] = field(default_factory=list)
    uncomputed: set[tuple[int, int]] = field(default_factory=set)
    """The row and column, from 1, of each formula that has no value."""

    @classmethod
    def of(cls, archive: zipfile.ZipFile, title: str) -> Self:
        parser = WorkbookParser(archive, _WORKBOOK)
        parser.parse()
        member = next(part.target for sheet, part in parser.find_sheets() if sheet.name == title)
        with archive.open(member) as file:
            if not any(map(_WORTH_PARSING.search, iter(partial(file.read, 2**23), b""))):
                return cls()
        found, results = cls(), dict[tuple[int, int], str | None]()
        with archive.open(member) as file:
            for _, element in ElementTree.iterparse(file):
                tag = element.tag.rpartition("}")[2]
                if tag == "mergeCell":
                    found.merged.append(CellRange(element.get("ref")))
                elif tag == "c" and element.find("{*}f") is not None and element.get("r"):
                    # A formula whose result is text may well give an empty one.
                    value = element.findtext("{*}v") or ("" if element.get("t") == "str" else None)
                    results[coordinate_to_tuple(element.get("r"))] = value
                elif tag == "row":
                    element.clear()
        # XlsxWriter stores 0 for every formula, and asks Excel to compute them.
        is_deferred = b'fullCalcOnLoad="1"' in archive.read(_WORKBOOK)
        are_placeholders = is_deferred and set(results.values()) == {"0"}
        found.uncomputed = {at for at, v in results.items() if v is None or are_placeholders}
        return found


class _Cell(NamedTuple):
    text: str = ""
    kind: CellKind = CellKind.WRITTEN

    def __bool__(self) -> bool:
        return bool(self.text) or self.kind == CellKind.UNCOMPUTED


_last_read: dict[tuple[Path, int, int, ReadOptions], list[RawBatch]] = {}
"""The batches of the sheet that was read last. Parsing is slow, and a run reads it repeatedly."""


class WorkbookFile(TableFile):
    may_end_in_empty_rows = True
    decimal_hint = "."
    stores_numbers = True

    def __init__(self, path: Path, options: ReadOptions) -> None:
        super().__init__(path, options)
        self._markup: _Markup | None = None
        top = list(itertools.islice(self._rows(), _HEADER_ROWS))
        filled = [index for row in top for index, cell in enumerate(row) if cell]
        self._columns = range(min(filled, default=0), max(filled, default=-1) + 1)
        cells = list(map(self._cells, top))
        texts = [[cell.text for cell in row] for row in cells]
        header = self._header_of_two_rows(cells) or find_header(path, texts, options)
        self.names = self.checked_names(header.names)
        self._rows_before = header.rows_before_data

    def batches(self) -> Iterator[RawBatch]:
        status = self.path.stat()
        key = (self.path, status.st_size, status.st_ctime_ns, self.options)
        if (batches := _last_read.get(key)) is None:
            batches = list(self._batches())
            _last_read.clear()
            _last_read[key] = batches
        return iter(batches)

    def _batches(self) -> Iterator[RawBatch]:
        numbered = itertools.islice(enumerate(self._rows(), 1), self._rows_before, None)
        while self.names and (rows := list(itertools.islice(numbered, _BATCH_ROWS))):
            records, places, malformed = [], [], []
            for number, row in rows:
                if any(row[self._columns.stop :]) or any(row[: self._columns.start]):
                    content = str([cell.text for cell in row])
                    malformed.append(self.bad_row(number, "has a cell outside the table", content))
                elif any(row):
                    records.append(self._cells(row))
                    places.append(number)
            texts = text_batch([[cell.text for cell in row] for row in records], self.names)
            kinds = kind_batch([[cell.kind for cell in row] for row in records], self.names)
            batch = RawBatch(texts, places.copy, malformed, kinds)
            yield without_extra_rows(self, batch, is_first=rows[0][0] == self._rows_before + 1)

    def _header_of_two_rows(self, top: list[list[_Cell]]) -> Header | None:
        """Finds a header of two rows, such as a merged "Sales" above "Q1" and "Q2"."""
        assert self._markup, "Reading the first rows has read it."
        first, width = self._columns.start + 1, len(self._columns)
        across = [area for area in self._markup.merged if 1 < area.size["columns"] < width]
        for number in sorted({area.max_row for area in across if area.max_row < len(top)}):
            upper, lower = top[number - 1][:], top[number]
            if any(sum(map(bool, row)) > 1 for row in top[: number - 1]):
                break
            if sum(map(bool, upper)) < 2 and upper[0]:  # A title.
                continue
            under = []
            for area in (area for area in across if area.max_row == number):
                for index in range(max(area.min_col - first, 0), area.max_col - first + 1)[:width]:
                    if index < width:
                        upper[index] = upper[max(area.min_col - first, 0)]
                        under.append(lower[index])
            if all(under) and not self.options.columns:
                pairs = zip(upper, lower, strict=True)
                names = [" ".join(dict.fromkeys([a.text, b.text])).strip() for a, b in pairs]
                is_enough = all(lower) and len(set(lower)) == width and not upper[0]
                return Header([cell.text for cell in lower] if is_enough else names, number + 1)
        return None

    def _cells(self, row: list[_Cell]) -> list[_Cell]:
        return [row[index] if index < len(row) else _Cell() for index in self._columns]

    def _rows(self) -> Iterator[list[_Cell]]:
        try:
            with self.path.open("rb") as file, zipfile.ZipFile(self.path) as archive:
                require_sane_expansion(self.path, sum(f.file_size for f in archive.infolist()))
                with closing(openpyxl.load_workbook(file, read_only=True, data_only=True)) as book:
                    sheet = self._sheet_of(book)
                    self._markup = self._markup or _Markup.of(archive, sheet.title)
                    yield from _rows_of(sheet, self._markup)
        except (zipfile.BadZipFile, OSError, KeyError, ValueError, SyntaxError) as error:
            raise DataError(f"{self.path} is not a whole xlsx workbook: {error}") from None

    def _sheet_of(self, book: Any) -> Any:
        wanted = self.options.sheet
        if wanted is not None:
            if wanted not in book.sheetnames:
                problem = f'{self.path.name} has no sheet "{wanted}".'
                raise SettingError("data.sheet", f"{problem} {suggestion(wanted, book.sheetnames)}")
            return book[wanted]
        visible = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
        tables = [sheet for sheet in visible if _has_a_table(sheet)]
        if len(tables) > 1:
            names = suggestion("", [sheet.title for sheet in tables])
            raise SettingError(
                "data.sheet", f"{self.path.name} has several sheets of data. {names}"
            )
        return (tables or visible or book.worksheets)[0]


def _has_a_table(sheet: Any) -> bool:
    sheet.reset_dimensions()
    top = itertools.islice(sheet.iter_rows(values_only=True), _HEADER_ROWS)
    return any(sum(cell is not None for cell in row) > 1 for row in top)


def _rows_of(sheet: Any, markup: _Markup) -> Iterator[list[_Cell]]:
    """Yields the sheet's rows. A cell that is merged downwards is repeated in each of its rows."""
    starting, uncomputed = defaultdict(list), defaultdict(list)
    for area in markup.merged:
        starting[area.min_row].append(area)
    for number, column in markup.uncomputed:
        uncomputed[number].append(column - 1)
    carried: dict[int, tuple[int, _Cell]] = {}
    sheet.reset_dimensions()  # Many writers record them wrongly.
    for number, stored in enumerate(sheet.iter_rows(), 1):
        row = [_as_cell(cell.value, cell.number_format) for cell in stored]
        carried = {index: until for index, until in carried.items() if until[0] >= number}
        replaced = {index: cell for index, (_, cell) in carried.items() if any(row)}
        replaced |= dict.fromkeys(uncomputed.get(number, ()), _Cell("", CellKind.UNCOMPUTED))
        row += [_Cell()] * (max(replaced, default=-1) + 1 - len(row))
        for index, cell in replaced.items():
            row[index] = cell
        for area in starting.get(number, ()):
            if area.min_col <= len(row):
                carried[area.min_col - 1] = area.max_row, row[area.min_col - 1]
        yield row


def _as_cell(value: Any, number_format: str | None) -> _Cell:
    if isinstance(value, datetime.datetime) and _shows_no_date(value, number_format or ""):
        return _as_cell(datetime.timedelta(to_excel(value)), None)
    if isinstance(value, datetime.datetime):
        text = value.isoformat(" ", "milliseconds")
        return _Cell(text.removesuffix(".000").removesuffix(" 00:00:00"))
    if isinstance(value, datetime.timedelta):
        return _Cell(str(value.total_seconds()), CellKind.NUMBER)
    if type(value) not in (int, float):
        return _Cell("" if value is None else str(value))
    shown = number_format or ""
    if type(value) is int and set(shown) == {"0"}:
        return _Cell(str(value).zfill(len(shown)))  # How a sheet keeps a zip code's zeros.
    # A sign in quotes, or after a backslash, is only text beside the number.
    is_percent = "%" in shown and "%" in re.sub(r'"[^"]*"|\\.', "", shown)
    return _Cell(str(value), CellKind.PERCENT if is_percent else CellKind.NUMBER)


def _shows_no_date(value: datetime.datetime, number_format: str) -> bool:
    """Detects a duration of over a day in the format h:mm, which is read as a date in 1900."""
    return value.year == 1900 and not re.search("(?i)[dy]", re.sub(r"\[.*?\]", "", number_format))
