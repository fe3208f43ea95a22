"""Groups table files into parts, and reads a group. Large files are divided, small ones joined."""

import dataclasses
import os
import zlib
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from headrace_common.errors import DataError
from pipeline.data.files import InputFile, Section
from pipeline.data.source import Chunk, FileGroup
from pipeline.data.tables.formats.raw import RawBatch, TableFile
from pipeline.data.tables.reader import read
from pipeline.workspace.records.layout import Layout
from trainer_module.data.dataset import joined

MOST_FILES_ALONE = 64
"""Up to this many small files get a part each, so that each is validated by itself."""

_SMALL_BYTES, _GROUP_BYTES = 2**20, 8 * 2**20
_FILES_A_GROUP = 512
_MAY_NEED_A_SPELLING = {"number": r",|\..*\.", "datetime": r"^ *\d\d?\D"}


def grouped(
    files: Sequence[InputFile],
    known: Collection[Path],
    sections_of: Callable[[InputFile], list[Section]],
) -> list[FileGroup]:
    """Returns the groups. New files never join `known` ones, which would hide a corrupt file."""
    sizes = {file.path: file.path.stat().st_size for file in files}

    def kind(file: InputFile) -> tuple[object, ...]:
        return file.source, file.split, file.span or file.path in known

    small = Counter(kind(file) for file in files if sizes[file.path] < _SMALL_BYTES)
    groups: list[list[InputFile]] = []
    filling: dict[object, tuple[list[InputFile], int]] = {}
    for file in files:
        if file.section:
            groups.append([file])
        elif sizes[file.path] >= _SMALL_BYTES:
            groups += [[replace(file, section=own)] for own in sections_of(file)] or [[file]]
        elif not file.span and small[kind(file)] <= MOST_FILES_ALONE:
            groups.append([file])
        else:
            group, size = filling.pop(kind(file), ([], 0))
            groups += [] if group else [group]
            group.append(file)
            size += sizes[file.path]
            # A hash of the name ends a group, so that one more file changes only one.
            if size < _GROUP_BYTES and zlib.crc32(os.fsencode(file.path.name)) % _FILES_A_GROUP:
                filling[kind(file)] = group, size
    return list(map(tuple, groups))


def read_together(files: Sequence[TableFile], layout: Layout) -> Iterator[Chunk]:
    """Reads several small files as one batch, because converting a batch has a high fixed cost.

    Files that may have bad rows, or their own decimal mark or date order, are read one by one.
    """
    if len(files) > 1 and (chunk := _as_one(files, layout)):
        yield chunk
    else:
        yield from (chunk for file in files for chunk in read(file, layout))


class _Joined(TableFile):
    def __init__(self, first: TableFile, batch: RawBatch) -> None:
        super().__init__(first.path, first.options)
        self.names, self.has_types, self.decimal_hint = first.names, first.has_types, "."
        self._batch = batch

    def batches(self) -> Iterator[RawBatch]:
        yield self._batch


def _as_one(files: Sequence[TableFile], layout: Layout) -> Chunk | None:
    is_plain = all(file.decimal_hint == "." or file.has_types for file in files)
    if (
        not is_plain
        or any(f.stores_numbers for f in files)
        or any(c.decimal == "," for c in layout.columns)
    ):
        return None
    owners, batches = [], list[RawBatch]()
    for index, file in enumerate(files):
        for batch in file.batches():
            if (
                batch.malformed
                or batch.kinds
                or (batches and batch.rows.schema != batches[0].rows.schema)
            ):
                return None
            owners.append(np.full(len(batch.rows), index, np.int32))
            batches.append(batch)
    if not batches or _needs_a_spelling(rows := joined([b.rows for b in batches]), layout):
        return None
    omissions = sum((batch.omissions for batch in batches), Counter[str]())
    whole = _Joined(files[0], RawBatch(rows, lambda: np.arange(len(rows)), omissions=omissions))
    whole.assumptions = {
        key: text for file in files[::-1] for key, text in file.assumptions.items()
    }
    try:
        (chunk,) = read(whole, layout)
    except DataError:
        return None
    if chunk.bad_rows or not chunk.places:
        return None
    kept = np.asarray(chunk.places())
    lines = np.concatenate([np.asarray(batch.places(), np.int64) for batch in batches])[kept]
    return dataclasses.replace(
        chunk,
        places=lambda: lines,
        files=[file.path for file in files],
        owners=np.concatenate(owners)[kept],
    )


def _needs_a_spelling(rows: pa.RecordBatch, layout: Layout) -> bool:
    return any(
        pc.match_substring_regex(rows[column.name], pattern).true_count
        for column in layout.columns
        if (pattern := _MAY_NEED_A_SPELLING.get(column.read_as))
        if column.name in rows.schema.names and rows[column.name].type == pa.string()
    )
