"""From JSON rows to a model's columns, by the same rules as the reader's."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.media.images import checked_image
from pipeline.media.importer import FaultyExampleError
from pipeline.media.npz import require_shape
from pipeline.records.layout import ColumnLayout, Layout
from pipeline.serving.protocol import BadRequestError, Row, as_bytes, is_base64
from pipeline.tables.cells import Spelling
from pipeline.tables.reader import convert_column
from trainer_module import arrays


def as_batch(rows: Sequence[Row], layout: Layout) -> tuple[pa.RecordBatch, dict[int, str]]:
    """Also returns what is wrong with each bad row. Its cells are null."""
    problems: dict[int, str] = {}
    columns = {
        column.name: _column([row.get(column.name) for row in rows], column, layout, problems)
        for column in layout.columns
        if column.role == "feature"
    }
    return pa.RecordBatch.from_pydict(columns), problems


def _column(
    given: list[Any], column: ColumnLayout, layout: Layout, problems: dict[int, str]
) -> pa.Array:
    def each(convert: Callable[[Any, ColumnLayout], Any], kind: pa.DataType) -> pa.Array:
        cells = []
        for index, value in enumerate(given):
            try:
                cells.append(convert(value, column))
            except (BadRequestError, FaultyExampleError) as error:
                named = f'"{column.name}"' in str(error)
                problems.setdefault(index, str(error) if named else f'"{column.name}": {error}')
                cells.append(None)
        return pa.array(cells, kind)

    if not column.is_plain:
        return each(_image if column.type == "image" else _array, pa.large_binary())
    # JSON's numbers are not read as text, in which a point may separate thousands.
    parts = [each(_number, pa.float64())] if column.type == "number" else []
    if not (parts and all(value is None or _is_number(value) for value in given)):
        parts.append(each(_text, pa.string()))
    spelling = Spelling(column.decimal or ".", column.day_first)
    converted = [convert_column(part, column, layout, spelling) for part in parts]
    for _, is_bad, _ in converted:
        for index in np.flatnonzero(is_bad.to_numpy(False)).tolist() if is_bad.true_count else ():
            problems.setdefault(
                index, f'"{column.name}": {str(given[index])[:60]} is not a {column.type}'
            )
    return pc.coalesce(*(part.values for part in converted)) if parts[1:] else converted[0].values


def _is_number(value: Any) -> bool:
    return type(value) in (int, float)


def _number(value: Any, _column: ColumnLayout) -> float | None:
    try:
        return float(value) if _is_number(value) else None
    except OverflowError:
        return math.inf


def _text(value: Any, column: ColumnLayout) -> str | None:
    if value is None or value != value or (column.type == "number" and _is_number(value)):
        return None
    if isinstance(value, str):
        return value.encode(errors="replace").decode()  # JSON can hold half a character.
    if is_base64(value):
        return as_bytes(value, column.name).decode(errors="replace")
    if isinstance(value, list | dict):
        raise BadRequestError(f'"{column.name}" must be one {column.type}, not a list or an object')
    return str(int(value) if isinstance(value, float) and value.is_integer() else value).lower()


def _image(value: Any, column: ColumnLayout) -> bytes:
    return checked_image(as_bytes(value, column.name), column.levels)["image"]


def _array(value: Any, column: ColumnLayout) -> bytes:
    try:
        array = np.array(value, np.float64)
    except (ValueError, TypeError, OverflowError):
        raise BadRequestError(
            f'"{column.name}" must be nested lists of numbers, of equal lengths'
        ) from None
    require_shape(column.name, array.shape, *(size or "any" for size in column.shape))
    with np.errstate(invalid="ignore"):
        typed = array.astype(column.dtype)
    if typed.dtype.kind != "f" and (typed != array).any():
        raise BadRequestError(f'"{column.name}" must hold whole numbers that fit {column.dtype}')
    return arrays.encode(typed)
