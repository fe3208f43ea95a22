"""Chooses the types that the input's columns get in a Parquet output.

A typed file's columns stay as they are. A column of text becomes numbers, booleans or dates only
if every one of its cells converts without loss.
"""

import itertools
from collections.abc import Sequence
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

from headrace_common.errors import DataError
from pipeline.data.tables.formats.raw import RawBatch, TableFile
from pipeline.data.tables.reader import convert_column
from pipeline.data.tables.sample import sample_of
from pipeline.data.tables.spellings import FileSpellings, last_year_of, spellings_in
from pipeline.data.tables.values import cells, dates, numbers
from pipeline.data.tables.values.cells import Spelling
from pipeline.data.tables.values.inference import infer_type
from pipeline.workspace.records.layout import ColumnLayout, Layout
from trainer_module.data.dataset import ARROW_TYPES

_CODE = r"^[-+]?(?:0\d|\d{16,}$)"
# A telephone number, and more digits than a float holds.
_NO_QUANTITY = r"^\+\d+$|[1-9](?:[.,]?\d){17,}"
_ZONE = r"(?i):\d\d(?:\.\d+)?(?: ?[ap]m)? ?(?:Z|UTC|[-+]\d\d(?::?\d\d)?)$"


class TypedColumns:
    """Converts the columns of one input file to their types in the output."""

    def __init__(self, file: TableFile, layout: Layout) -> None:
        self._file, self._layout = file, layout
        self._used = {c.name: c for c in layout.columns if c.role in ("feature", "label", "weight")}
        self._columns = {} if file.has_types else self._convertible()
        self._spellings = FileSpellings(file, list(self._columns.values()))

    def types(self) -> dict[str, set[pa.DataType]]:
        """Returns the types that each column has in any batch. It reads a text file to its end."""
        found: dict[str, set[pa.DataType]] = {name: set() for name in self._file.names}
        for batch in itertools.islice(self._file.batches(), 1 if self._file.has_types else None):
            for name, types in found.items():
                if pa.string() not in types:
                    types.add(self._typed(batch, name).type)
        return found

    def cast(self, batch: RawBatch, schema: pa.Schema) -> dict[str, pa.Array]:
        """Returns the batch's columns in the types of `schema`, with nulls for those it lacks."""
        columns = {}
        for name, kind in zip(schema.names, schema.types, strict=True):
            if name not in self._file.names:
                columns[name] = pa.nulls(len(batch.rows), kind)
                continue
            values = batch.rows[name] if kind == pa.string() else self._typed(batch, name)
            try:
                columns[name] = values if values.type == kind else values.cast(kind)
            except pa.ArrowException:
                raise DataError(
                    f'{self._file.path} has the column "{name}" as {values.type}, and another '
                    "input file has it in another type. One Parquet file cannot hold both. "
                    "Predict for each file separately, or write a .csv file."
                ) from None
        return columns

    def _convertible(self) -> dict[str, ColumnLayout]:
        sample, columns = sample_of([self._file]), {}
        for name in self._file.names:
            evidence, column = sample.evidence(name), self._used.get(name)
            known = self._layout.by_name.get(name)
            if column is None and not (known and known.is_declared and known.type == "category"):
                kind = infer_type(evidence, self._file.options.missing)
                column = kind and ColumnLayout(name=name, type=kind)
            # A label written as yes and no stays text, to match its predictions.
            if column is None or column.boolean_words not in (None, ("false", "true")):
                continue
            if column.read_as in ("number", "boolean", "datetime"):
                as_read = {"type": column.read_as, "spelled_as": None, "boolean_words": None}
                column = column.model_copy(update={**as_read, "role": "feature"})
                with suppress(DataError):  # What is ambiguous stays text.
                    spellings_in(self._file, {name: evidence}, [column])
                    if name not in self._used and column.type == "datetime":
                        year = self._file.options.last_year or last_year_of(name, evidence)
                        column = column.model_copy(update={"last_year": year})
                    columns[name] = column
        return columns

    def _typed(self, batch: RawBatch, name: str) -> pa.Array:
        raw = batch.rows[name]
        if raw.type != pa.string() or self._file.has_types:
            return raw
        if raw.null_count == len(raw):
            return pa.nulls(len(raw))
        texts, column = cells.as_text(raw), self._columns.get(name)
        if column is None:
            is_empty = not pc.not_equal(texts, "").true_count
            return pa.nulls(len(raw)) if is_empty else raw
        # A stand-in for a missing number, such as -999, is still the user's value.
        markers = pa.array(self._file.options.missing, pa.string())
        words = markers.filter(numbers.parse_numbers(markers, ".").is_null()).to_pylist()
        texts = cells.present(texts, (*cells.MISSING_VALUE, *words))
        if texts.null_count == len(texts):
            return pa.nulls(len(raw))
        if column.type == "number":
            values = self._numbers(texts, batch, column)
        elif column.type == "datetime":
            values = _times(texts, self._spellings.by_column[name].day_first, column.last_year)
        else:
            values = convert_column(texts, column, Layout(), Spelling()).values
        return values if values is not None and values.null_count == texts.null_count else raw

    def _numbers(self, texts: pa.Array, batch: RawBatch, column: ColumnLayout) -> pa.Array | None:
        name, distinct = column.name, texts.unique().drop_null()
        is_passed_through = name not in self._used
        if is_passed_through and self._file.stores_numbers:
            is_written = pc.and_not(texts.is_valid(), batch.stored_numbers(name))
            if is_written.true_count:  # The file itself says that it is text.
                return None
        losing = f"{_CODE}|{_NO_QUANTITY}" if is_passed_through else _CODE
        if pc.match_substring_regex(distinct, losing).true_count or numbers.units_in(distinct):
            return None
        with suppress(pa.ArrowInvalid):
            if not pc.match_substring_regex(distinct, r"[^-\d]").true_count:
                return texts.cast(pa.int64())
        values = numbers.parse_numbers(texts, self._spellings.by_column[name].decimal)
        if (has_point := self._spellings.with_a_point(batch, name)) is not None:
            values = pc.if_else(has_point, numbers.parse_numbers(texts, "."), values)
        return None if is_passed_through and _would_collide(distinct) else values


def output_schema(files: Sequence[TypedColumns], layout: Layout) -> pa.Schema:
    """Returns a schema that can hold the columns of all the files."""
    found: dict[str, set[pa.DataType]] = {}
    for file in files:
        for name, types in file.types().items():
            found.setdefault(name, set()).update(types - {pa.null()})
    known = {column.name: ARROW_TYPES[column.type] for column in layout.columns}
    return pa.schema(
        {name: _common(types or {known.get(name, pa.string())}) for name, types in found.items()}
    )


def _common(types: set[pa.DataType]) -> pa.DataType:
    if pa.date32() in types and any(map(pa.types.is_timestamp, types)):
        types = types - {pa.date32()}
    try:
        schemas = [pa.schema({"column": kind}) for kind in types]
        return pa.unify_schemas(schemas, promote_options="permissive").types[0]
    except pa.ArrowException:
        return pa.string()


def _would_collide(distinct: pa.Array) -> bool:
    """Returns whether two texts, such as 1.1 and 1.10, would become one number."""
    padded = distinct.filter(pc.match_substring_regex(distinct, r"\.\d*[1-9]0+$"))
    return pc.is_in(pc.utf8_rtrim(padded, "0"), distinct).true_count > 0


def _times(texts: pa.Array, day_first: bool | None, last_year: int | None) -> pa.Array | None:
    """Parses dates and times, or returns None if that would lose detail. Offsets become UTC."""
    distinct = texts.unique().drop_null()
    has_zone = pc.match_substring_regex(distinct, _ZONE)
    if has_zone.true_count and has_zone.false_count:
        return None
    zone = "UTC" if has_zone.true_count else None
    if pc.match_substring_regex(distinct, r":\d\d\.\d{4}").true_count:
        for unit in ("us", "ns"):
            with suppress(pa.ArrowInvalid):
                return texts.cast(pa.timestamp(unit, zone))
        return None
    has_time = pc.match_substring(distinct, ":").true_count
    times = dates.parse_dates(texts, day_first, last_year)
    if not has_time and times.equals(pc.floor_temporal(times, unit="day")):
        return times.cast(pa.date32())
    return times.cast(pa.timestamp("ms", zone))
