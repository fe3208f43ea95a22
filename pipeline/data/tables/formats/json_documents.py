"""One JSON document that holds a table, as web services and pandas write it."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from headrace_common.errors import DataError, SettingError, suggestion
from pipeline.data.tables.formats import limits
from pipeline.data.tables.formats.json_lines import json_batch
from pipeline.data.tables.formats.raw import RawBatch, TableFile
from pipeline.data.tables.formats.streams import text_blocks
from pipeline.workspace.config.data import ReadOptions

_BATCH_ROWS = 20_000
_Rows = list[dict[str, Any]]


def is_a_document(start: bytes) -> bool:
    """Tells a JSON document from JSON Lines, whose first two lines each start an object."""
    first, _, rest = start.strip().replace(b"\r", b"\n").partition(b"\n")
    return not (first.startswith(b"{") and rest.lstrip().startswith(b"{")) and bool(first)


class JsonDocument(TableFile):
    unit = "record"
    decimal_hint = "."
    stores_numbers = True

    def __init__(self, path: Path, options: ReadOptions) -> None:
        super().__init__(path, options)
        self.names = self.checked_names(_keys_of(self._rows()))

    def batches(self) -> Iterator[RawBatch]:
        rows = self._rows()
        keys = _keys_of(rows)
        for start in range(0, len(rows), _BATCH_ROWS):
            records = [[row.get(key) for key in keys] for row in rows[start : start + _BATCH_ROWS]]
            yield json_batch(records, self.names, range(start + 1, start + len(records) + 1), [])

    def _rows(self) -> _Rows:
        document, wanted = self._document(), self.options.sheet
        tables = dict(_tables_in(document, ""))
        if not tables and isinstance(document, dict):
            return [document]
        if not tables and document != []:
            raise DataError(f"{self.path} holds no list of JSON objects.")
        if len(tables) < 2:
            return next(iter(tables.values()), [])
        if wanted not in tables:
            problem = f"{self.path.name} has several lists of records."
            raise SettingError("data.sheet", f"{problem} {suggestion(wanted or '', tables)}")
        return tables[wanted]

    def _document(self) -> Any:
        text = bytearray()
        for block in text_blocks(self.path, self.options.encoding, self.assumptions):
            text += block
            if len(text) > limits.MAX_DOCUMENT_BYTES:
                problem = f"is one JSON document of over {limits.MAX_DOCUMENT_BYTES >> 20} MB"
                raise DataError(f"{self.path} {problem}. Write one object on each line.")
        try:
            return json.loads(text)
        except json.JSONDecodeError as error:
            raise DataError(f"{self.path}, line {error.lineno:,}: {error.msg}.") from None
        except RecursionError:
            raise DataError(f"{self.path} is nested too deeply.") from None


def _tables_in(value: Any, key: str) -> Iterator[tuple[str, _Rows]]:
    if isinstance(value, list) and value and all(isinstance(row, dict) for row in value):
        yield key, value
    elif isinstance(value, dict) and (rows := _as_pandas_writes(value)):
        yield key, rows
    elif isinstance(value, dict):
        for name, inner in value.items():
            yield from _tables_in(inner, f"{key}.{name}".removeprefix("."))


def _as_pandas_writes(table: dict[str, Any]) -> _Rows:
    """Reads pandas' orients "split", "table", "index" and "columns", or a dict of lists."""
    parts, data = list(table.values()), table.get("data")
    if isinstance(table.get("columns"), list) and isinstance(data, list):
        names = list(map(str, table["columns"]))
        if all(isinstance(row, list) and len(row) == len(names) for row in data):
            return [dict(zip(names, row, strict=True)) for row in data]
    if table.keys() == {"schema", "data"}:
        return next(_tables_in(data, ""), ("", []))[1]
    if len(parts) > 1 and all(isinstance(part, dict) for part in parts):
        if _are_numbers(table):
            return parts
        if _are_numbers(parts[0]) and all(part.keys() == parts[0].keys() for part in parts):
            return [{name: cells[index] for name, cells in table.items()} for index in parts[0]]
    is_even = all(isinstance(part, list) and len(part) == len(parts[0]) for part in parts)
    if len(parts) > 1 and is_even and not any(isinstance(c, dict) for p in parts for c in p[:1]):
        return [dict(zip(table, row, strict=True)) for row in zip(*parts, strict=True)]
    return []


def _are_numbers(keys: dict[str, Any]) -> bool:
    return all(re.fullmatch(r"\d+", key) for key in keys)


def _keys_of(rows: _Rows) -> list[str]:
    return list(dict.fromkeys(key for row in rows for key in row))
