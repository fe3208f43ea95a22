"""Samples rows from all over a table's files, to infer types and spellings from."""

import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from headrace_common.errors import DataError
from pipeline.data.tables.formats.raw import CellKind, RawBatch, TableFile
from pipeline.data.tables.formats.tfrecords import ExampleFile
from pipeline.data.tables.units import with_percent_signs
from pipeline.data.tables.values import cells, tags
from trainer_module.data.nulls import nulled

SAMPLE_ROWS = 20_000
_MOST_ROWS = 8 * SAMPLE_ROWS
_MOST_FILES = 24
_MOST_ROWS_PASSED = 1_000_000
"""The most rows to scan in a file that cannot seek, or in search of a sparse column's values."""


@dataclass
class Sample:
    rows: int = 0
    share: float = 1.0
    """The approximate share of all rows that is in the sample."""
    columns: dict[str, pa.Array] = field(default_factory=dict)
    """Each column's `rows` cells, as `cells.plain` returns them."""
    late_values: dict[str, pa.Array] = field(default_factory=dict)
    """Cells from elsewhere in the files, for the columns that are empty in the sampled rows."""
    unreadable: dict[str, str] = field(default_factory=dict)
    """Why a column cannot be used. Each completes "The column …"."""
    stored_percents: set[str] = field(default_factory=set)
    """The columns whose percent signs all come from a workbook's format."""

    has_types: bool = False
    """Whether the files state their columns' types, as Parquet does and CSV does not."""
    keeps_lists: bool = False
    """Whether lists, and bytes that are no text, are kept as encoded arrays, or are unreadable."""
    labels: Collection[str] = ()
    """The columns whose lists are kept as text, because they may be tags."""

    @property
    def is_whole(self) -> bool:
        return self.share == 1

    def evidence(self, name: str) -> pa.Array:
        """Returns the cells from which to infer this column's type."""
        return self.late_values.get(name, self.columns[name])


def sample_of(
    files: Sequence[TableFile], keeps_lists: bool = False, labels: Collection[str] = ()
) -> Sample:
    chosen = files[:: -math.ceil(len(files) / _MOST_FILES)][::-1]
    most = min(SAMPLE_ROWS, _MOST_ROWS // len(chosen))
    samples = [_sample_of_file(file, most, keeps_lists, labels) for file in chosen]
    merged = Sample(rows=sum(sample.rows for sample in samples))
    merged.has_types = all(file.has_types or isinstance(file, ExampleFile) for file in chosen)
    if len(chosen) < len(files) or not all(sample.is_whole for sample in samples):
        total = sum(sample.rows / sample.share for sample in samples) * len(files) / len(chosen)
        merged.share = merged.rows / (total + 1)
    for name in dict.fromkeys(name for file in files for name in file.names):
        parts = [sample.columns.get(name, pa.nulls(sample.rows)) for sample in samples]
        merged.columns[name] = _joined(parts)
    for sample in samples:
        merged.unreadable |= sample.unreadable
        merged.stored_percents |= sample.stored_percents
        for name, late in sample.late_values.items():
            if not _has_values(merged.columns[name]):
                merged.late_values[name] = late
    for sample in samples:
        for name in merged.stored_percents.intersection(sample.columns) - sample.stored_percents:
            if pc.match_substring(cells.as_text(sample.columns[name]), "%").true_count:
                merged.stored_percents.remove(name)
    return merged


def first_texts(file: TableFile, written_only: bool = False) -> dict[str, pa.Array]:
    """Returns each column's first cells. With `written_only`, cells stored as numbers are null."""
    parts: dict[str, list[pa.Array]] = {}
    wanted = SAMPLE_ROWS
    for batch in file.batches():
        for name, column in zip(batch.rows.schema.names, batch.rows.columns, strict=True):
            if written_only and batch.kinds:
                column = nulled(column, batch.stored_numbers(name))
            with suppress(pa.ArrowException):
                parts.setdefault(name, []).append(cells.plain(column[:wanted]))
        if (wanted := wanted - len(batch.rows)) <= 0:
            break
    return {name: _joined(own) for name, own in parts.items()}


def plain_or_refuse(file: TableFile, name: str, column: pa.Array) -> pa.Array:
    try:
        return cells.plain(column)
    except pa.ArrowException:
        raise DataError(f'{file.path}: the column "{name}" {_unusable(column)}') from None


def uncomputed(file: TableFile) -> str:
    return (
        f"has formulas whose values {file.path.name} does not store. Open the workbook in a "
        "spreadsheet program and save it, or list the column in data.ignore."
    )


def _sample_of_file(
    file: TableFile, most: int, keeps_lists: bool, labels: Collection[str]
) -> Sample:
    """Draws rows uniformly, so that a sorted file gives the same types as a shuffled one."""
    sample = Sample(keeps_lists=keeps_lists, labels=labels)
    random, (batches, share) = np.random.default_rng(0), file.spread()
    parts: dict[str, list[pa.Array]] = {name: [] for name in file.names}
    draws, seen = np.zeros(0), 0
    for batch in _limited(batches):
        own = random.random(len(batch.rows))
        seen, together = seen + len(own), np.concatenate([draws, own])
        bar = np.partition(together, most)[most] if len(together) > most else 1.0
        draws, drawn = (
            np.concatenate([draws, own[own < bar]]),
            batch.taken(np.flatnonzero(own < bar)),
        )
        for name in file.names:
            parts[name].append(_column(file, drawn, name, sample))
    kept = np.sort(np.argsort(draws)[:most])
    sample.columns = {name: _joined(own).take(kept) for name, own in parts.items()}
    sample.rows = len(kept)
    if sample.rows and (seen > most or share < 1):
        sample.share = share * sample.rows / seen
        _find_rare_values(file, sample)
    return sample


def _find_rare_values(file: TableFile, sample: Sample) -> None:
    empty = {name for name in file.names if not _has_values(sample.columns[name])}
    for batch in _limited(file.batches()) if empty - sample.unreadable.keys() else ():
        for name in empty - sample.late_values.keys():
            if _has_values(column := _column(file, batch, name, sample)):
                sample.late_values[name] = column
        if empty <= sample.late_values.keys():
            break


def _limited(batches: Iterable[RawBatch]) -> Iterator[RawBatch]:
    seen = 0
    for batch in batches:
        yield batch
        if (seen := seen + len(batch.rows)) > _MOST_ROWS_PASSED:
            break


def _column(file: TableFile, batch: RawBatch, name: str, sample: Sample) -> pa.Array:
    if batch.kinds and batch.are(name, CellKind.UNCOMPUTED).true_count:
        sample.unreadable[name] = uncomputed(file)
    if batch.kinds and batch.are(name, CellKind.PERCENT).true_count:
        sample.stored_percents.add(name)
        return with_percent_signs(batch, name)
    try:
        return cells.plain(
            tags.printed(batch.rows[name]) if name in sample.labels else batch.rows[name]
        )
    except pa.ArrowException:
        if sample.keeps_lists and (encoded := cells.encoded_arrays(batch.rows[name])) is not None:
            return encoded
        sample.unreadable[name] = _unusable(batch.rows[name])
        return pa.nulls(len(batch.rows), pa.string())


def _unusable(column: pa.Array) -> str:
    advice = " If it has the tags to predict, name it in data.label." * tags.are_lists(column)
    return f"holds {column.type}, which a table cannot use. List it in data.ignore.{advice}"


def _has_values(column: pa.Array) -> bool:
    if len(column) > 100 and _has_values(column[:100]):
        return True
    if column.type == pa.string():
        column = cells.present(pc.utf8_trim_whitespace(column), cells.MISSING_VALUE)
    return column.null_count < len(column)


def _joined(parts: list[pa.Array]) -> pa.Array:
    kinds = {part.type for part in parts if part.null_count < len(part)}
    if (encoded := pa.large_binary()) in kinds:  # In some batch, no row has a second value.
        own = (p if p.type == encoded else cells.encoded_arrays(p) for p in parts)
        pairs = zip(own, parts, strict=True)
        return pa.concat_arrays([kept or pa.nulls(len(p), encoded) for kept, p in pairs])
    if pa.bool_() in kinds and len(kinds) > 1:  # Another file may write them as 1 and 0.
        read = [cells.parse_booleans(cells.as_text(part), ["1"], ["0"]) for part in parts]
        if sum(p.null_count for p in read) == sum(len(p) - _filled(p) for p in parts):
            return pa.concat_arrays(read)
    if len(kinds) != 1:
        return pa.concat_arrays([pa.array([], pa.string()), *map(cells.as_text, parts)])
    kind = kinds.pop()
    return pa.concat_arrays([p if p.type == kind else pa.nulls(len(p), kind) for p in parts])


def _filled(column: pa.Array) -> int:
    return len(column) - cells.present(cells.as_text(column), cells.MISSING_VALUE).null_count
