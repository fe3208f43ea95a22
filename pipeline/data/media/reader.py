"""Reads images and sequences into typed Arrow rows, and collects the examples that are bad."""

import bisect
import hashlib
import math
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from headrace_common.errors import DataError
from headrace_common.progress import watcher
from pipeline.data.bad_rows import BadRow, describe
from pipeline.data.files import InputFile
from pipeline.data.media.formats import importer_of
from pipeline.data.media.images import CLIPPED
from pipeline.data.media.importer import (
    OMISSIONS,
    Example,
    FaultyExampleError,
    Importer,
    UnsuitedExampleError,
)
from pipeline.data.media.labels import label_cell
from pipeline.data.media.npz import require_shape
from pipeline.data.remarks import Remarks
from pipeline.data.source import Chunk
from pipeline.workspace.records.layout import ColumnLayout, Layout
from trainer_module.data import arrays
from trainer_module.data.dataset import ARROW_TYPES, CONTENT

_CHUNK_ROWS = 64
_CHUNK_BYTES = 16 * 2**20


class _LeftOut(BadRow):
    """An unsuited example. The survey names it if it finds no other, and a run only counts it."""

    what: str


def read_media(files: Sequence[InputFile], layout: Layout) -> Iterator[Chunk]:
    importer = importer_of(layout)
    rows: list[Example] = []
    bad_rows: list[BadRow] = []
    size = 0
    for file in files:
        for found in examples_in(file, importer):
            try:
                if isinstance(found, BadRow):
                    bad_rows.append(found)
                else:
                    rows.append(as_row(found, layout))
                    size += sum(len(cell) for cell in rows[-1].values() if isinstance(cell, bytes))
            except FaultyExampleError as fault:
                bad_rows.append(_bad_row(file, dict(found)["place"], fault))
            if len(rows) + len(bad_rows) >= _CHUNK_ROWS or size >= _CHUNK_BYTES:
                yield as_chunk(rows, bad_rows, layout)
                rows, bad_rows, size = [], [], 0
    if rows or bad_rows:
        yield as_chunk(rows, bad_rows, layout)


def sound_chunks(files: Sequence[InputFile], layout: Layout) -> Iterator[Chunk]:
    """Yields the chunks to predict. It stops at a bad example, and says what it left out."""
    remarks, count = Remarks(), 0
    for chunk in read_media(files, layout):
        if chunk.bad_rows:
            raise DataError(describe(chunk.bad_rows, len(chunk.bad_rows)))
        remarks.add(chunk.remarks)
        count += len(chunk.rows)
        if len(chunk.rows):
            yield chunk
    if remarks.lines() and not count:
        raise DataError(" ".join(["No example is left to predict.", *remarks.lines()]))
    for line in remarks.lines():
        watcher().noted(line)


def examples_in(file: InputFile, importer: Importer) -> Iterator[Example | BadRow]:
    facts = {name: value for name, value in (file.facts or {}).items() if name[:1] != "_"}
    try:
        for place, load in importer.entries(file):
            try:
                yield {**facts, **load(), "place": place or None}
            except FaultyExampleError as fault:
                yield _bad_row(file, place, fault)
    except (FaultyExampleError, DataError, OSError) as fault:
        yield _bad_row(file, "", fault)


def as_row(example: Example, layout: Layout) -> Example:
    row = {
        column.name: _cell(example.get(column.name), column, layout) for column in layout.columns
    }
    features = [column for column in layout.columns if column.role == "feature"]
    row[CONTENT] = hashlib.sha256(b"".join(row[column.name] for column in features)).hexdigest()
    if features[0].type == "array":
        values = example[features[0].name]
        row["brightness"] = float(np.nan_to_num(values, posinf=0, neginf=0).mean())
    ranges = zip(example.get("_band_ranges", ()), features[0].band_levels, strict=False)
    is_clipped = any(own and (own[0] < black or own[1] > white) for own, (black, white) in ranges)
    return row | {OMISSIONS: [*example.get(OMISSIONS, ()), *[CLIPPED] * is_clipped]}


def as_chunk(rows: Sequence[Example], bad_rows: list[BadRow], layout: Layout) -> Chunk:
    schema = pa.schema({column.name: ARROW_TYPES[column.type] for column in layout.columns})
    batch = pa.RecordBatch.from_pylist(rows, schema)
    omissions = Counter(what for row in rows for what in row[OMISSIONS])
    omissions.update(row.what for row in bad_rows if isinstance(row, _LeftOut))
    bad_rows = [row for row in bad_rows if not isinstance(row, _LeftOut)]
    return Chunk(batch, bad_rows, batch, Remarks(omissions))


def label_value(value: Any, layout: Layout) -> Any:
    """Returns the label after `data.label_map` and `data.cuts` are applied."""
    value = layout.label_map.get(str(value), value)
    if layout.media.cuts:
        return layout.media.classes[bisect.bisect_right(layout.media.cuts, _number(value, "label"))]
    return value


def _cell(value: Any, column: ColumnLayout, layout: Layout) -> Any:
    if value is not None and column.role == "label" and layout.has_compound_label:
        return label_cell(value, column, layout)
    if value is None or (column.role == "label" and column.is_plain and value == ""):
        if column.role in ("feature", "weight") or column.name == layout.split.time:
            raise FaultyExampleError(f'it has no "{column.name}"')
        return None
    if column.type == "array":
        require_shape(column.name, value.shape, *_expected(column, value))
        return arrays.encode(value.astype(column.dtype, copy=False))
    if column.type == "categories":
        return [layout.label_map.get(name, name) for name in value]
    value = label_value(value, layout) if column.role == "label" else value
    if column.type == "number":
        return _number(value, column.name)
    if column.type == "datetime":
        try:
            return np.datetime64(value, "ms").item()
        except ValueError:
            raise FaultyExampleError(f'its {column.name}, "{value}", is not an ISO date') from None
    return value if column.type == "image" else str(value)


def _expected(column: ColumnLayout, value: np.ndarray) -> list[int]:
    return [
        own if size is None else size for size, own in zip(column.shape, value.shape, strict=True)
    ]


def _number(value: Any, name: str) -> float:
    try:
        if math.isfinite(number := float(value)):
            return number
    except ValueError:
        pass
    raise FaultyExampleError(f'its {name}, "{value}", is not a number')


def _bad_row(file: InputFile, place: str | None, fault: Exception) -> BadRow:
    reason = str(fault).removeprefix(str(file.path)).lstrip(",: ").rstrip(".")
    if isinstance(fault, OSError):
        is_absent = isinstance(fault, FileNotFoundError)
        reason = "it is listed, but absent" if is_absent else f"it cannot be read: {fault.strerror}"
    name = os.fsencode(file.path).decode(errors="replace")
    row = BadRow(file=name, place=place or "", column=None, reason=reason, row="")
    return (
        _LeftOut(**dict(row), what=fault.what) if isinstance(fault, UnsuitedExampleError) else row
    )
