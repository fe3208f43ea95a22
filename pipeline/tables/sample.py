"""The first rows of some files, from which types and spellings are worked out."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from pipeline.tables import cells
from pipeline.tables.raw import TableFile
from trainer_module.errors import DataError

SAMPLE_ROWS = 20_000
_SAMPLE_FILES = 8
_MOST_ROWS_FOR_EMPTY_COLUMNS = 1_000_000


@dataclass
class Sample:
    rows: int = 0
    is_whole: bool = False
    columns: dict[str, pa.Array] = field(default_factory=dict)
    """Each has `rows` cells, as `cells.plain` gives them."""
    late_values: dict[str, pa.Array] = field(default_factory=dict)
    """Cells from further down, for the columns that are empty in the first rows."""
    unreadable: dict[str, pa.DataType] = field(default_factory=dict)
    """The columns that hold lists, structs or bytes."""

    def evidence(self, name: str) -> pa.Array:
        return self.late_values.get(name, self.columns[name])


def sample_of(files: Sequence[TableFile], written_only: bool = False) -> Sample:
    """With `written_only`, the cells that a file stores as numbers among text are null."""
    stride = -(-len(files) // _SAMPLE_FILES)
    samples = [_sample_of_file(file, written_only) for file in files[::-stride][::-1]]
    names = dict.fromkeys(name for file in files for name in file.names)
    merged = Sample(rows=sum(sample.rows for sample in samples))
    merged.is_whole = stride == 1 and all(sample.rows < SAMPLE_ROWS for sample in samples)
    for name in names:
        parts = [sample.columns.get(name, pa.nulls(sample.rows)) for sample in samples]
        merged.columns[name] = _joined(parts)
    for sample in samples:
        merged.unreadable |= sample.unreadable
        for name, late in sample.late_values.items():
            if not _has_values(merged.columns[name]):
                merged.late_values[name] = late
    return merged


def plain_or_refuse(file: TableFile, name: str, column: pa.Array) -> pa.Array:
    try:
        return cells.plain(column)
    except pa.ArrowException:
        problem = f'the column "{name}" holds {column.type}, which a table cannot use.'
        raise DataError(f"{file.path}: {problem} List it in data.ignore.") from None


def _sample_of_file(file: TableFile, written_only: bool) -> Sample:
    sample, seen = Sample(), 0
    parts: dict[str, list[pa.Array]] = {name: [] for name in file.names}
    empty = set(file.names)
    for batch in file.batches():
        wanted = SAMPLE_ROWS - sample.rows
        for name in file.names if wanted else list(empty):
            try:
                column = cells.plain(batch.rows[name])
            except pa.ArrowException:
                sample.unreadable[name] = batch.rows[name].type
                column = pa.nulls(len(batch.rows), pa.string())
                empty.discard(name)
            if written_only and batch.records:
                column = pc.if_else(batch.stored_numbers(name), None, column)
            parts[name].append(column[:wanted])
            if name in empty and _has_values(column):
                empty.remove(name)
                if not _has_values(column[:wanted]):
                    sample.late_values[name] = column
        sample.rows += min(wanted, len(batch.rows))
        seen += len(batch.rows)
        if sample.rows == SAMPLE_ROWS and (not empty or seen > _MOST_ROWS_FOR_EMPTY_COLUMNS):
            break
    sample.columns = {name: _joined(arrays) for name, arrays in parts.items()}
    return sample


def _has_values(column: pa.Array) -> bool:
    if len(column) > 100 and _has_values(column[:100]):
        return True
    if column.type == pa.string():
        column = cells.present(pc.utf8_trim_whitespace(column), cells.MISSING_VALUE)
    return column.null_count < len(column)


def _joined(parts: list[pa.Array]) -> pa.Array:
    kinds = {part.type for part in parts if part.null_count < len(part)}
    if len(kinds) != 1:
        return pa.concat_arrays([pa.array([], pa.string()), *map(cells.as_text, parts)])
    kind = kinds.pop()
    return pa.concat_arrays([p if p.type == kind else pa.nulls(len(p), kind) for p in parts])
