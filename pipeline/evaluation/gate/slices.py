"""Assigns rows to the slices that `gate.slices` defines."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.data.tables.values.cells import as_text
from pipeline.data.tables.values.numbers import parse_numbers
from pipeline.workspace.config.gate import Ranges, Slicing
from trainer_module.data.dataset import SOURCE

SliceKey = tuple[tuple[str, str], ...]
"""Names a slice by pairs of a column and its value. The whole split has no pairs."""

OVERALL: SliceKey = ()
MOST_SLICES_OF_A_COLUMN = 1_000
MISSING = "(missing)"


def slicings(
    rows: pa.RecordBatch, specs: Sequence[Slicing]
) -> Iterator[tuple[list[SliceKey], np.ndarray]]:
    """Yields, for the whole split and each spec, its slices and each row's index among them."""
    for spec in dict.fromkeys([(), *specs]):
        keys, positions = [OVERALL], np.zeros(len(rows), np.int64)
        for part in spec:
            column = column_of(part)
            texts = (
                as_text(rows[column]) if isinstance(part, str) else _in_ranges(rows[column], part)
            )
            encoded = pc.fill_null(texts, MISSING).dictionary_encode()
            values, name = encoded.dictionary.to_pylist(), "source" if column == SOURCE else column
            crossed = positions * len(values) + encoded.indices.to_numpy()
            used, positions = np.unique(crossed, return_inverse=True)
            keys = [
                (*keys[n // len(values)], (name, values[n % len(values)])) for n in used.tolist()
            ]
        yield keys, positions


def column_of(part: str | Ranges) -> str:
    return part if isinstance(part, str) else part.column


def _in_ranges(values: pa.Array, ranges: Ranges) -> pa.Array:
    # An ignored column is kept as text.
    values = parse_numbers(values, ".") if values.type == pa.string() else values.cast(pa.float64())
    edges = [f"{edge:.12g}" for edge in ranges.edges]
    between = [f"{low} to under {high}" for low, high in itertools.pairwise(edges)]
    names = pa.array([f"under {edges[0]}", *between, f"{edges[-1]} or more"])
    numbers = values.to_numpy(zero_copy_only=False)
    return names.take(
        pa.array(np.searchsorted(ranges.edges, numbers, "right"), mask=np.isnan(numbers))
    )


def slice_name(key: SliceKey) -> str:
    return ", ".join(f"{column}={value}" for column, value in key) or "overall"
