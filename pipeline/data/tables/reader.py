"""Reads one file by a layout, giving typed rows and the bad rows that do not fit it."""

import difflib
import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from headrace_common.errors import DataError, listing
from pipeline.data.files import Section
from pipeline.data.remarks import Remarks
from pipeline.data.source import Chunk
from pipeline.data.tables.formats.raw import CellKind, RawBatch, TableFile, text_batch
from pipeline.data.tables.sample import plain_or_refuse, uncomputed
from pipeline.data.tables.spellings import FileSpellings
from pipeline.data.tables.units import with_percent_signs
from pipeline.data.tables.values import cells, dates, numbers, tags, zones
from pipeline.data.tables.values.cells import Converted, Spelling, as_text, plain
from pipeline.workspace.records.layout import ColumnLayout, Layout


def read(
    file: TableFile, layout: Layout, for_prediction: bool = False, section: Section | None = None
) -> Iterator[Chunk]:
    """Yields the chunks of a file, or of one section of it.

    With `for_prediction`, only the features are read. Empty rows are then kept, except for those
    that a spreadsheet leaves below its table.
    """
    columns = require_columns(file, layout, for_prediction)
    spellings = FileSpellings(file, columns)
    batch = None
    for batch in file.batches_in(section) if section else file.batches():
        yield _convert(file, batch, layout, columns, spellings, for_prediction)
    if batch is None and for_prediction:  # The output of a header alone has its columns too.
        batch = RawBatch(text_batch([], file.names), list)
        yield _convert(file, batch, layout, columns, spellings, for_prediction)


def require_alike(files: Sequence[TableFile]) -> None:
    """Refuses a file whose columns are unlike the others', such as a data dictionary."""
    if len({frozenset(file.names) for file in files}) < 2:
        return
    headers = Counter(frozenset(file.names) for file in files if file.names)
    sizes = {frozenset(file.names): file.path.stat().st_size for file in files}
    usual = max(headers, key=lambda names: (headers[names], sizes[names]), default=frozenset())
    for file in files:
        if (
            file.names
            and len(usual.intersection(file.names)) < min(len(usual), len(file.names)) / 2
        ):
            theirs = listing(next(f.names for f in files if frozenset(f.names) == usual))
            raise DataError(
                f"{file.path} differs from the other files: it has the columns "
                f"{listing(file.names)}, and they have {theirs}. To leave it out, start its name "
                "with _, or make data.path a pattern that only they match, such as part-*.csv."
            )


def require_columns(file: TableFile, layout: Layout, for_prediction: bool) -> list[ColumnLayout]:
    """Returns the layout's columns to read, and refuses a file that lacks one."""
    columns = [c for c in layout.columns if c.role == "feature" or not for_prediction]
    for column in columns:
        if file.names and column.name not in file.names and not column.is_optional:
            others = {name.lower(): name for name in file.names if name not in layout.by_name}
            near = difflib.get_close_matches(column.name.lower(), others, n=1)
            hint = f' It has "{others[near[0]]}", which may be a misspelling.' if near else ""
            if not for_prediction and column.role == "feature":
                hint += " If only some files have it, list it in data.ignore."
            raise DataError(f'{file.path} has no column "{column.name}".{hint}')
    return columns


def convert_column(
    raw: pa.Array, column: ColumnLayout, layout: Layout, spelling: Spelling, strict: bool = False
) -> Converted:
    """Converts raw cells to the column's type, and marks those that do not fit.

    `strict` is for training. A row is then also bad if it lacks its weight or its split's time.
    """
    if column.tags:
        return tags.convert(raw, column.tags, layout.label_map, layout.options.missing)
    if column.role == "label" and layout.label_map:
        raw = mapped(raw, layout.label_map)
    refuse_codes = strict and not column.is_declared
    as_read = column.model_copy(update={"type": column.read_as})
    done = cells.convert(raw, as_read, spelling, layout.options.missing, refuse_codes)
    values, is_bad = done.values, done.is_bad
    if column.zone and column.read_as == "datetime" and not (strict and column.zone in zones.WORDS):
        given = cells.as_text(raw) if raw.type == pa.string() else cells.plain(raw)
        values, in_doubt = zones.on_the_same_clock(given, values, column.zone, spelling.day_first)
        is_bad = pc.or_(is_bad, in_doubt)
    if column.boolean_words:
        values = pc.if_else(values, column.boolean_words[1], column.boolean_words[0])
    elif column.read_as != column.type:
        values = cells.as_text(values)
    elif strict and (column.role == "weight" or column.name == layout.split.time):
        is_negative = pc.less(values, 0) if column.role == "weight" else False
        is_bad = pc.or_kleene(values.is_null(), is_negative)
    elif (
        column.role == "label" and layout.needs.least_label is not None and column.type == "number"
    ):
        is_bad = pc.or_(is_bad, pc.less(values, layout.needs.least_label).fill_null(False))
    return Converted(values, is_bad, done.without_value)


def _convert(
    file: TableFile,
    batch: RawBatch,
    layout: Layout,
    columns: Sequence[ColumnLayout],
    spellings: FileSpellings,
    for_prediction: bool,
) -> Chunk:
    converted, for_keys, remarks = {}, {}, Remarks(batch.omissions.copy(), dict(file.assumptions))
    for column in columns:
        name, raw = column.name, _raw_column(file, batch, column)
        spellings.review(column, raw)
        convert = partial(convert_column, raw, column, layout, strict=not for_prediction)
        done, has_point = convert(spellings.by_column[name]), spellings.with_a_point(batch, name)
        if has_point is not None:
            pointed = convert(Spelling("."))
            done = done._replace(
                values=pc.if_else(has_point, pointed.values, done.values),
                is_bad=pc.if_else(has_point, pointed.is_bad, done.is_bad),
            )
        if done.without_value:
            what = f'infinities, errors and words for "missing" in the column "{name}"'
            remarks.omissions[what] += done.without_value
        if column.role == "identifier" and name not in (*layout.split.by, layout.split.time):
            what = f'unreadable values of the identifier "{name}"'
            remarks.omissions[what] += done.is_bad.true_count
            done = done._replace(is_bad=pa.repeat(False, len(raw)))
        converted[name] = done
        is_respelled = (
            has_point is not None or spellings.for_keys[name] != spellings.by_column[name]
        )
        if is_respelled and name in layout.key_columns and not for_prediction:
            for_keys[name] = pc.coalesce(convert(spellings.for_keys[name]).values, done.values)
    values = {name: done.values for name, done in converted.items()}
    rows = pa.RecordBatch.from_pydict(values)
    hashed = pa.RecordBatch.from_pydict(values | for_keys) if for_keys else None
    dropped = are_empty(batch.rows)
    if for_prediction:
        dropped = np.logical_and.accumulate(dropped[::-1])[::-1] & file.may_end_in_empty_rows
    bad_rows = list(batch.malformed)
    troubled = [column for column in columns if converted[column.name].is_bad.true_count]
    places = batch.places() if troubled else ()
    for column in troubled:
        indices = np.flatnonzero(converted[column.name].is_bad.to_numpy(False) & ~dropped)
        dropped[indices] = True
        for index, row in zip(indices.tolist(), _shown(batch.rows.take(indices)), strict=True):
            content = json.dumps(row, default=str, ensure_ascii=False)
            reason = reason_against(row[column.name], column, spellings.by_column[column.name])
            bad_rows.append(file.bad_row(int(places[index]), reason, content, column.name))
    if dropped.any():
        kept = np.flatnonzero(~dropped)
        rows, batch, hashed = rows.take(kept), batch.taken(kept), hashed and hashed.take(kept)
    return Chunk(
        rows, bad_rows, batch.rows, remarks, hashed, batch.kinds, batch.places, [file.path]
    )


def _shown(rows: pa.RecordBatch) -> list[dict[str, object]]:
    """Returns rows for a message. Times become text, because Python has no infinite datetime."""
    columns = [as_text(plain(c)) if pa.types.is_temporal(c.type) else c for c in rows.columns]
    return pa.RecordBatch.from_arrays(columns, rows.schema.names).to_pylist()


def _raw_column(file: TableFile, batch: RawBatch, column: ColumnLayout) -> pa.Array:
    rows = batch.rows
    try:
        if batch.kinds and batch.are(column.name, CellKind.UNCOMPUTED).true_count:
            raise DataError(f'The column "{column.name}" {uncomputed(file)}')
        if column.name in rows.schema.names and column.type == "array":
            encoded = cells.encoded_arrays(rows[column.name], column.dtype)
            return rows[column.name] if encoded is None else encoded
        if column.name in rows.schema.names:
            if column.role == "label" and tags.are_lists(rows[column.name]):
                return tags.printed(rows[column.name])
            shown = with_percent_signs(batch, column.name) if column.unit == "%" else None
            return shown or plain_or_refuse(file, column.name, rows[column.name])
    except DataError:
        if column.role != "ignored":
            raise
    return pa.nulls(len(rows), pa.string())


def are_empty(rows: pa.RecordBatch) -> np.ndarray:
    empty = np.ones(len(rows), bool)
    for column in rows.columns:
        if not empty.any():
            break
        if column.type == pa.string():
            column = cells.present(pc.utf8_trim_whitespace(column), [""])
        empty &= column.is_null().to_numpy(False)
    return empty


def mapped(raw: pa.Array, mapping: Mapping[str, str]) -> pa.Array:
    """Returns the cells as text, with the replacements of `data.label_map`."""
    texts = cells.as_text(cells.plain(raw))
    places = pc.index_in(texts, pa.array(mapping.keys(), pa.string()))
    return pc.coalesce(pa.array(mapping.values(), pa.string()).take(places), texts)


def reason_against(cell: object, column: ColumnLayout, spelling: Spelling) -> str:
    """Explains why `convert_column` marked this cell as bad."""
    text = "" if cell is None else str(cell).strip()
    shown = f'"{text[:60]}{"…" if len(text) > 60 else ""}"'
    if column.role == "weight":
        return f"{shown} is not a weight of 0 or more"
    if column.tags:
        return f"{shown} is not a list of tags"
    if column.type == "array":
        items = "strings" if column.holds_bytes else "numbers"
        return f"{shown} is not a list of {f'{column.shape[0]} ' if column.shape[0] else ''}{items}"
    if column.read_as == "boolean":
        return f"{shown} is not true or false"
    if column.read_as == "datetime":
        if column.zone and dates.parse_dates(pa.array([text]), spelling.day_first)[0].is_valid:
            return f"{shown} {zones.doubt_about(column.zone)}"
        order = {True: " with the day first", False: " with the month first", None: ""}
        return f"{shown} is not a date{order[spelling.day_first]}"
    if (
        column.role == "label"
        and numbers.parse_numbers(pa.array([text]), spelling.decimal).null_count == 0
        and text[0] in "-("
    ):
        return f"{shown} is negative, which task.objective does not allow"
    if numbers.are_codes(pa.array([text]))[0].as_py():
        return f"{shown} would lose digits as a number"
    if not column.clock and re.fullmatch(r"[-+]?[\d.]+[eE]\+?\d{2,}", text):
        return f"{shown} is too large"
    kind = "a time of day or a duration" if column.clock else "a number"
    return f"{shown} is not {kind}{f' of {column.suffix}' if column.suffix else ''}"
