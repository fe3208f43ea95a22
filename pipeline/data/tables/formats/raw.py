"""`TableFile`, the interface of a table format. It yields unconverted cells with their lines."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from headrace_common.errors import DataError
from pipeline.data.bad_rows import BadRow
from pipeline.data.files import Section
from pipeline.data.tables.formats import limits
from pipeline.workspace.config.data import ReadOptions
from trainer_module.data.dataset import ROW_KEY, SOURCE


class CellKind(IntEnum):
    """How a workbook or a JSON file stores a cell."""

    WRITTEN = 0
    NUMBER = 1
    """Stored as a number, so its point is a decimal point whatever the column's mark is."""
    PERCENT = 2
    """A number that the sheet shows a hundred times as large, with a percent sign."""
    UNCOMPUTED = 3
    """A formula whose value the file lacks."""


@dataclass(frozen=True)
class RawBatch:
    """Rows as the file has them, before conversion to the layout's types."""

    rows: pa.RecordBatch
    places: Callable[[], Sequence[int] | np.ndarray]
    """Returns the line or row number of each row."""
    malformed: list[BadRow] = field(default_factory=list)
    kinds: pa.RecordBatch | None = None
    """The `CellKind` of each cell, for formats that can mix numbers and text in a column."""
    omissions: Counter[str] = field(default_factory=Counter)

    def are(self, name: str, *wanted: CellKind) -> pa.Array:
        if self.kinds is None or name not in self.kinds.schema.names:
            return pa.repeat(False, len(self.rows))
        return pc.is_in(self.kinds[name], pa.array(wanted, pa.int8()))

    def stored_numbers(self, name: str) -> pa.Array:
        return self.are(name, CellKind.NUMBER, CellKind.PERCENT)

    def taken(self, indices: np.ndarray) -> Self:
        return replace(
            self,
            rows=self.rows.take(indices),
            places=lambda: np.asarray(self.places())[indices],
            kinds=None if self.kinds is None else self.kinds.take(indices),
        )


class TableFile(ABC):
    """One file of a table, in any format."""

    unit = "row"
    """What messages call a position in the file: a row, a line or a record."""
    names: list[str]
    """The names of the columns. Empty if the file is."""
    decimal_hint: str | None = None
    """The decimal mark, where the format itself suggests one."""
    stores_numbers = False
    """Whether the format tells a number from a text, cell by cell."""
    may_group_with_points = False
    """Whether `1.200` is as likely to mean 1200 as 1.2 in this format."""
    may_end_in_empty_rows = False
    """Whether a spreadsheet may have saved it, with the empty rows below its table."""
    has_types = False
    """Whether the format gives each column one type for the whole file."""

    def __init__(self, path: Path, options: ReadOptions) -> None:
        self.path = path
        self.options = options
        self.assumptions: dict[str, str] = {}
        """What reading has assumed so far, as in `Remarks`."""

    @abstractmethod
    def batches(self) -> Iterator[RawBatch]:
        """Yields all the rows, in order."""

    @cached_property
    def has_rows(self) -> bool:
        return any(len(batch.rows) or batch.malformed for batch in self.batches())

    def sections(self) -> list[Section]:
        """Divides a large file among workers. Returns no sections if it is to be read whole.

        The sections depend only on the file's content, so every runner gets the same ones.
        """
        return []

    def batches_in(self, section: Section) -> Iterator[RawBatch]:
        raise NotImplementedError("This format has no sections.")

    def spread(self) -> tuple[Iterable[RawBatch], float]:
        """Returns batches from all over the file to sample from, and their share of its rows."""
        return self.batches(), 1.0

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


def kind_batch(kinds: Sequence[Sequence[CellKind]], names: list[str]) -> pa.RecordBatch:
    by_column = np.array(kinds, np.int8).reshape(len(kinds), len(names)).T
    return pa.RecordBatch.from_arrays(list(map(pa.array, by_column)), names)


def bytes_of(texts: pa.Array) -> np.ndarray:
    """Returns the bytes of all the cells, which are much quicker to scan than each cell is."""
    if not len(texts) or texts.buffers()[2] is None:
        return np.zeros(0, np.uint8)
    ends = np.frombuffer(texts.buffers()[1], np.int32)[[texts.offset, texts.offset + len(texts)]]
    return np.frombuffer(texts.buffers()[2], np.uint8)[ends[0] : ends[1]]
