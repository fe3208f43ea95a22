"""Writes batches of rows in the format that a file's name asks for."""

import json
import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from headrace_common.errors import ConfigError, DataError
from pipeline.serving.batch.time_texts import with_time_texts

Write = Callable[[pa.RecordBatch], None]
Writer = Callable[[Path], AbstractContextManager[Write]]

# What a spreadsheet would run. A sign before a number, or before plain words, starts no formula.
_FORMULA = r"^[\t\r ]*(?:[=@].|[-+].*[(!|=])"


def writer_for(path: Path, metadata: dict[str, str]) -> Writer:
    """Returns the writer for the path's suffix. Only Parquet stores the `metadata`."""
    writers: dict[str, Writer] = {
        ".csv": partial(_delimited, separator=","),
        ".tsv": partial(_delimited, separator="\t"),
        ".jsonl": _json_lines,
        ".parquet": partial(_parquet, metadata=metadata),
    }
    if path.suffix.lower() not in writers:
        raise ConfigError(
            f"Cannot tell the format of {path}. Its name must end in one of {', '.join(writers)}."
        )
    return writers[path.suffix.lower()]


def holds_lists(path: Path) -> bool:
    return path.suffix.lower() not in (".csv", ".tsv")


def keeps_types(path: Path) -> bool:
    return path.suffix.lower() == ".parquet"


def json_lines(rows: pa.RecordBatch) -> Iterator[str]:
    for values in zip(*map(_python_values, rows.columns), strict=True):
        row = dict(zip(rows.schema.names, values, strict=True))
        finite = {
            k: None if isinstance(v, float) and not math.isfinite(v) else v for k, v in row.items()
        }
        yield json.dumps(finite, ensure_ascii=False, default=_as_json)


def _python_values(column: pa.Array) -> list[Any]:
    if column.type == pa.float32():  # By way of text, so that it is 0.1 and not 0.10000000149.
        column = column.cast(pa.string()).cast(pa.float64())
    column, times = with_time_texts(column)
    values: list[Any] = column.to_pylist()
    if times is None:
        return values
    return [time or value for time, value in zip(times.to_pylist(), values, strict=True)]


@contextmanager
def _delimited(path: Path, separator: str) -> Iterator[Write]:
    with path.open("wb") as file:

        def write(rows: pa.RecordBatch) -> None:
            if not file.tell():
                names = _as_cells(pa.array(rows.schema.names), separator).to_pylist()
                file.write((separator.join(names) + "\n").encode())
            if len(rows):
                cells = [_as_cells(column, separator) for column in rows.columns]
                lines = pc.binary_join_element_wise(*cells, separator)
                text = pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "\n")
                file.write(text[0].as_buffer())
                file.write(b"\n")

        yield write


@contextmanager
def _json_lines(path: Path) -> Iterator[Write]:
    with path.open("w", encoding="utf-8") as file:
        yield lambda rows: file.writelines(line + "\n" for line in json_lines(rows))


@contextmanager
def _parquet(path: Path, metadata: dict[str, str]) -> Iterator[Write]:
    with ExitStack() as stack:
        writer = None

        def write(rows: pa.RecordBatch) -> None:
            nonlocal writer
            schema = rows.schema.with_metadata(metadata)
            writer = writer or stack.enter_context(pq.ParquetWriter(path, schema))
            try:
                writer.write_batch(rows.cast(writer.schema))
            except pa.ArrowException as error:
                raise DataError(
                    f"The input files' types differ, which Parquet cannot hold: {error}"
                ) from None

        yield write


def _as_cells(column: pa.Array, separator: str) -> pa.Array:
    """Formats a column as CSV cells. Arrow's own writer would quote every string."""
    if column.type == pa.large_binary():  # TFRecords have text in this type, but images too.
        with suppress(pa.ArrowInvalid):
            column = column.cast(pa.string())
    if pa.types.is_nested(column.type) or column.type in (pa.binary(), pa.large_binary()):
        column = pa.array(
            [json.dumps(v, ensure_ascii=False, default=_as_json) for v in column.to_pylist()],
            pa.string(),
        )
    column, times = with_time_texts(column)
    texts = pc.coalesce(column.cast(pa.string()), *([] if times is None else [times]), "")
    if pa.types.is_floating(column.type) or pa.types.is_integer(column.type):
        return texts
    if not pc.match_substring_regex(texts, rf'["\r\n{separator}]|{_FORMULA}').true_count:
        return texts
    texts = pc.replace_substring_regex(texts, f"({_FORMULA})", r"'\1", max_replacements=1)
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(texts, '"', '""'), '"', "")
    return pc.if_else(pc.match_substring_regex(texts, rf'["\r\n{separator}]'), quoted, texts)


def _as_json(value: Any) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return value.isoformat() if hasattr(value, "isoformat") else str(value)
