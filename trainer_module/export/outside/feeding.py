"""Turns canonical columns into a model's inputs, in the way that `input_matching` has found."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from headrace_common.base_models import Record
from trainer_module.data import arrays
from trainer_module.data.dataset import Column
from trainer_module.data.example_coding import examples_of
from trainer_module.data.tensors import canonical_cells
from trainer_module.data.written_values import as_lists
from trainer_module.export.outside.graphs import Arrays
from trainer_module.export.outside.pixels import Pixels
from trainer_module.export.runtime import RefusedInputError

Cells = Mapping[str, np.ndarray]
"""Columns in the canonical form that `Runtime.run` describes."""


class Feature(Record):
    """One feature of the `tf.Example` records that a model parses."""

    dtype: str
    column: str | None = None
    """None for a feature that the model parses but does not use, such as the label."""
    placeholder: str = "0"
    """The value in every row, if there is no column. An empty one leaves the feature out."""


class Input(Record):
    """One of a model's inputs: some columns side by side, an image's pixels, or `tf.Example`."""

    name: str
    dtype: str
    shape: list[int]
    """The shape of one row."""
    is_sparse: bool = False
    columns: list[str] = []
    pixels: Pixels | None = None
    features: dict[str, Feature] = {}

    def of(self, cells: Cells, described: Mapping[str, Column]) -> np.ndarray:
        """Returns the input's values. A sparse input is a masked array."""
        count = len(next(iter(cells.values())))
        if self.features:
            values = self._examples(cells, described, count)
        elif self.pixels:
            values = self.pixels.of(cells[self.columns[0]]).astype(self.dtype)
        else:
            parts = [self._part(cells[name], described[name]) for name in self.columns]
            if parts[0].ndim > 1 and not self.shape:
                return parts[0]
            join = np.ma.concatenate if self.is_sparse else np.concatenate
            values = join([part.reshape(count, -1) for part in parts], axis=1)
        return values.reshape(count, *self.shape)

    def _part(self, cells: np.ndarray, column: Column) -> np.ndarray:
        if column.type == "array" and cells.dtype == object and cells.ndim == 1:
            raise RefusedInputError(f'"{column.name}" differs in length between rows.')
        if column.holds_bytes and self.dtype == "string" and not self.is_sparse:
            return cells
        if not self.is_sparse:
            return _as_type(cells, self.dtype, column)
        is_given = ~are_missing(cells)
        given = _as_type(cells[is_given], self.dtype, column)
        values = np.ma.masked_all(cells.shape, given.dtype)
        values[is_given] = given
        return values

    def _examples(self, cells: Cells, described: Mapping[str, Column], count: int) -> np.ndarray:
        lists = {}
        for name, own in self.features.items():
            column = described[own.column] if own.column else Column(name=name, type="category")
            values = cells[own.column] if own.column else np.full(count, own.placeholder, object)
            lists[name] = _as_lists(values, own.dtype, column)
        return np.array(examples_of(pa.record_batch(lists)), object)


def inputs_for(inputs: Sequence[Input], cells: Cells, columns: Sequence[Column]) -> Arrays:
    described = {column.name: column for column in columns}
    return {own.name: own.of(cells, described) for own in inputs}


def cells_of(rows: pa.RecordBatch, columns: Sequence[Column]) -> Arrays:
    """Returns the columns as `Runtime.run` takes them."""
    cells = canonical_cells(rows, columns)
    for name in (column.name for column in columns if column.type == "array"):
        cells[name] = arrays.stacked([arrays.decode(cell) for cell in cells[name]])
    return cells


def are_missing(cells: np.ndarray) -> np.ndarray:
    """Marks the rows of a canonical column that have no value. An array is never missing."""
    if cells.ndim > 1 or (len(cells) and isinstance(cells[0], np.ndarray)):
        return np.zeros(len(cells), bool)
    return np.isnan(cells) if cells.dtype.kind == "f" else ~cells.astype(bool)


def _as_lists(cells: np.ndarray, dtype: str, column: Column) -> pa.Array:
    values = list(map(arrays.encode, cells)) if column.type == "array" else cells
    try:
        return as_lists(pa.array(values), column, dtype)
    except ValueError as error:
        raise RefusedInputError(f"For this model, {error}.") from None


def _as_type(cells: np.ndarray, dtype: str, column: Column) -> np.ndarray:
    """Converts a column to the type that the model takes, and refuses what would not survive."""
    if dtype == "string":
        texts = np.full(len(cells), b"", object)
        if (is_given := ~are_missing(cells)).any():
            texts[is_given] = _as_lists(cells, dtype, column).flatten().to_numpy(False)
        return texts
    kind, name = np.dtype(dtype), column.name
    if cells.dtype == object:
        cells = _parsed(cells, kind.kind != "f", name)
    with np.errstate(invalid="ignore", over="ignore"):
        typed = cells.astype(kind)
    if kind.kind != "f" and len(wrong := cells[typed != cells]):
        found = "has no value" if np.isnan(wrong[0]) else f"is {wrong[0]:.15g}"
        raise RefusedInputError(f'"{name}" {found} in a row, but the model takes it as {dtype}.')
    return typed


def _parsed(texts: np.ndarray, is_whole: bool, name: str) -> np.ndarray:
    """Reads categories as numbers. Long codes do not pass through a float, which would round."""
    given = pc.utf8_trim_whitespace(pa.array(texts, pa.string(), mask=are_missing(texts)))
    for pattern, digits in ((r"(?i)^true$", "1"), (r"(?i)^false$", "0"), (r"\.0*$", "")):
        given = pc.replace_substring_regex(given, pattern, digits)  # pandas reads them so.
    try:
        return given.cast(pa.int64() if is_whole else pa.float64()).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid as error:
        value = str(error).partition("'")[2].rpartition("'")[0][:50]
        wanted = "a whole number" if is_whole else "a number"
        raise RefusedInputError(
            f'"{name}" is "{value}" in a row, but the model takes {wanted} there.'
        ) from None
