"""The canonical form in which a model takes each column."""

import keyword
import math
import re
from collections import Counter
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc
import tensorflow as tf

from trainer_module.dataset import Column

Tensors = dict[str, tf.Tensor]


def dtype_of(column: Column) -> tf.DType:
    return tf.float32 if column.type in ("number", "boolean") else tf.string


def missing_value(column: Column) -> float | str:
    return math.nan if dtype_of(column) == tf.float32 else ""


def canonical(values: pa.Array, column: Column) -> pa.Array:
    """Numbers and booleans as float32, the rest as strings, with no nulls."""
    if dtype_of(column) == tf.float32:
        return pc.fill_null(values.cast(pa.float32(), safe=False), math.nan)
    return pc.fill_null(values.cast(pa.string()), "")


def to_tensors(rows: pa.RecordBatch, columns: Sequence[Column]) -> Tensors:
    return {
        column.name: tf.constant(
            canonical(rows[column.name], column).to_numpy(zero_copy_only=False), dtype_of(column)
        )
        for column in columns
    }


def graph_names(columns: Sequence[Column]) -> dict[str, str]:
    """A name for each column that TensorFlow accepts: its own, where that is possible."""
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
    """The keyword of each column in a signature that `tf.saved_model.load` returns."""
    return {
        name: word if word and word.isascii() and not keyword.iskeyword(word) else f"column_{i}_"
        for i, (name, word) in enumerate(python_keywords(columns).items())
    }


def python_keywords(columns: Sequence[Column]) -> dict[str, str | None]:
    """What TensorFlow makes of each name as a keyword argument; None where two become the same."""
    words = {}
    for column in columns:
        word = "".join(character if character.isalnum() else "_" for character in column.name)
        words[column.name] = word if word[0].isalpha() else f"arg_{word}"
    uses = Counter(words.values())
    return {name: word if uses[word] == 1 else None for name, word in words.items()}
