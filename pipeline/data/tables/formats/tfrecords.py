"""TFRecord files of `tf.Example`, read without TensorFlow."""

import itertools
import struct
from collections.abc import Iterator
from pathlib import Path

import google_crc32c
import pyarrow as pa
import pyarrow.compute as pc

from headrace_common.errors import DataError
from pipeline.data.tables.formats.raw import RawBatch, TableFile
from pipeline.data.tables.formats.streams import blocks
from pipeline.workspace.config.data import ReadOptions
from trainer_module.data.example_coding import lists_in

MAX_RECORD_BYTES = 2**30
_BATCH_ROWS = 20_000


class ExampleFile(TableFile):
    unit = "record"

    def __init__(self, path: Path, options: ReadOptions) -> None:
        super().__init__(path, options)
        first = list(itertools.islice(records(path), _BATCH_ROWS))
        self._keys = sorted(decode_examples(path, first).schema.names)
        self.names = self.checked_names(self._keys)

    def batches(self) -> Iterator[RawBatch]:
        remaining, first = records(self.path), 1
        while serialized := list(itertools.islice(remaining, _BATCH_ROWS)):
            lists = decode_examples(self.path, serialized)
            if late := set(lists.schema.names) - set(self._keys):
                problem = f'the feature "{min(late)}" is not in the first {_BATCH_ROWS:,} records'
                raise DataError(f"{self.path}: {problem}. Give it there as an empty list.")
            columns = [_scalars(lists, key, len(serialized)) for key in self._keys]
            places = list(range(first, first + len(serialized)))
            yield RawBatch(pa.RecordBatch.from_arrays(columns, self.names), places.copy)
            first += len(serialized)


def starts_a_record(start: bytes) -> bool:
    return len(start) >= 12 and start[8:12] == _checksum(start[:8])


def records(path: Path) -> Iterator[bytes]:
    """Yields the records, and verifies the checksums of each one's length and content."""
    pending, count = b"", 0
    for block in blocks(path):
        pending, start = pending + block, 0
        while len(pending) >= start + 12:
            (length,) = struct.unpack_from("<Q", pending, start)
            end = start + 12 + length
            if length > MAX_RECORD_BYTES or not starts_a_record(pending[start : start + 12]):
                raise DataError(f"{path}, record {count + 1:,}: it is damaged.")
            if len(pending) < end + 4:
                break
            record, count = pending[start + 12 : end], count + 1
            if pending[end : end + 4] != _checksum(record):
                raise DataError(f"{path}, record {count:,}: it fails its checksum.")
            yield record
            start = end + 4
        pending = pending[start:]
    if pending:
        raise DataError(f"{path}, record {count + 1:,}: the file ends inside it.")


def decode_examples(path: Path, serialized: list[bytes]) -> pa.RecordBatch:
    """Decodes `tf.Example` records into a list column for each feature."""
    try:
        return lists_in(serialized)
    except ValueError as error:
        raise DataError(f"{path} does not hold tf.Example records of one kind: {error}") from None


def _scalars(lists: pa.RecordBatch, key: str, rows: int) -> pa.Array:
    if key not in lists.schema.names or pa.types.is_null(lists[key].type):
        return pa.nulls(rows, pa.string())
    lengths = pc.list_value_length(lists[key])
    if (pc.max(lengths).as_py() or 0) > 1:
        return lists[key]  # Refused later, unless the column is ignored.
    values = pc.list_element(pc.if_else(pc.equal(lengths, 1), lists[key], None), 0)
    # By way of text, so that a float32 0.1 is the same number as 0.1 in a CSV file.
    return values.cast(pa.string()).cast(pa.float64()) if values.type == pa.float32() else values


def _checksum(data: bytes) -> bytes:
    crc = google_crc32c.value(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)
