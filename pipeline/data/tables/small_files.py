"""Reads many small files as one, because converting a batch has a high fixed cost."""

import dataclasses
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from headrace_common.errors import DataError
from pipeline.data.source import Chunk
from pipeline.data.tables.formats.raw import RawBatch, TableFile
from pipeline.data.tables.reader import read
from pipeline.workspace.records.layout import Layout
from trainer_module.data.dataset import joined

_MAY_NEED_A_SPELLING = {"number": r",|\..*\.", "datetime": r"^ *\d\d?\D"}


def read_together(files: Sequence[TableFile], layout: Layout) -> Iterator[Chunk]:
    """Each file may have its own decimal mark and date order, and its own bad rows. Where there is
    a sign of any of that, each is read by itself."""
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
