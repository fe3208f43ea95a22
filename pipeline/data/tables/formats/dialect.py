"""Detects how a delimited file separates and quotes its cells, and splits irregular lines.

Arrow and `csv` do the parsing. `csv.Sniffer` is not used, because a title or a decimal comma
misleads it.
"""

import csv
import io
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from pipeline.data.tables.formats import limits
from pipeline.data.tables.formats.header import usual_width
from pipeline.workspace.config.data import ReadOptions

_SEPARATORS = "\t;|,"
_NO_SEPARATOR = "\x1f"
_SAMPLE_ROWS = 1000

csv.field_size_limit(2 * limits.MAX_ROW_BYTES)


class Line(NamedTuple):
    """One row, which quoted line breaks can spread over several lines."""

    start: int
    end: int
    cells: list[str]
    has_stray_quote: bool = False


@dataclass(frozen=True)
class Dialect:
    separator: str
    quotes: bool

    @property
    def regular_text(self) -> str:
        """An RE2 pattern for whole lines on which every CSV parser agrees."""
        separator = f"\\x{ord(self.separator):02x}"
        cell = rf'(?:"(?:[^"]|"")*"| *(?:[^" {separator}\r\n][^{separator}\r\n]*)?)'
        return rf"\A(?:{cell}[{separator}\r\n])*\z"

    def split(self, lines: list[str], is_last: bool) -> Iterator[Line]:
        """Yields the rows. Unless `is_last`, it stops at a quote that more text may close."""
        start = 0
        while start < len(lines):
            offset = start
            reader = csv.reader(
                map(lines.__getitem__, range(offset, len(lines))),
                delimiter=self.separator,
                quoting=csv.QUOTE_MINIMAL if self.quotes else csv.QUOTE_NONE,
                skipinitialspace=True,
                strict=True,
            )
            try:
                for cells in reader:
                    yield Line(start, offset + reader.line_num, cells)
                    start = offset + reader.line_num
            except csv.Error as error:
                if "unexpected end" in str(error) and not is_last:
                    return
                yield Line(start, start + 1, self._split_leniently(lines[start]), True)
                start += 1

    def _split_leniently(self, line: str) -> list[str]:
        """Splits a line with stray quotes. Quotes that do not enclose a whole cell are kept as
        text."""
        separator = re.escape(self.separator)
        cell = rf'(?: *"((?:[^"]|"")*+)" *|([^{separator}]*)){separator}'
        found = re.findall(cell, line.rstrip("\r\n") + self.separator)
        return [plain or quoted.replace('""', '"') for quoted, plain in found]


def lines_of(text: bytes) -> list[str]:
    return io.StringIO(text.decode(), newline="").readlines()


def sniff(lines: list[str], options: ReadOptions) -> Dialect:
    """Returns the dialect under which most rows have the same number of cells."""
    lines = [line for line in lines if not line.startswith(("# ", "##"))] or lines

    def fit(dialect: Dialect) -> tuple[float, int]:
        if not any(dialect.separator in line for line in lines):
            return 0, 0
        found = itertools.islice(dialect.split(lines, is_last=True), _SAMPLE_ROWS)
        rows = [line for line in found if any(cell.strip() for cell in line.cells)]
        width = usual_width([line.cells for line in rows])
        if width < 2:
            return 0, 0
        regular = sum(len(line.cells) == width and not line.has_stray_quote for line in rows)
        # Without a header to tell, `1,5;2,5` must not go to the comma for having more cells.
        return regular / len(rows), width == len(options.columns) if options.columns else width

    if not (options.separator or options.columns) and _is_one_column_of_numbers(lines):
        return Dialect(_NO_SEPARATOR, options.quotes is not False)
    separators = [options.separator] if options.separator else list(_SEPARATORS)
    dialects = [Dialect(separator, options.quotes is not False) for separator in separators]
    # Only tab-separated files are commonly written with no quoting at all.
    if options.quotes is None and "\t" in separators and _has_stray_quotes(lines):
        dialects.append(Dialect("\t", quotes=False))
    fits = {dialect: fit(dialect) for dialect in dialects}
    best = max(fits, key=fits.__getitem__)
    return best if fits[best][0] or options.separator else Dialect(_NO_SEPARATOR, best.quotes)


def _is_one_column_of_numbers(lines: list[str]) -> bool:
    """Detects numbers under a one-word header, where `1,5` is one number and not two cells."""
    filled = [line.strip() for line in lines[:_SAMPLE_ROWS] if line.strip()]
    has_no_separator = bool(filled) and not set(filled[0]) & set(_SEPARATORS)
    return has_no_separator and all(re.fullmatch(r"-?[\d.]+(,\d+)?", line) for line in filled[1:])


def _has_stray_quotes(lines: list[str]) -> bool:
    found = Dialect("\t", quotes=True).split(lines[: 10 * _SAMPLE_ROWS], is_last=False)
    return any(line.has_stray_quote for line in found)
