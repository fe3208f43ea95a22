"""Reads several labels, or tags, of images by the rules that apply to a table's labels."""

from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa

from headrace_common.errors import DataError
from pipeline.data.files import InputFile
from pipeline.data.media.importer import FaultyExampleError
from pipeline.data.tables.label_columns import as_one_of_several, is_tagged, tag_column
from pipeline.data.tables.reader import convert_column, mapped, reason_against
from pipeline.data.tables.values import cells, inference
from pipeline.data.tables.values.cells import Spelling
from pipeline.workspace.config.data import Data
from pipeline.workspace.records.layout import ColumnLayout, Layout


def compound_labels(
    files: Sequence[InputFile],
    data: Data,
    known: Mapping[str, ColumnLayout],
    decided: Mapping[str, str],
) -> list[ColumnLayout]:
    """Returns the columns of several labels or of tags, or none for one class or one number.

    `known` has the live model's columns, and `decided` the types of its labels.
    """
    labels = {name: own for name, own in known.items() if own.role == "label"}
    if data.label_order:
        return [_one_of_several(name, files, data, labels.get(name)) for name in data.labels]
    texts = written(files, name := data.labels[0])
    if data.cuts or not is_tagged(data, texts, decided):
        return []
    return [tag_column(name, texts, data, labels.get(name))]


def written(files: Sequence[InputFile], name: str) -> pa.Array:
    """Returns one label of each file, as text."""
    values = ((file.facts or {}).get(name) for file in files)
    return pa.array([None if value is None else str(value) for value in values], pa.string())


def labels_of(files: Sequence[InputFile], layout: Layout) -> pa.RecordBatch:
    """Returns the labels of all files, without reading their images. A bad one is null."""
    return pa.record_batch(
        {
            label.name: convert_column(written(files, label.name), label, layout, Spelling()).values
            for label in layout.labels
        }
    )


def label_cell(value: Any, column: ColumnLayout, layout: Layout) -> Any:
    done = convert_column(pa.array([str(value)]), column, layout, Spelling())
    if done.is_bad.true_count:
        raise FaultyExampleError(f"in {column.name}, {reason_against(value, column, Spelling())}")
    return done.values[0].as_py()


def _one_of_several(
    name: str, files: Sequence[InputFile], data: Data, earlier: ColumnLayout | None
) -> ColumnLayout:
    texts = mapped(written(files, name), data.label_map)
    if (kind := inference.infer_type(texts, data.missing)) is None:
        raise DataError(f'The label "{name}" has no values.')
    # A tub stores a control as a float, even one that a keyboard sets to only 0 and 1.
    is_float = all(isinstance((file.facts or {}).get(name), float | None) for file in files)
    declared = data.types.get(name) or ("number" if is_float else None)
    column = ColumnLayout(name=name, type="number" if declared == "number" else kind, role="label")
    values = cells.convert(texts, column, Spelling(), data.missing).values
    return as_one_of_several(column, values, texts, declared, earlier)
