"""Reads the `features.json` of a TFDS dataset, and decodes the tensors that it describes."""

import math
import zlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from pipeline.data.media.images import pixels_of
from pipeline.data.media.importer import FaultyExampleError
from pipeline.data.tables.formats.tfrecords import MAX_RECORD_BYTES

_NUMBERS = ("float", "int", "uint", "bool")


class Feature(NamedTuple):
    """A tensor of numbers that an episode has once for each step."""

    key: str
    """Its name in a `tf.Example`, such as `steps/observation/image`."""
    shape: list[int]
    """The shape in one step. -1 stands for a size that varies."""
    dtype: str
    encoding: str
    """TFDS's "none", "bytes" or "zlib", or "image" for a JPEG or PNG file."""


def step_features(description: dict[str, Any]) -> list[Feature]:
    """Returns the numeric features under `steps`, from the content of `features.json`."""
    steps = description["featuresDict"]["features"]["steps"]["sequence"]["feature"]
    return list(_leaves(steps, "steps"))


def _leaves(node: dict[str, Any], key: str) -> Iterator[Feature]:
    for name, child in node.get("featuresDict", {}).get("features", {}).items():
        yield from _leaves(child, f"{key}/{name}")
    if (leaf := node.get("image") or node.get("tensor")) and leaf["dtype"].startswith(_NUMBERS):
        shape = [int(size) for size in leaf.get("shape", {}).get("dimensions", ())]
        encoding = "image" if "image" in node else leaf.get("encoding") or "none"
        yield Feature(key, shape, leaf["dtype"], encoding)


def decoded(record: pa.RecordBatch, feature: Feature) -> np.ndarray:
    """Returns a feature of one episode, with the steps on the first axis."""
    key, shape = feature.key, feature.shape
    try:
        if feature.encoding == "image":
            return _stacked([pixels_of(cell)["pixels"] for cell in _values(record, key)], shape)
        if feature.encoding == "none":
            return _values(record, key).astype(feature.dtype).reshape(-1, *shape)
        if shape.count(-1) > 1:  # TFDS then stores each step's shape beside its bytes.
            shape = _values(record, f"{key}/shape")[: len(shape)].tolist()
            key = f"{key}/value"
        cells = list(_values(record, key))
        if feature.encoding == "zlib":
            most = math.ceil(MAX_RECORD_BYTES / max(len(cells), 1))
            cells = [zlib.decompressobj().decompress(cell, most) for cell in cells]
        return _stacked([np.frombuffer(c, feature.dtype).reshape(shape) for c in cells], shape)
    except (ValueError, TypeError, zlib.error) as error:
        raise FaultyExampleError(f'its "{key}" does not fit features.json: {error}') from None


def _values(record: pa.RecordBatch, key: str) -> np.ndarray:
    if key not in record.schema.names:
        raise FaultyExampleError(f'it has no "{key}"')
    if pa.types.is_null(record[key].type):
        return np.zeros(0)
    return record[key].flatten().to_numpy(zero_copy_only=False)


def _stacked(steps: list[np.ndarray], shape: list[int]) -> np.ndarray:
    return np.stack(steps) if steps else np.zeros((0, *map(abs, shape)), np.uint8)
