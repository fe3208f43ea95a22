"""Recognises and reads requests for the `serving_default` that a team's SavedModel came with.

Plain rows go to the same name, so a request's form decides which of the two it is for.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError
from tensorflow.core.example.example_pb2 import Example

from pipeline.serving.server.protocol import as_bytes
from pipeline.serving.server.requests import BadRequestError, Request, is_base64
from pipeline.serving.server.rows import pixels_in
from trainer_module.data.dataset import Column
from trainer_module.export.runtime import OwnSignature

_START_OF_AN_EXAMPLE = b"\n"


def is_for(own: OwnSignature, row: Any, columns: Sequence[Column], is_named: bool) -> bool:
    """Returns whether a request with this first row is for the model's own signature.

    A row that is a plain row too is for it only if the request names `serving_default`.
    """
    by_name = {column.name: column for column in columns}
    if isinstance(row, dict) and not is_base64(row):
        if row.keys() != own.inputs.keys():
            return False
    elif len(own.inputs) > 1:
        return False
    else:
        row = {columns[0].name if len(columns) == 1 else "": row}
    is_plain = all(
        name in by_name
        and (by_name[name].type == "array" or not isinstance(value, list | np.ndarray))
        for name, value in row.items()
    )
    if not (is_plain and own.takes_examples):
        return is_named or not is_plain
    with suppress(BadRequestError):
        return as_bytes(next(iter(row.values())), "").startswith(_START_OF_AN_EXAMPLE)
    return False


def tensors_of(own: OwnSignature, request: Request, start: int, stop: int) -> dict[str, np.ndarray]:
    """Returns the signature's inputs for some rows, or raises `BadRequestError`."""
    given, _ = request.piece(start, stop, list(own.inputs), own.inputs)
    return {name: _tensor(given[name], dtype, name) for name, dtype in own.inputs.items()}


def pixels_by_row(own: OwnSignature, request: Request) -> list[int]:
    """Counts the pixels of the encoded images in each row, which the model is going to decode."""

    def pixels(cell: bytes) -> int:
        if not own.takes_examples:
            return pixels_in(cell)
        try:
            features = Example.FromString(cell).features.feature.values()
        except DecodeError:
            raise BadRequestError("Could not parse a tf.Example.") from None
        return sum(pixels_in(value) for each in features for value in each.bytes_list.value)

    tensors = tensors_of(own, request, 0, request.count).values()
    texts = [values.reshape(len(values), -1) for values in tensors if values.dtype == object]
    return [sum(pixels(cell) for t in texts for cell in t[row]) for row in range(request.count)]


def _tensor(values: list[Any], dtype: str, name: str) -> np.ndarray:
    def encoded(value: Any) -> bytes:
        return value.encode(errors="replace") if isinstance(value, str) else as_bytes(value, name)

    try:
        if dtype == "string":
            return np.frompyfunc(encoded, 1, 1)(np.array(values, object))
        given = np.array(values)
        with np.errstate(invalid="ignore", over="ignore"):
            typed = given.astype(dtype)
        if given.dtype.kind in "biuf" and (typed.dtype.kind == "f" or (typed == given).all()):
            return typed
    except (ValueError, TypeError, OverflowError):
        pass
    raise BadRequestError(f'"{name}" must hold {dtype} values, with one shape in every row.')
