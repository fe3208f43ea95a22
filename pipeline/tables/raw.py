"""What every file format gives the reader: cells as the file has them, and where they stand."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa

from pipeline.config.data import ReadOptions
from pipeline.inputs.bad_rows import BadRow
from pipeline.tables import limits
from trainer_module.dataset import ROW_KEY, SOURCE
from trainer_module.errors import DataError


class StoredNumber(str):
    """The text of a cell that a workbook or JSON stores as a number. It has no spelling."""

    __slots__ = ()


@dataclass(frozen=True)
class RawBatch:
    rows: pa.RecordBatch
    places: Callable[[], Sequence[int]]
    """The line or row number of each row. It can be slow, and is only needed for errors."""
    malformed: list[BadRow] = field(default_factory=list)
    records: Sequence[Sequence[str | None]] = ()
    """The rows' cells, where some may be a `StoredNumber`."""

    def stored_numbers(self, name: str) -> pa.Array:
        """Whether each cell of a column of text is a number in the file."""
        if not self.records:
            return pa.repeat(False, len(self.rows))
        index = self.rows.schema.get_field_index(name)
        return pa.array([type(record[index]) is StoredNumber for record in self.records])


class TableFile(ABC):
    unit = "row"
    """What `places` counts."""
    names: list[str]
    """Empty for a file that has nothing in it."""
    decimal_hint: str | None = None
    """The decimal mark, where the format itself suggests one."""
    stores_numbers = False
    """Whether the format tells a number from a text, cell by cell."""
    has_types = False
    """Whether the format gives each column one type for the whole file."""

    def __init__(self, path: Path, options: ReadOptions) -> None:
        self.path = path
        self.options = options

    @abstractmethod
    def batches(self) -> Iterator[RawBatch]: ...

    def bad_row(self, place: int, reason: str, content: str, column: str | None = None) -> BadRow:
        where = f"{self.unit} {place:,}"
        return BadRow(file=str(self.path), place=where, column=column, reason=reason, row=content)

    def checked_names(self, header: Sequence[str]) -> list[str]:
        if len(header) > limits.MAX_COLUMNS:
            limit = f"the limit is {limits.MAX_COLUMNS:,}"
            raise DataError(f"{self.path} has {len(header):,} columns, and {limit}.")
        names = [name.strip() or unnamed(index) for index, name in enumerate(header)]
        for name, count in Counter(names).items():
            if count > 1:
                raise DataError(
                    f'{self.path} has {count} columns named "{name}". Rename one; '
                    "or, if the first row is data, name the columns in data.columns."
                )
            if name in (ROW_KEY, SOURCE):
                raise DataError(f'{self.path}: the name "{name}" is reserved. Rename that column.')
        return names


def unnamed(index: int) -> str:
    return f"unnamed_{index + 1}"


def text_batch(records: Sequence[Sequence[str | None]], names: list[str]) -> pa.RecordBatch:
    columns = list(zip(*records, strict=True)) or [()] * len(names)
    return pa.RecordBatch.from_arrays([pa.array(cells, pa.string()) for cells in columns], names)
