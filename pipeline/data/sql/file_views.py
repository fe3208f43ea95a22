"""Replaces each text file or workbook in a DuckDB query by a view of what Headrace reads there.

DuckDB's own readers guess a column's type and date order from the first rows. They then round a
later 6.4 to 6, and swap the day and the month.
"""

import re
import tempfile
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from headrace_common.progress import watcher
from pipeline.data.files import files_at
from pipeline.data.sql.connection import AS_WRITTEN
from pipeline.data.sql.file_columns import read_files
from pipeline.data.sql.file_references import ColumnUses, FileReference, references_in
from pipeline.data.sql.syntax import Edit, edited, quoted_name, quoted_text
from pipeline.data.tables.formats.opening import open_input
from pipeline.data.tables.formats.parquet import ParquetFile
from pipeline.data.tables.formats.partitions import partitioned
from pipeline.data.tables.formats.raw import TableFile
from pipeline.workspace.config.data import Data, ReadOptions

_OWN_TYPING = {
    "all_varchar",
    "auto_detect",
    "auto_type_candidates",
    "columns",
    "dateformat",
    "decimal_separator",
    "thousands",
    "timestampformat",
}
"""With one of these options of `read_csv`, the query says how DuckDB is to read the cells."""
_PLAIN_NUMBER = r"^-?\d+(\.\d+)?$"


class FileViews:
    def __init__(self, connection: Any, data: Data) -> None:
        self._connection, self._data = connection, data
        self._views: dict[object, str] = {}
        """The views made so far, which the queries of all spans share."""
        self._as_written: set[str] = set()
        self._scratch = ExitStack()

    def rewritten(self, query: str) -> str:
        """Returns the query with views in place of its files. Paths start at the working folder."""
        references, uses = references_in(query)
        options = self._data.read_options
        if len({reference.arguments for reference in references}) > 1:
            options = options.model_copy(update={"columns": None})  # They name one file's columns.
        edits = []
        for reference in references:
            if (key := (reference.format, reference.arguments, uses)) not in self._views:
                if not (select := self._select(reference, uses, options)):
                    continue
                self._views[key] = f"headrace_file_{len(self._views) + 1}"
                self._connection.execute(f"create temp view {self._views[key]} as {select}")
            alias = f" as {quoted_name(reference.alias)}" if reference.alias else ""
            edits.append(Edit(reference.start, reference.end, f" {self._views[key]}{alias} "))
        return edited(query, edits)

    def marked(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        """Marks as `AS_WRITTEN` the string columns whose type the table reader should infer.

        A column of plain numbers is marked only if it comes straight from a file. Otherwise the
        query made it text on purpose, as `zip::text` does.
        """

        def is_as_written(name: str, column: pa.Array) -> bool:
            if column.type != pa.string() or (self._data.database and not self._views):
                return False
            # A join in a subquery numbers the columns that have one name.
            if {name.lower(), re.sub(r"[_:]\d+$", "", name.lower())} & self._as_written:
                return True
            return pc.match_substring_regex(column.unique(), _PLAIN_NUMBER).false_count > 0

        fields = [
            field.with_metadata(AS_WRITTEN) if is_as_written(field.name, column) else field
            for field, column in zip(rows.schema, rows.columns, strict=True)
        ]
        return pa.RecordBatch.from_arrays(rows.columns, schema=pa.schema(fields))

    def close(self) -> None:
        self._scratch.close()

    def _select(self, found: FileReference, uses: ColumnUses, options: ReadOptions) -> str | None:
        """Returns the view's SQL. None leaves it to DuckDB, if there is no such file or no rows."""
        files = []
        if found.pattern and "://" not in found.pattern:
            pattern = str(Path(found.pattern).expanduser().absolute())
            if not (files := partitioned(files_at(pattern), pattern)):
                return None
        if found.format.endswith("json"):
            select = _select_with(
                found, sample_size="-1", dateformat="'iso'", timestampformat="'iso'"
            )
            if not files or self._is_nested(select):
                return select
        if files:
            tables = [open_input(file, options) for file in files]
            return self._select_from(tables, uses)
        if found.format != "csv":
            return None
        if found.words & _OWN_TYPING:
            return _select_with(found, sample_size="-1")
        # DuckDB splits the lines as the options say, or fetches a URL, and leaves the cells alone.
        select, copy = _select_with(found, all_varchar="true"), self._new_file()
        self._connection.execute(f"copy ({select}) to {quoted_text(str(copy))} (format parquet)")
        table = ParquetFile(copy, options)
        table.decimal_hint = "."
        return self._select_from([table], replace(uses, as_text=uses.as_text | found.words))

    def _select_from(self, tables: list[TableFile], uses: ColumnUses) -> str | None:
        if not (tables := [table for table in tables if table.has_rows]):
            return None
        read = read_files(tables, uses, self._data, target := self._new_file())
        self._as_written |= {name.lower() for name in read.as_written}
        for note in read.notes:
            watcher().noted(note)
        return f"select {read.columns} from read_parquet({quoted_text(str(target))})"

    def _is_nested(self, select: str) -> bool:
        described = self._connection.execute(f"describe {select}").fetchall()
        return any(re.search(r"STRUCT|MAP|\[", column[1]) for column in described)

    def _new_file(self) -> Path:
        folder = self._scratch.enter_context(tempfile.TemporaryDirectory(prefix="headrace-"))
        return Path(folder, "rows.parquet")


def _select_with(found: FileReference, **defaults: str) -> str:
    """Returns a call of DuckDB's own reader, with `defaults` for options that the query omits."""
    added = "".join(f", {key} = {text}" for key, text in defaults.items() if key not in found.words)
    return f"select * from read_{found.format}({found.arguments}{added})"
