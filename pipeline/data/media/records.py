"""Reads `tf.Example` records from TFRecord files, one at a time."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from headrace_common.errors import DataError
from pipeline.data.media.importer import Entry, Example, FaultyExampleError
from pipeline.data.tables.formats.tfrecords import decode_examples, records


class Features(dict[str, list[Any]]):
    def __missing__(self, key: str) -> list[Any]:
        return []

    def one(self, key: str) -> Any:
        if len(self[key]) != 1:
            raise FaultyExampleError(f'it has {len(self[key])} values of "{key}", not one')
        return self[key][0]


def record_entries(path: Path, convert: Callable[[Features], Example]) -> Iterator[Entry]:
    for number, record in enumerate(records(path), 1):
        yield f"record {number:,}", partial(lambda own: convert(features_of(path, own)), record)


def features_of(path: Path, record: bytes) -> Features:
    rows = decode_examples(path, [record]).to_pylist()
    return Features({key: values or [] for row in rows for key, values in row.items()})


def first_record_has(path: Path, *keys: str) -> bool:
    try:
        first = next(records(path), b"")
    except DataError:
        return False
    return all(b"\n" + bytes([len(key)]) + key.encode() in first for key in keys)
