"""Stores arrays in table cells in the format of `tf.io.serialize_tensor`, without TensorFlow."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from tensorboard.compat.proto import tensor_pb2, types_pb2

_CODES = {
    "uint8": types_pb2.DT_UINT8,
    "int32": types_pb2.DT_INT32,
    "int64": types_pb2.DT_INT64,
    "float32": types_pb2.DT_FLOAT,
}
_DTYPES = {code: name for name, code in _CODES.items()}


def encode(array: np.ndarray) -> bytes:
    """Encodes an array of numbers, or one of objects that are `bytes`."""
    content: dict[str, Any] = (
        {"dtype": types_pb2.DT_STRING, "string_val": array.ravel().tolist()}
        if array.dtype == object
        else {"dtype": _CODES[array.dtype.name], "tensor_content": array.tobytes()}
    )
    shape = {"dim": [{"size": size} for size in array.shape]}
    return tensor_pb2.TensorProto(tensor_shape=shape, **content).SerializeToString()


def decode(cell: bytes) -> np.ndarray:
    tensor = tensor_pb2.TensorProto.FromString(cell)
    shape = [axis.size for axis in tensor.tensor_shape.dim]
    if tensor.dtype == types_pb2.DT_STRING:
        return np.array(list(tensor.string_val), object).reshape(shape)
    return np.frombuffer(tensor.tensor_content, _DTYPES[tensor.dtype]).reshape(shape)


def blank(shape: Sequence[int], dtype: str | None) -> np.ndarray:
    """Returns an array of zeros, or of empty strings for the dtype "string"."""
    return np.full(shape, b"", object) if dtype == "string" else np.zeros(shape, dtype)


def of_column(cells: pa.Array) -> list[np.ndarray]:
    return [decode(cell) for cell in cells.to_pylist()]


def from_lists(lists: pa.Array) -> pa.Array:
    """Encodes a column of lists, as arrays of int64, float32 or bytes."""
    flat, kind = lists.flatten(), lists.type.value_type
    if pa.types.is_integer(kind) or pa.types.is_floating(kind):
        dtype = np.int64 if pa.types.is_integer(kind) else np.float32
        items = flat.to_numpy(zero_copy_only=False).astype(dtype)
    else:
        items = flat.cast(pa.large_binary()).fill_null(b"").to_numpy(zero_copy_only=False)
    ends = np.cumsum(pc.list_value_length(lists).fill_null(0).to_numpy())
    rows = np.split(items, ends[:-1]) if len(lists) else []
    return pa.array([encode(row) if len(row) else None for row in rows], pa.large_binary())


def as_lists(cells: pa.Array) -> pa.LargeListArray:
    """Returns each cell's values as a flat list. A missing or empty array becomes null."""
    rows = [decode(cell).ravel() if cell else np.zeros(0) for cell in cells.to_pylist()]
    lengths = np.array([len(row) for row in rows], np.int64)
    items = np.concatenate([row for row in rows if len(row)] or [np.zeros(0, np.float32)])
    offsets = np.r_[0, np.cumsum(lengths)]
    values = pa.array(items, pa.large_binary() if items.dtype == object else None)
    return pa.LargeListArray.from_arrays(offsets, values, mask=pa.array(lengths == 0))


def stacked(rows: list[np.ndarray]) -> np.ndarray:
    """Stacks rows of one shape into one array, and rows of several into an array of arrays."""
    if len({row.shape for row in rows}) == 1:
        return np.stack(rows)
    ragged = np.empty(len(rows), object)
    for index, row in enumerate(rows):
        ragged[index] = row
    return ragged


def joined(pieces: list[np.ndarray]) -> np.ndarray:
    """Puts batches of rows end to end. Rows of several shapes become an array of arrays."""
    if len({piece.shape[1:] for piece in pieces}) == 1:
        return np.concatenate(pieces)
    return stacked([row for piece in pieces for row in piece])
