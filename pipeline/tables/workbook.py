"""Excel workbooks. A sheet has at most a million rows, so this reader may go cell by cell."""

import datetime
import itertools
import zipfile
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import openpyxl

from pipeline.config.data import ReadOptions
from pipeline.tables.header import find_header
from pipeline.tables.raw import RawBatch, StoredNumber, TableFile, text_batch
from pipeline.tables.streams import require_sane_expansion
from trainer_module.errors import DataError, SettingError, suggestion

_HEADER_ROWS = 200
_BATCH_ROWS = 20_000


class WorkbookFile(TableFile):
    decimal_hint = "."
    stores_numbers = True

    def __init__(self, path: Path, options: ReadOptions) -> None:
        super().__init__(path, options)
        top = list(itertools.islice(self._rows(), _HEADER_ROWS))
        filled = [index for row in top for index, cell in enumerate(row) if cell]
        self._columns = range(min(filled, default=0), max(filled, default=-1) + 1)
        header = find_header(path, [self._cells(row) for row in top], options)
        self.names = self.checked_names(header.names)
        self._rows_before = header.rows_before_data

    def batches(self) -> Iterator[RawBatch]:
        numbered = itertools.islice(enumerate(self._rows(), 1), self._rows_before, None)
        while self.names and (rows := list(itertools.islice(numbered, _BATCH_ROWS))):
            records, places, malformed = [], [], []
            for number, row in rows:
                if any(row[self._columns.stop :]) or any(row[: self._columns.start]):
                    malformed.append(self.bad_row(number, "has a cell outside the table", str(row)))
                elif any(row):
                    records.append(self._cells(row))
                    places.append(number)
            yield RawBatch(text_batch(records, self.names), places.copy, malformed, records)

    def _cells(self, row: list[str]) -> list[str]:
        return [row[index] if index < len(row) else "" for index in self._columns]

    def _rows(self) -> Iterator[list[str]]:
        try:
            with zipfile.ZipFile(self.path) as archive:
                require_sane_expansion(self.path, sum(f.file_size for f in archive.infolist()))
            with (
                self.path.open("rb") as file,
                closing(openpyxl.load_workbook(file, read_only=True, data_only=True)) as book,
            ):
                sheet = self._sheet_of(book)
                sheet.reset_dimensions()  # Many writers record them wrongly.
                for row in sheet.iter_rows():
                    yield [_as_text(cell.value, cell.number_format) for cell in row]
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


def _as_text(value: Any, number_format: str | None) -> str:
    if value is None:
        return ""
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ", "milliseconds").removesuffix(".000").removesuffix(" 00:00:00")
    if isinstance(value, datetime.timedelta):
        return StoredNumber(value.total_seconds())
    if type(value) is int and set(number_format or "") == {"0"}:
        return str(value).zfill(len(number_format or ""))  # How a sheet keeps a zip code's zeros.
    return StoredNumber(value) if type(value) in (int, float) else str(value)
