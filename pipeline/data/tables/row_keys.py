"""Computes each row's key: a 64-bit hash of its values, which decides its split.

The key must never change between releases. It does not depend on the order of columns or rows, nor
on whether a column is read as numbers, booleans or categories.
"""

import hashlib
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.data.tables.values import cells, dates, numbers
from pipeline.workspace.records.category_spelling import in_form
from trainer_module.data.nulls import nulled


def row_keys(rows: pa.RecordBatch, columns: Sequence[str]) -> np.ndarray:
    total = np.zeros(len(rows), np.uint64)
    for name in columns:
        salt = int.from_bytes(hashlib.sha256(name.encode()).digest()[:8], "little")
        total += mixed(_value_bits(rows[name]) ^ np.uint64(salt))
    return mixed(total)


def numbered(keys: np.ndarray, files: np.ndarray | None = None) -> np.ndarray:
    """Returns keys that tell a file's equal rows apart, by mixing in each copy's number."""
    alike = keys if files is None else keys + mixed(files.astype(np.uint64))
    order = np.argsort(alike, kind="stable")
    numbers = np.empty(len(keys), np.uint64)
    numbers[order] = np.arange(len(keys)) - np.searchsorted(alike[order], alike[order])
    return mixed(keys + mixed(numbers + np.uint64(1)))


def possible_keys(rows: pa.RecordBatch, columns: Sequence[str]) -> list[np.ndarray]:
    """Returns the keys that these rows may have had in training: one set for each Unicode form."""
    variants = [rows]
    for form in ("NFC", "NFD"):
        texts = [in_form(c, form) if c.type == pa.string() else c for c in rows.columns]
        variant = pa.RecordBatch.from_arrays(texts, schema=rows.schema)
        variants += [] if variant.equals(rows) else [variant]
    return [row_keys(variant, columns) for variant in variants]


def _value_bits(values: pa.Array) -> np.ndarray:
    if values.type == pa.string():
        return _text_bits(values)
    if values.type == pa.large_binary():
        digests = (hashlib.sha256(cell or b"").digest()[:8] for cell in values.to_pylist())
        return np.frombuffer(b"".join(digests), "<u8")
    if pa.types.is_timestamp(values.type):
        values = values.cast(pa.int64())
    floats = values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False) + 0.0  # -0 is 0.
    return np.where(np.isnan(floats), np.uint64(2**64 - 1), floats.view(np.uint64))


def _text_bits(values: pa.Array) -> np.ndarray:
    from pandas.util import hash_array  # SipHash in C. `check` does without pandas.

    encoded = values.dictionary_encode(null_encoding="encode")
    texts = cells.present(encoded.dictionary, cells.MISSING_VALUE)
    exact = nulled(texts, numbers.are_codes(texts))
    readings = (numbers.parse_numbers(exact, "."), cells.parse_booleans(texts))
    times = dates.parse_dates(texts, day_first=None, for_keys=True).cast(pa.int64())
    as_number = pc.coalesce(*(r.cast(pa.float64(), safe=False) for r in (*readings, times)))
    is_word = pc.and_(as_number.is_null(), texts.is_valid()).to_numpy(zero_copy_only=False)
    words = pc.fill_null(texts, "").to_numpy(zero_copy_only=False)
    bits = np.where(is_word, hash_array(words, categorize=False), _value_bits(as_number))
    return bits[encoded.indices.to_numpy()]


def mixed(bits: np.ndarray) -> np.ndarray:
    """Scrambles 64-bit integers with the finaliser of SplitMix64."""
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))
