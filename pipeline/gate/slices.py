"""Which slices each row is in."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.tables.cells import as_text
from trainer_module.dataset import SOURCE

SliceKey = tuple[tuple[str, str], ...]
"""Pairs of a column and its value. The whole split has none."""

OVERALL: SliceKey = ()
MISSING = "(missing)"


def slicings(
    rows: pa.RecordBatch, specs: Sequence[str]
) -> Iterator[tuple[list[SliceKey], np.ndarray]]:
    """For each way to slice: its slices, and each row's position among them."""
    yield [OVERALL], np.zeros(len(rows), np.int64)
    for column in specs:
        encoded = pc.fill_null(as_text(rows[column]), MISSING).dictionary_encode()
        name = "source" if column == SOURCE else column
        keys: list[SliceKey] = [((name, value),) for value in encoded.dictionary.to_pylist()]
        yield keys, encoded.indices.to_numpy().astype(np.int64)


def slice_name(key: SliceKey) -> str:
    return ", ".join(f"{column}={value}" for column, value in key) or "overall"
