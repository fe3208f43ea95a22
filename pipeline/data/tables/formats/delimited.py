"""CSV and TSV files.

Arrow parses each block of lines. A block that is irregular goes through Python's parser instead,
which can say on which line the trouble is.
"""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from pipeline.data.files import Section
from pipeline.data.tables.formats import limits
from pipeline.data.tables.formats.dialect import lines_of, sniff
from pipeline.data.tables.formats.extra_rows import kind_of_line, without_extra_rows
from pipeline.data.tables.formats.header import find_header
from pipeline.data.tables.formats.raw import RawBatch, TableFile, text_batch
from pipeline.data.tables.formats.streams import (
    blocks,
    is_plain,
    require_sane_row,
    text_blocks,
    windows,
)
from pipeline.workspace.config.data import ReadOptions
from pipeline.workspace.storage.encoding import encoding_of
from trainer_module.data.dataset import as_batch

SECTION_BYTES = 64 * 2**20

_HEADER_ROWS = 200


class DelimitedFile(TableFile):
    unit = "line"
    may_end_in_empty_rows = True

    def __init__(self, path: Path, options: ReadOptions) -> None:
        super().__init__(path, options)
        head = b""
        for block in text_blocks(path, options.encoding, self.assumptions):
            head += block
            if _line_count(head) > 2:
                break
            require_sane_row(path, _line_count(head) + 1, len(head))
        lines = lines_of(head)
        if len(lines) > _HEADER_ROWS:
            lines.pop()  # It may be cut short.
        self._dialect = sniff(lines, options)
        rows = list(itertools.islice(self._dialect.split(lines, is_last=True), _HEADER_ROWS))
        header = find_header(path, [row.cells for row in rows], options)
        self.names = self.checked_names(header.names)
        self.decimal_hint = "." if self._dialect.separator == "," else None
        self.may_group_with_points = self._dialect.separator == ";"
        self._lines_before = rows[header.rows_before_data - 1].end if header.rows_before_data else 0
        self._bytes_before = len("".join(lines[: self._lines_before]).encode())

    def batches(self) -> Iterator[RawBatch]:
        return self.batches_in(None) if self.names else iter(())

    def sections(self) -> list[Section]:
        """Divides a large file, as far as it is UTF-8 with regular quotes.

        Only there is it certain that a line break is not inside a quoted cell.
        """
        size = self.path.stat().st_size
        if size < 1.5 * SECTION_BYTES or self.options.encoding or not is_plain(self.path):
            return []
        sections, offset, line, pending = [Section(0, size, 1)], 0, 1, b""
        encoding = None
        for block in blocks(self.path):
            pending += block
            rows = self._regular_start(pending[: pending.rfind(b"\n") + 1], is_last=False)
            if not rows or size - offset < SECTION_BYTES / 2:
                break
            if not rows.isascii():
                if not (encoding or encoding_of(rows)).startswith("utf-8"):
                    break
                encoding = "utf-8"
            offset, line, pending = (
                offset + len(rows),
                line + _line_count(rows),
                pending[len(rows) :],
            )
            if offset - sections[-1].start >= SECTION_BYTES:
                sections[-1:] = (
                    sections[-1]._replace(end=offset),
                    Section(offset, size, line, encoding),
                )
        return sections if len(sections) > 1 else []

    def batches_in(self, section: Section | None) -> Iterator[RawBatch]:
        line, pending, to_skip = self._lines_before + 1, b"", self._bytes_before
        encoding = self.options.encoding
        if section and section.start:
            line, to_skip, encoding = section.first_place, 0, section.encoding
        texts = text_blocks(self.path, encoding, self.assumptions, section)
        for block, following in itertools.pairwise(itertools.chain(texts, [None])):
            assert block is not None
            is_last = following is None
            pending, to_skip = pending + block[to_skip:], max(to_skip - len(block), 0)
            if is_last and not pending.endswith(b"\n"):
                pending += b"\n"
            # A last CR may be the first half of a CRLF.
            end = max(pending.rfind(b"\n"), pending.rfind(b"\r", 0, -1)) + 1
            if end:
                # A quote that stays open for longer than any row may be is a stray one.
                gives_up = is_last or end > limits.MAX_ROW_BYTES
                batch, used = self._parse(pending[:end], line, gives_up)
                yield without_extra_rows(self, batch, is_first=line == self._lines_before + 1)
                line, pending = line + _line_count(pending[:used]), pending[used:]
            else:
                require_sane_row(self.path, line, len(pending))

    def spread(self) -> tuple[Iterable[RawBatch], float]:
        if not (texts := windows(self.path, self.options.encoding)):
            return super().spread()
        # A window may hold the header or a total, or be cut inside a quoted line break.
        skipped = [self._lines_before + 1, *[1] * (len(texts) - 1)]
        parsed = (self._parse(text, 1, is_last=True)[0] for text in texts)
        inner = [
            batch.taken(np.arange(count, len(batch.rows) - 1))
            for batch, count in zip(parsed, skipped, strict=True)
        ]
        return inner, sum(map(len, texts)) / self.path.stat().st_size

    def _parse(self, text: bytes, line: int, is_last: bool) -> tuple[RawBatch, int]:
        """Returns the rows and how many bytes they took."""
        regular = self._regular_start(text, is_last)
        if regular and (rows := self._parse_with_arrow(regular)) is not None:
            return RawBatch(rows, partial(self._places, regular, line, rows)), len(regular)
        return self._parse_by_line(text, line, is_last)

    def _regular_start(self, text: bytes, is_last: bool) -> bytes:
        """Returns what Arrow can safely parse: all, all but a cut-off last row, or nothing."""
        if self._is_regular(text):
            return text
        opening = max(text.rfind(mark.encode() + b'"') for mark in (self._dialect.separator, "\n"))
        shorter = text[: text.rfind(b"\n", 0, opening + 1) + 1]
        return shorter if not is_last and self._is_regular(shorter) else b""

    def _is_regular(self, text: bytes) -> bool:
        if not (self._dialect.quotes and b'"' in text):
            return True
        whole = pa.array([text], pa.large_binary())
        return pc.match_substring_regex(whole, self._dialect.regular_text)[0].as_py()

    def _parse_with_arrow(self, text: bytes) -> pa.RecordBatch | None:
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(text),
                pyarrow.csv.ReadOptions(
                    column_names=self.names, block_size=len(text) + 1, use_threads=False
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=self._dialect.separator,
                    quote_char='"' if self._dialect.quotes else False,
                    newlines_in_values=True,
                ),
                pyarrow.csv.ConvertOptions(
                    column_types=dict.fromkeys(self.names, pa.string()), check_utf8=False
                ),
            )
        except pa.ArrowInvalid:
            return None
        return as_batch(table)

    def _parse_by_line(self, text: bytes, first_line: int, is_last: bool) -> tuple[RawBatch, int]:
        lines = lines_of(text)
        records, places, malformed, omissions, used = [], [], [], Counter[str](), 0
        for row in self._dialect.split(lines, is_last):
            used = row.end
            if len(row.cells) == len(self.names):
                records.append(row.cells)
                places.append(first_line + row.start)
            elif row.cells and (kind := kind_of_line(row.cells)):
                omissions[kind] += 1
            elif any(cell.strip() for cell in row.cells):
                content = "".join(lines[row.start : row.end]).rstrip("\r\n")
                reason = f"expected {len(self.names)} cells, found {len(row.cells)}"
                reason += "; a quote is not closed" if row.has_stray_quote else ""
                lacking = self.names[len(row.cells)] if len(row.cells) < len(self.names) else None
                malformed.append(self.bad_row(first_line + row.start, reason, content, lacking))
        batch = RawBatch(
            text_batch(records, self.names), lambda: places, malformed, None, omissions
        )
        return batch, len("".join(lines[:used]).encode())

    def _places(self, text: bytes, first_line: int, rows: pa.RecordBatch) -> np.ndarray:
        heights, lines = np.ones(len(rows), np.int64), _line_count(text)
        for column in rows.columns if lines != len(rows) else ():
            heights += pc.count_substring(column, "\n").to_numpy()
        if heights.sum() == lines:
            return first_line + heights.cumsum() - heights
        found = self._dialect.split(lines_of(text), is_last=True)  # There are empty lines.
        return np.array([first_line + row.start for row in found if row.cells], np.int64)


def _line_count(text: bytes) -> int:
    returns = text.count(b"\r")
    return text.count(b"\n") + (returns and returns - text.count(b"\r\n"))
