"""Encodes rows as the `tf.Example` records that a model's `examples` signature reads."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trainer_module.data.dataset import Column, Label
from trainer_module.data.example_coding import examples_of
from trainer_module.data.tensors import canonical, dtype_of

_TERMS = 3  # Three float32 values add up to any float64.


def to_tf_examples(
    rows: pa.RecordBatch, columns: Sequence[Column], label: Label | None = None
) -> list[bytes]:
    """Returns a record for each row. A class becomes its position in `probabilities`."""
    features = {column.name: _feature(rows[column.name], column) for column in columns}
    plain = {column.name for column in columns if column.is_plain}
    for own in (own for own in label.each if own.classes and own.name in plain) if label else ():
        positions = pc.index_in(rows[own.name], pa.array(own.classes)).cast(pa.int64())
        features[own.name] = _lists(positions.fill_null(-1), 1, rows[own.name].is_null())
    if label and label.has_tags and label.name in features:
        features[label.name] = rows[label.name].cast(pa.large_list(pa.large_binary()))
    return examples_of(pa.RecordBatch.from_pydict(features))


def _feature(values: pa.Array, column: Column) -> pa.Array:
    cells = canonical(values, column)
    if not dtype_of(column).is_floating:
        return _lists(cells.cast(pa.large_binary()), 1, values.is_null())
    if not column.offset:
        return _lists(cells, 1, values.is_null())
    # `tf.Example` has no float64.
    rest, terms = cells.to_numpy(), []
    for _ in range(_TERMS):
        terms.append(rest.astype(np.float32))
        rest = np.nan_to_num(rest - terms[-1], posinf=0, neginf=0)
    return _lists(pa.array(np.stack(terms, axis=1).ravel()), _TERMS, values.is_null())


def _lists(items: pa.Array, length: int, is_missing: pa.Array) -> pa.Array:
    offsets = np.arange(0, len(items) + 1, length)
    return pa.LargeListArray.from_arrays(offsets, items, mask=is_missing)
