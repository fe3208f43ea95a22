"""Converts Arrow columns to the tensors that a model takes, and names them for TensorFlow."""

import keyword
import math
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import keras
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import tensorflow as tf

from trainer_module.data import arrays
from trainer_module.data.dataset import Column

Tensors = dict[str, tf.Tensor]


class RowNames(NamedTuple):
    """What each position along one axis of a weight stands for."""

    weight: keras.Variable
    axis: int
    names: Sequence[str]


def dtype_of(column: Column) -> tf.DType:
    if column.type in ("number", "boolean"):
        is_wide = column.offset or column.dtype in ("int64", "float64")
        return tf.float64 if is_wide else tf.float32
    return tf.string


def missing_value(column: Column) -> float | str | bytes:
    if column.type == "array":
        return arrays.encode(arrays.blank([size or 0 for size in column.shape], column.dtype))
    return math.nan if dtype_of(column).is_floating else ""


def canonical(values: pa.Array, column: Column) -> pa.Array:
    """Casts numbers and booleans to floats and all else to strings, and fills the nulls.

    A list of categories becomes one string, with a line for each item.
    """
    if dtype_of(column).is_floating:
        floats = pa.float64() if dtype_of(column) == tf.float64 else pa.float32()
        return pc.fill_null(values.cast(floats, safe=False), math.nan)
    if column.type in ("image", "array"):
        return pc.fill_null(values, missing_value(column) or b"")
    if column.type == "categories":
        values = pc.binary_join(values, "\n")
    return pc.fill_null(values.cast(pa.string()), "")


def parse_array(cell: tf.Tensor, column: Column) -> tf.Tensor:
    return tf.ensure_shape(tf.io.parse_tensor(cell, column.dtype), column.shape)


def padded_to(array: tf.Tensor, lengths: Sequence[tf.Tensor | int], value: int = 0) -> tf.Tensor:
    """Cuts or pads the array at the ends, so that its first axes have these lengths."""
    array = array[tuple(slice(length) for length in lengths)]
    lacking = [[0, length - tf.shape(array)[axis]] for axis, length in enumerate(lengths)]
    return tf.pad(array, lacking + [[0, 0]] * (array.shape.rank - len(lengths)), "CONSTANT", value)


def uniform_rows(seeds: tf.Tensor, count: int, stream: int = 0) -> tf.Tensor:
    """Draws `count` numbers from 0 to 1 from each row's seed. Streams are independent."""
    return tf.map_fn(
        lambda seed: tf.random.stateless_uniform([count], tf.add(seed, [stream << 32, 0])),
        seeds,
        fn_output_signature=tf.TensorSpec([count]),
    )


def to_tensors(rows: pa.RecordBatch, columns: Sequence[Column]) -> Tensors:
    return {
        column.name: tf.constant(
            canonical(rows[column.name], column).to_numpy(zero_copy_only=False), dtype_of(column)
        )
        for column in columns
    }


def rest_name(column: Column) -> str:
    return f"{column.name}\0rest"


def graph_columns(columns: Sequence[Column]) -> list[Column]:
    """Returns the Transform graph's inputs. An exact number is two float32 terms there."""
    rests = [Column(name=rest_name(c), type="number") for c in columns if c.is_exact]
    return [*columns, *rests]


def graph_names(columns: Sequence[Column]) -> dict[str, str]:
    """Returns a name that TensorFlow accepts for each column: its own, where possible."""
    # TensorFlow's node names ignore case.
    uses = Counter(column.name.lower() for column in columns)
    return {
        column.name: column.name
        if re.fullmatch(r"(?!column_\d)[A-Za-z]\w*", column.name, re.ASCII)
        and uses[column.name.lower()] == 1
        else f"column_{index}"
        for index, column in enumerate(columns)
    }


def signature_names(columns: Sequence[Column]) -> dict[str, str]:
    """Returns each column's keyword in a signature that `tf.saved_model.load` returns."""
    words = python_keywords(columns)
    # The export lower-cases these names, so they must differ in more than case.
    taken, names = Counter(word.lower() for word in words.values() if word), {}
    for index, (name, word) in enumerate(words.items()):
        if not (word and word.isascii()) or keyword.iskeyword(word) or taken[word.lower()] > 1:
            word = f"column_{index}_"
            while word in taken:
                word += "_"
        names[name] = word
    return names


def python_keywords(columns: Sequence[Column]) -> dict[str, str | None]:
    """Returns the keyword argument that TensorFlow makes of each name, or None on a clash."""
    words = {}
    for column in columns:
        word = "".join(character if character.isalnum() else "_" for character in column.name)
        words[column.name] = word if word[0].isalpha() else f"arg_{word}"
    uses = Counter([*words.values(), "self"])  # A signature is called as a method.
    return {name: word if uses[word] == 1 else None for name, word in words.items()}


def canonical_cells(rows: pa.RecordBatch, columns: Sequence[Column]) -> dict[str, np.ndarray]:
    """Returns each of the columns as a NumPy array, in the form that `canonical` gives."""
    return {c.name: canonical(rows[c.name], c).to_numpy(zero_copy_only=False) for c in columns}
