"""Hashes whole rows, and counts duplicates.

The row key that decides the split cannot serve here: it leaves out the label, and a whole group may
share it.
"""

import math
import zlib
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
from pandas.util import hash_array

from headrace_common.base_models import Record

WITHHELD = "__withheld__"
"""The column of the examples that holds a hash of the ignored columns, which are not copied."""

_HASHES_A_STEP = 2**16


class Repeats(Record):
    rows: int
    distinct: int
    common_factor: int
    """The greatest common divisor of the rows' counts. It is 2 if every row was written twice."""
    checksum: str
    """A checksum of the rows that does not depend on their order."""

    @property
    def extra_copies(self) -> float:
        """The average number of extra copies of a distinct row."""
        return self.rows / self.distinct - 1


def row_hashes(rows: pa.RecordBatch) -> np.ndarray:
    total = np.zeros(len(rows), np.uint64)
    for name, values in zip(rows.schema.names, rows.columns, strict=True):
        if name == WITHHELD:
            total += values.to_numpy()
        else:
            total += hash_array(_value_hashes(values) + np.uint64(zlib.crc32(name.encode())))
    return total


def count_repeats(hashes: np.ndarray) -> Repeats:
    """Counts the duplicates. Sorts `hashes` in place, to avoid a copy."""
    hashes.sort()
    return count_sorted_repeats(hashes)


def count_sorted_repeats(hashes: np.ndarray) -> Repeats:
    distinct, factor = 1, len(hashes)
    for start in range(1, len(hashes), _HASHES_A_STEP):
        piece = hashes[start - 1 : start + _HASHES_A_STEP]
        firsts = start + np.flatnonzero(piece[1:] != piece[:-1])
        distinct += len(firsts)
        factor = math.gcd(factor, int(np.gcd.reduce(firsts)))
    return Repeats(
        rows=len(hashes), distinct=distinct, common_factor=factor, checksum=checksum([hashes])
    )


def checksum(hashes: Iterable[np.ndarray]) -> str:
    return f"{sum(int(piece.sum()) for piece in hashes) % 2**64:016x}"


def _value_hashes(values: pa.Array) -> np.ndarray:
    if pa.types.is_list(values.type):
        sums = np.concatenate([np.zeros(1, np.uint64), _value_hashes(values.values).cumsum()])
        return np.diff(sums[values.offsets.to_numpy()])
    if values.type in (pa.string(), pa.large_binary()):
        encoded = values.fill_null("").dictionary_encode()
        distinct = encoded.dictionary.to_numpy(zero_copy_only=False)
        return hash_array(distinct, categorize=False)[encoded.indices.to_numpy()]
    if pa.types.is_timestamp(values.type):
        values = values.cast(pa.int64())
    return hash_array(values.cast(pa.float64(), safe=False).fill_null(np.nan).to_numpy())
