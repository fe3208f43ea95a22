"""The databases that run in this process: SQLite, and DuckDB on a database or on table files."""

import contextlib
import os
import sqlite3
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa

from headrace_common.errors import SettingError
from pipeline.data.sql.connection import (
    AS_WRITTEN,
    BATCH_ROWS,
    Batches,
    Connection,
    ConnectionLostError,
    QueryError,
    no_rows,
    require_distinct,
)
from pipeline.data.sql.file_views import FileViews
from pipeline.workspace.config.data import Data


class Sqlite(Connection):
    """A SQLite file. A column may mix types, so all cells are returned as text. A column that held
    numbers is marked `AS_WRITTEN`."""

    dialect = "sqlite"

    def __init__(self, file: Path) -> None:
        self._connection = sqlite3.connect(f"{file.as_uri()}?mode=ro", 60, uri=True)
        self._connection.execute("begin")  # This also keeps `vacuum into` from writing a copy.

    def batches(self, query: str) -> Batches:
        try:
            cursor = self._connection.execute(query)
            if not (names := [column[0] for column in cursor.description or ()]):
                raise QueryError("it must be one SELECT.")
            require_distinct(names)
            yield no_rows(pa.schema(dict.fromkeys(names, pa.string())))
            while rows := cursor.fetchmany(BATCH_ROWS):
                fields, columns = zip(*map(_as_text, names, zip(*rows, strict=True)), strict=True)
                yield pa.RecordBatch.from_arrays(list(columns), schema=pa.schema(fields))
        except sqlite3.Error as error:
            is_locked = getattr(error, "sqlite_errorname", "").startswith("SQLITE_BUSY")
            raise (ConnectionLostError if is_locked else QueryError)(f"{error}.") from None

    def close(self) -> None:
        self._connection.close()


class DuckDb(Connection):
    dialect = "duckdb"

    def __init__(self, file: Path | None, folder: str | None, data: Data) -> None:
        self._folder = folder or (file.parent if file else os.getcwd())
        try:
            self._connection = duckdb.connect(str(file or ":memory:"), read_only=bool(file))
        except duckdb.Error as error:
            if "lock" in str(error):
                raise ConnectionLostError(str(error)) from None
            raise SettingError("data.database", str(error)) from None
        # With these, a result does not depend on the machine's zone, or on which rows come first.
        self._connection.execute("set TimeZone = 'UTC'; set enable_progress_bar = false; begin")
        self._files = FileViews(self._connection, data)

    def batches(self, query: str) -> Batches:
        try:
            # DuckDB looks in the working folder before any other that it is given.
            with contextlib.chdir(self._folder):
                kinds = [statement.type for statement in self._connection.extract_statements(query)]
                if kinds != [duckdb.StatementType.SELECT]:
                    raise QueryError("it must be one SELECT.")
                result = self._connection.sql(self._files.rewritten(query))
                require_distinct([column[0] for column in result.description])
                reader = result.to_arrow_reader(BATCH_ROWS)
                yield self._files.marked(no_rows(reader.schema))
                yield from map(self._files.marked, reader)
        except (duckdb.Error, OSError, pa.ArrowException) as error:
            raise QueryError(str(error).strip()) from None

    def close(self) -> None:
        self._connection.close()
        self._files.close()


def _as_text(name: str, cells: Sequence[Any]) -> tuple[pa.Field, pa.Array]:
    kinds = set(map(type, cells)) - {type(None)}
    if len(kinds) > 1 or bytes in kinds:
        cells = [c.hex() if isinstance(c, bytes) else c if c is None else str(c) for c in cells]
    field = pa.field(name, pa.string(), metadata=AS_WRITTEN if kinds & {int, float} else None)
    return field, pa.array(cells).cast(pa.string())
