"""Rows that could not be read, and the message that refuses them."""

from collections.abc import Sequence

from headrace_common.base_models import Record
from headrace_common.errors import counted

SHOWN = 5


class BadRow(Record):
    """A row that could not be read: where it is, why it is bad, and its text."""

    file: str
    place: str
    column: str | None
    reason: str
    row: str

    def __str__(self) -> str:
        column = f'column "{self.column}"' if self.column else ""
        return f"{', '.join(filter(None, [self.file, self.place, column]))}: {self.reason}."


def describe(examples: Sequence[BadRow], count: int) -> str:
    """Lists the first few bad rows, one on each line, and says how many of `count` remain."""
    lines = [str(row) for row in examples[:SHOWN]]
    if count > len(lines):
        lines.append(f"… and {counted(count - len(lines), 'more bad row')}.")
    return "\n".join(lines)
