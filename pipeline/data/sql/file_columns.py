"""Reads table files for a query with Headrace's own reader, into a Parquet file for DuckDB.

A column that the query only returns stays text, so it is later read just as the file's would be.
One that the query computes with needs a SQL type. It gets one only if every cell of it fits, and
otherwise stays text too.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from headrace_common.errors import DataError, counted
from pipeline.data import bad_rows
from pipeline.data.bad_rows import BadRow
from pipeline.data.remarks import Remarks
from pipeline.data.source import Chunk
from pipeline.data.sql.file_references import ColumnUses
from pipeline.data.sql.syntax import quoted_name
from pipeline.data.tables.formats.raw import TableFile
from pipeline.data.tables.layouts import infer_column, notes_on_years, with_spellings
from pipeline.data.tables.reader import read, require_alike
from pipeline.data.tables.sample import sample_of
from pipeline.data.tables.values import cells
from pipeline.workspace.config.data import Data
from pipeline.workspace.records.layout import ColumnLayout, Layout

_SHAPES = {
    "whole": r"^(0|-?[1-9]\d{0,17}|[1-8]\d{18})$",
    "clock": r"^([01]?\d|2[0-3]):[0-5]\d(:[0-5]\d(\.\d+)?)?$",
    "day": r"^[^:]*$",
    "month": r"^[\pL\d]+[^\pL\d]+[\pL\d]+$",
}
_OFFSET = r":\d\d(\.\d+)? ?(Z|UTC|GMT|[+-]\d\d(:?\d\d)?)$"


@dataclass(frozen=True)
class ReadFiles:
    columns: str
    """The select list that gives the Parquet file's columns their names and types."""
    as_written: set[str]
    """The columns that stay text, whatever they hold."""
    notes: list[str]


@dataclass
class _Column:
    layout: ColumnLayout
    key: str
    """Its name in the Parquet file: `<key>_text` holds the cells, and `<key>` any typed values."""
    is_typed: bool = False
    keeps_spelling: bool = False
    """Whether the column may only get a SQL type that prints its values as the file has them."""
    is_ordered: bool = False
    """Whether the query relies on the order of its values."""
    fits: bool = True
    has_values: bool = False
    has_offsets: bool = False
    shapes: set[str] = field(default_factory=lambda: set(_SHAPES))
    """The keys of `_SHAPES` that all its values have matched so far."""

    def arrays(self, chunk: Chunk, file: TableFile) -> Iterator[tuple[str, pa.Array]]:
        name, values = self.layout.name, chunk.rows[self.layout.name]
        raw = chunk.raw[name] if name in file.names else pa.nulls(len(values), pa.string())
        if file.has_types and raw.type != pa.string():  # The query has stated this type.
            self.is_typed = False
            yield f"{self.key}_text", raw
            return
        as_category = ColumnLayout(name=name, type="category")
        texts = values
        if self.layout.type != "category":
            texts = cells.convert(raw, as_category, cells.Spelling(), file.options.missing).values
        yield f"{self.key}_text", texts
        if self.is_typed:
            self._review(texts, values, file)
            yield self.key, values

    def _review(self, texts: pa.Array, values: pa.Array, file: TableFile) -> None:
        unread = texts.filter(values.is_null())
        others = cells.convert(unread, self.layout, cells.Spelling())
        if others.is_bad.true_count and self.is_ordered and self.layout.type == "datetime":
            # DuckDB refuses to compare text with a number, but would compare dates as text.
            raise DataError(
                f'The query compares the dates in "{self.layout.name}", but {file.path} has '
                f'"{unread.filter(others.is_bad)[0].as_py()[:60]}" there. Correct the file, list '
                "that text in data.missing, or convert the column in the query with try_cast."
            )
        self.fits &= not others.is_bad.true_count and not len(others.values.drop_null())
        if self.keeps_spelling:
            self.fits &= cells.as_text(values).equals(texts)
        valid = texts.filter(values.is_valid()).drop_null().unique()
        self.has_values |= len(valid) > 0
        self.shapes = {
            shape
            for shape in self.shapes
            if not pc.match_substring_regex(valid, _SHAPES[shape]).false_count
        }
        if self.layout.type == "datetime":
            self.has_offsets |= pc.match_substring_regex(valid, _OFFSET).true_count > 0

    def typed_sql(self) -> str | None:
        """Returns the SQL expression for the typed column, or None if it must stay text."""
        if not (self.is_typed and self.fits and self.has_values):
            return None
        value, text = self.key, f"case when {self.key} is not null then {self.key}_text end"
        if "whole" in self.shapes and self.layout.type != "boolean":
            return f"({text})::bigint"
        if "clock" in self.shapes and not self.keeps_spelling:
            return f"({text})::time"
        if self.layout.type != "datetime":
            return None if self.layout.type == "category" else value
        if "month" in self.shapes:  # SQL has no such type, and compares it with '2025-02'.
            return None
        if "day" in self.shapes:
            return f"{value}::date"
        # The reader keeps milliseconds, and a query may order its rows by finer times.
        kind = "timestamptz" if self.has_offsets else "timestamp"
        fine = f"try_cast({text} as {kind})"
        return f"if(epoch_us({fine}) // 1000 = epoch_ms({value}), {fine}, {value}::{kind})"


def read_files(files: Sequence[TableFile], uses: ColumnUses, data: Data, target: Path) -> ReadFiles:
    """Copies the files into the Parquet file `target`, and returns how to select from it."""
    require_alike(files)
    columns = _columns(files, uses, data)
    layout = Layout(columns=[column.layout for column in columns], options=files[0].options)
    has_filename = "filename" in (uses.named or ()) and "filename" not in layout.by_name
    remarks, examples, good, bad, writer = Remarks(), list[BadRow](), 0, 0, None
    try:
        for file in files:
            for chunk in read(file, layout):
                remarks.add(chunk.remarks)
                good, bad = good + len(chunk.rows), bad + len(chunk.bad_rows)
                examples = [*examples, *chunk.bad_rows][: bad_rows.SHOWN]
                arrays = dict(pair for column in columns for pair in column.arrays(chunk, file))
                if has_filename:
                    arrays["path"] = pa.repeat(str(file.path), len(chunk.rows))
                rows = pa.record_batch(arrays)
                writer = writer or pq.ParquetWriter(target, rows.schema, write_statistics=False)
                writer.write_batch(rows)
    finally:
        if writer:
            writer.close()
    if bad > data.max_bad_rows * (good + bad):
        advice = "Correct the file, or allow a share of such rows with data.max_bad_rows."
        raise DataError(f"{bad_rows.describe(examples, bad)}\n{advice}")

    typed = {column.layout.name: column.typed_sql() for column in columns}
    chosen = [
        f"{typed[c.layout.name] or c.key + '_text'} as {quoted_name(c.layout.name)}"
        for c in columns
    ]
    notes = [line for line in remarks.lines() if "of the identifier" not in line]
    notes += notes_on_years(layout.columns, layout.options)
    notes += [f"Left out {counted(bad, 'bad row')}, such as {examples[0]}"] if bad else []
    as_written = {name for name, sql in typed.items() if not sql}
    return ReadFiles(", ".join(chosen + ["path as filename"] * has_filename), as_written, notes)


def _columns(files: Sequence[TableFile], uses: ColumnUses, data: Data) -> list[_Column]:
    """Lays out the columns. They get the role of identifiers, whose bad cells drop no row."""
    sample, options = sample_of(files), files[0].options
    # Text in a query's result is read as that of a comma-separated file. Other files have their
    # own rules for numbers, which apply only here.
    is_comma_separated = all(f.decimal_hint == "." and not f.stores_numbers for f in files)
    typed: dict[str, ColumnLayout] = {}
    for name in sample.columns:
        is_needed = uses.computes_with(name)
        if name.lower() in uses.as_text or name in sample.unreadable:
            continue
        found = infer_column(name, sample, options) if is_needed or not is_comma_separated else None
        if found and (is_needed or found.type == "number"):
            kind = "category" if found.type == "text" else found.type
            typed[name] = found.model_copy(update={"type": kind})
    typed = {c.name: c for c in with_spellings(list(typed.values()), sample, options, ())}
    columns = []
    for index, name in enumerate(sample.columns):
        layout = typed.get(name) or ColumnLayout(name=name, type="category")
        role = "ignored" if name in sample.unreadable else "identifier"
        layout = layout.model_copy(update={"role": role, "is_optional": True})
        has_classes = layout.type == "boolean" and name.lower() not in uses.cast
        keeps_spelling = data.types.get(name) in ("category", "text", "tags") or (
            name in data.labels and (has_classes or bool(data.label_map))
        )
        is_ordered = name.lower() in uses.ordered - uses.cast
        columns.append(_Column(layout, f"c{index}", name in typed, keeps_spelling, is_ordered))
    return columns
