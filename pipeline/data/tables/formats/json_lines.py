"""JSON Lines files. Arrow parses each block; one with mixed types goes through Python's parser."""

import itertools
import json
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.json

from headrace_common.errors import DataError
from pipeline.data.bad_rows import BadRow
from pipeline.data.tables.formats.raw import CellKind, RawBatch, TableFile, kind_batch, text_batch
from pipeline.data.tables.formats.streams import require_sane_row, text_blocks, windows
from pipeline.workspace.config.data import ReadOptions
from trainer_module.data.dataset import as_batch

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
        self._kinds: dict[str, set[type]] = {}
        self._learn_keys(head.split(b"\n", _SAMPLE_LINES)[:_SAMPLE_LINES])
        if head.strip() and not self._kinds:
            raise DataError(f"{path}, line 1: expected one JSON object on each line.")
        # Writers leave out the keys that have no value, so the first lines may lack some.
        for text in self._windows or (text for _, text in itertools.islice(self._blocks(), 2)):
            if self._parse_with_arrow(text) is None:
                self._learn_keys(text.split(b"\n"))
        self.names = self.checked_names(list(self._kinds))

    def spread(self) -> tuple[Iterable[RawBatch], float]:
        if not self._windows:
            return super().spread()
        share = sum(map(len, self._windows)) / self.path.stat().st_size
        return [self._parse(text, 1) for text in self._windows], share

    @property
    def _windows(self) -> list[bytes]:
        return windows(self.path, self.options.encoding)

    def _learn_keys(self, lines: list[bytes]) -> None:
        for row in filter(None, map(_object_in, lines)):
            for key, value in row.items():
                self._kinds.setdefault(key, set()).update([] if value is None else [type(value)])
        types = {key: _TYPES_BY_KINDS.get(frozenset(found)) for key, found in self._kinds.items()}
        # Without a schema, Arrow would turn text into timestamps and long integers into floats.
        self._schema = pa.schema(types) if all(t is not None for t in types.values()) else None

    def batches(self) -> Iterator[RawBatch]:
        return (self._parse(text, line) for line, text in self._blocks())

    def _parse(self, text: bytes, line: int) -> RawBatch:
        if (rows := self._parse_with_arrow(text)) is None:
            return self._parse_by_line(text, line)
        return RawBatch(rows.rename_columns(self.names), partial(_places, text, line, len(rows)))

    def _blocks(self) -> Iterator[tuple[int, bytes]]:
        line, pending = 1, b""
        blocks = text_blocks(self.path, self.options.encoding, self.assumptions)
        for block in itertools.chain(blocks, [b"\n"]):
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
            if row is not None and (late := row.keys() - self._kinds):
                reason = "this key is too rare to be found; give it in the first line, as null"
                malformed.append(self.bad_row(line, reason, content.decode(), min(late)))
            elif row is not None:
                records.append([row.get(key) for key in self._kinds])
                places.append(line)
            elif content.strip():
                malformed.append(self.bad_row(line, "expected one JSON object", content.decode()))
        return json_batch(records, self.names, places, malformed)


def json_batch(
    records: list[list[Any]], names: list[str], places: Sequence[int], malformed: list[BadRow]
) -> RawBatch:
    texts = [list(map(_as_cell, record)) for record in records]
    kinds = [[CellKind(type(value) in (int, float)) for value in record] for record in records]
    return RawBatch(text_batch(texts, names), lambda: places, malformed, kind_batch(kinds, names))


def _object_in(line: bytes) -> dict[str, Any] | None:
    try:
        value = json.loads(line)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def _as_cell(value: Any) -> str | None:
    text = (
        value if value is None or isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    )
    return text and text.encode(errors="replace").decode()  # JSON allows half a surrogate pair.


def _places(text: bytes, first_line: int, rows: int) -> Sequence[int]:
    if text.count(b"\n") == rows:
        return range(first_line, first_line + rows)
    return [line for line, content in enumerate(text.split(b"\n"), first_line) if content.strip()]
