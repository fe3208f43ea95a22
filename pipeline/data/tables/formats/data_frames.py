"""A pandas DataFrame in memory, which is read by the same rules as a file."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from pipeline.data.tables.formats.raw import CellKind, RawBatch, TableFile
from pipeline.data.tables.values.cells import as_text
from pipeline.workspace.config.data import ReadOptions

_BATCH_ROWS = 65_536


class DataFrameFile(TableFile):
    """A column may mix numbers and text, as one from JSON or from a large CSV file does."""

    stores_numbers = True

    def __init__(self, frame: pd.DataFrame, options: ReadOptions) -> None:
        super().__init__(Path("the DataFrame"), options)
        self.names = self.checked_names([str(name) for name in frame.columns])
        cells, kinds = zip(*(_cells(column) for _, column in frame.items()), strict=True)
        self._rows, self._kinds = pa.table(cells, self.names), pa.table(kinds, self.names)

    def batches(self) -> Iterator[RawBatch]:
        start = 0
        for rows in self._rows.to_batches(_BATCH_ROWS):
            [kinds] = self._kinds.slice(start, len(rows)).to_batches()
            yield RawBatch(rows, partial(np.arange, start + 1, start + 1 + len(rows)), kinds=kinds)
            start += len(rows)


def _cells(column: pd.Series) -> tuple[pa.Array, np.ndarray]:
    """Returns the column's cells, and the `CellKind` of each."""
    kinds = np.full(len(column), CellKind.WRITTEN, np.int8)
    # Arrow would put times with and without a zone on one clock.
    if pd.api.types.infer_dtype(column) != "datetime":
        with suppress(pa.ArrowException, OverflowError, TypeError):
            return pa.array(column, from_pandas=True), kinds
    values = column.astype(object).where(column.notna(), None).tolist()
    kinds[[pd.api.types.is_float(value) for value in values]] = CellKind.NUMBER
    floats = [value if kind else None for value, kind in zip(values, kinds, strict=True)]
    texts = as_text(pa.array(floats, pa.float64())).to_pylist()
    pairs = zip(values, texts, strict=True)
    return pa.array([None if v is None else t or str(v) for v, t in pairs], pa.string()), kinds
