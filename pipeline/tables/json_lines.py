"""JSON Lines files. Arrow parses each block; one with mixed types goes through Python's parser."""

import itertools
import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.json

from pipeline.config.data import ReadOptions
from pipeline.tables.raw import RawBatch, StoredNumber, TableFile, text_batch
from pipeline.tables.streams import require_sane_row, text_blocks
from trainer_module.dataset import as_batch
from trainer_module.errors import DataError

_TYPES_BY_KINDS = {
    frozenset(): pa.string(),
    frozenset([str]): pa.string(),
    frozenset([bool]): pa.bool_(),
    frozenset([int]): pa.int64(),
    frozenset([float]): pa.float64(),
    frozenset([int, float]): pa.float64(),
}
_SAMPLE_LINES = 2_000


class JsonLinesFile(TableFile):
    unit = "line"
    decimal_hint = "."
    stores_numbers = True

    def __init__(self, path: Path, options: ReadOptions) -> None:
        super().__init__(path, options)
        _, head = next(self._blocks(), (1, b""))
        if head.lstrip().startswith(b"["):
            raise DataError(f"{path} is one JSON array. Write it with one object on each line.")
        kinds: dict[str, set[type]] = {}
        for row in filter(None, map(_object_in, head.split(b"\n")[:_SAMPLE_LINES])):
            for key, value in row.items():
                kinds.setdefault(key, set()).update([] if value is None else [type(value)])
        if head.strip() and not kinds:
            raise DataError(f"{path}, line 1: expected one JSON object on each line.")
        types = {key: _TYPES_BY_KINDS.get(frozenset(found)) for key, found in kinds.items()}
        # Stated, because Arrow would make timestamps of text and floats of long whole numbers.
        self._schema = pa.schema(types) if all(t is not None for t in types.values()) else None
        self._keys = list(kinds)
        self.names = self.checked_names(self._keys)

    def batches(self) -> Iterator[RawBatch]:
        for line, text in self._blocks():
            rows = self._parse_with_arrow(text)
            if rows is None:
                yield self._parse_by_line(text, line)
            else:
                yield RawBatch(rows.rename_columns(self.names), partial(_places, text, line))

    def _blocks(self) -> Iterator[tuple[int, bytes]]:
        line, pending = 1, b""
        for block in itertools.chain(text_blocks(self.path, self.options.encoding), [b"\n"]):
            pending += block if b"\n" in block else block.replace(b"\r", b"\n")
            whole, line_end, pending = pending.rpartition(b"\n")
            if whole.strip():
                yield line, whole + line_end
            line += whole.count(b"\n") + len(line_end)
            require_sane_row(self.path, line, len(pending))

    def _parse_with_arrow(self, text: bytes) -> pa.RecordBatch | None:
        if self._schema is None:
            return None
        reading = pyarrow.json.ReadOptions(use_threads=False, block_size=len(text) + 1)
        parsing = pyarrow.json.ParseOptions(self._schema, unexpected_field_behavior="error")
        try:
            return as_batch(pyarrow.json.read_json(pa.BufferReader(text), reading, parsing))
        except pa.ArrowInvalid:
            return None

    def _parse_by_line(self, text: bytes, first_line: int) -> RawBatch:
        records, places, malformed = [], [], []
        for line, content in enumerate(text.split(b"\n"), first_line):
            row = _object_in(content)
            if row is not None and (late := row.keys() - self._keys):
                reason = (
                    f"this key is not in the first {_SAMPLE_LINES:,} lines; give it there as null"
                )
                malformed.append(self.bad_row(line, reason, content.decode(), min(late)))
            elif row is not None:
                records.append([_as_cell(row.get(key)) for key in self._keys])
                places.append(line)
            elif content.strip():
                malformed.append(self.bad_row(line, "expected one JSON object", content.decode()))
        return RawBatch(text_batch(records, self.names), lambda: places, malformed, records)


def _object_in(line: bytes) -> dict[str, Any] | None:
    try:
        value = json.loads(line)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def _as_cell(value: Any) -> str | None:
    if type(value) in (int, float):
        return StoredNumber(json.dumps(value))
    text = (
        value if value is None or isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    )
    return text and text.encode(errors="replace").decode()  # JSON allows half a surrogate pair.


def _places(text: bytes, first_line: int) -> list[int]:
    return [line for line, content in enumerate(text.split(b"\n"), first_line) if content.strip()]
