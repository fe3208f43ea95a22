"""Stores arrays in table cells in the format of `tf.io.serialize_tensor`, without TensorFlow."""

import numpy as np
import pyarrow as pa
from tensorboard.compat.proto import tensor_pb2, types_pb2

_CODES = {"uint8": types_pb2.DT_UINT8, "int32": types_pb2.DT_INT32, "float32": types_pb2.DT_FLOAT}
_DTYPES = {code: name for name, code in _CODES.items()}


def encode(array: np.ndarray) -> bytes:
    return tensor_pb2.TensorProto(
        dtype=_CODES[array.dtype.name],
        tensor_shape={"dim": [{"size": size} for size in array.shape]},
        tensor_content=array.tobytes(),
    ).SerializeToString()


def decode(cell: bytes) -> np.ndarray:
    tensor = tensor_pb2.TensorProto.FromString(cell)
    shape = [axis.size for axis in tensor.tensor_shape.dim]
    return np.frombuffer(tensor.tensor_content, _DTYPES[tensor.dtype]).reshape(shape)


def of_column(cells: pa.Array) -> list[np.ndarray]:
    return [decode(cell) for cell in cells.to_pylist()]


def stacked(rows: list[np.ndarray]) -> np.ndarray:
    """Stacks rows of one shape into one array, and rows of several into an array of arrays."""
    if len({row.shape for row in rows}) == 1:
        return np.stack(rows)
    ragged = np.empty(len(rows), object)
    for index, row in enumerate(rows):
        ragged[index] = row
    return ragged
