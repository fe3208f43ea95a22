"""Finds the header among the first rows of a delimited file or a sheet."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from headrace_common.errors import SettingError, listing
from pipeline.workspace.config.data import ReadOptions

Cells = Sequence[str]
_NUMBER = re.compile(r"[-+]?[\d.,]*\d")
_NO_NAME = re.compile(r"(?i)[\W\d]*(?:n/?a|nan|null|none|unknown|inf)?\W*")
_MOST_NOTE_ROWS = 30


class Header(NamedTuple):
    names: list[str]
    rows_before_data: int


def find_header(path: Path, rows: Sequence[Cells], options: ReadOptions) -> Header:
    rows = [[cell.strip() for cell in row] for row in rows]
    comments = _leading_comments(rows)
    rows = [*[()] * comments, *rows[comments:]]
    width = usual_width(rows)
    first = next((i for i, row in enumerate(rows) if _could_be_header(row, width)), None)
    if first is None:
        first = next((i for i, row in enumerate(rows) if any(row)), None)
    if first is None:
        return Header([], len(rows))
    first = _header_below_notes(rows, first, width)

    if options.columns:
        names = list(options.columns)
        if len(set(names) & set(rows[first])) > len(names) / 2:
            return Header(list(rows[first]), first + 1)
        if len(names) != width:
            problem = f"names {len(names)} columns, but the rows of {path.name} have {width}."
            raise SettingError("data.columns", problem)
        if options.header:
            return Header(names, first + 1)
        return Header(
            names, next(i for i, row in enumerate(rows) if i == first or _filled(row) > 1)
        )

    above = [i for i in range(first) if _filled(rows[i]) > 1]
    is_all_numbers = all(_NUMBER.fullmatch(cell) for cell in rows[first] if cell)
    if above and (is_all_numbers or _looks_like_data(rows[first], rows[first + 1 :])):
        # That was no title, but a header that the rows below do not match.
        names = list(rows[above[-1]])
        if len(names) == width - 1 and not any(row[-1] for row in rows[first:] if row):
            names.append("")
        return Header(names, above[-1] + 1)
    if options.header is False or (
        options.header is None and _looks_like_data(rows[first], rows[first + 1 :])
    ):
        start = listing(cell[:20] for cell in rows[first])
        raise SettingError(
            "data.columns",
            f"{path.name} seems to have no header: it starts with {start}. "
            f"List the names of its {width} columns here, or set data.header to true.",
        )
    return Header(list(rows[first]), first + 1)


def usual_width(rows: Sequence[Cells]) -> int:
    widths = Counter(len(row) for row in rows if any(row))
    if len(widths) > 1 and widths[1] <= widths.total() / 2 + 1:
        del widths[1]  # Titles and notes.
    return max(widths, key=widths.__getitem__, default=0)


def _leading_comments(rows: Sequence[Cells]) -> int:
    """Counts the comment rows at the top. NumPy and others put a `#` before the header too."""
    count = next((i for i, row in enumerate(rows) if any(row) and row[0][:1] != "#"), 0)
    marked = [index for index in range(count) if any(rows[index])]
    if not marked:
        return 0
    last, first, below = rows[marked[-1]], rows[count], rows[count + 1 :]
    if not all(re.match(r"#(\s|#|$)", rows[index][0]) for index in marked[1:-1] or marked[:1]):
        # Such as `#id` or the colour `#ff0000`, unless the width says otherwise.
        return count if all(len(rows[index]) != len(first) for index in marked) else 0
    has_numbers = any(_NUMBER.fullmatch(cell) for row in below for cell in row)
    is_header = not any(map(_NUMBER.fullmatch, first)) and not _looks_like_data(first, below)
    is_comment = len(last) != len(first) or (is_header and (has_numbers or len(marked) > 1))
    return count if is_comment else marked[-1]


def _header_below_notes(rows: Sequence[Cells], first: int, width: int) -> int:
    """Returns the header's row, skipping notes such as "Author:", "Ann" that could pass for one."""
    most = _filled(rows[first])
    for index in range(first + 1, min(first + _MOST_NOTE_ROWS, len(rows) - 2)):
        row, is_apart = rows[index], not any(rows[index - 1])
        if len(row) != width or _filled(row) < width - 1 or not any(rows[index + 1]):
            most = max(most, _filled(row))
            continue
        below = [other for other in rows[index + 1 : index + 21] if len(other) == width]
        names = [row[column] for column in number_columns(below)]
        names_numbers = bool(names) and not any(map(_NO_NAME.fullmatch, names))
        is_fuller = _filled(row) > most
        if (names_numbers and (is_fuller or is_apart)) or (
            not names and is_apart and is_fuller and (rows[first][0] or most == 1)
        ):
            return index
        if _filled(row) >= most and _filled(row) > width * 2 / 3:
            break
    return first


def number_columns(rows: Sequence[Cells]) -> list[int]:
    """Returns the indices of the columns in which most rows have a number."""
    counts = (sum(map(is_number, column)) for column in zip(*rows, strict=True))
    return [index for index, count in enumerate(counts) if count > len(rows) / 2]


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def _could_be_header(row: Cells, width: int) -> bool:
    # A spreadsheet pads a title with empty cells.
    is_title = bool(row) and bool(row[0]) and not row[-1] and _filled(row) <= max(1, width // 3)
    return len(row) == width and any(row) and not is_title


def _looks_like_data(row: Cells, below: Sequence[Cells]) -> bool:
    below = [other for other in below if len(other) == len(row) and any(other) and other != row]
    if not below:
        return False
    numbered, recurring = [], False
    for cell, column in zip(row, zip(*below, strict=True), strict=True):
        present = [value for value in column if value]
        if cell and sum(bool(_NUMBER.fullmatch(v)) for v in present) > len(present) / 2:
            numbered.append(cell)
        else:
            recurring |= bool(cell) and cell in present
    if not all(_NUMBER.fullmatch(cell) for cell in numbered):
        return False
    # Whole numbers, such as years, are plausible names. Fractions and recurring values are not.
    return recurring or not all(cell.isdigit() for cell in numbered)


def _filled(row: Cells) -> int:
    return sum(map(bool, row))
