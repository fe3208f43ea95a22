"""Picks the reader for a file, by its first bytes where they tell, and else by its name."""

import functools
import re
from pathlib import Path

from headrace_common.errors import DataError
from pipeline.data.files import InputFile
from pipeline.data.tables.formats.delimited import DelimitedFile
from pipeline.data.tables.formats.json_documents import JsonDocument, is_a_document
from pipeline.data.tables.formats.json_lines import JsonLinesFile
from pipeline.data.tables.formats.parquet import ParquetFile
from pipeline.data.tables.formats.partitions import Partition
from pipeline.data.tables.formats.raw import TableFile
from pipeline.data.tables.formats.streams import COMPRESSED_SUFFIXES, blocks, text_blocks
from pipeline.data.tables.formats.tfrecords import ExampleFile, starts_a_record
from pipeline.workspace.config.data import ReadOptions
from pipeline.workspace.storage.digests import settled_stamp

_OLD_EXCEL = b"\xd0\xcf\x11\xe0"


def open_input(file: InputFile, options: ReadOptions) -> TableFile:
    """Opens a file, and adds the columns that its partition folders give it."""
    stamp = settled_stamp(file.path) if file.path.suffix in (".csv", ".tsv") else None
    table = (
        _open_cached(file.path, options.model_dump_json(), stamp)
        if stamp
        else open_table(file.path, options)
    )
    return Partition(table, file.facts) if file.facts and table.names else table


@functools.lru_cache(maxsize=2**15)
def _open_cached(path: Path, options: str, _stamp: tuple[int, ...]) -> TableFile:
    """Caches open files: a run opens each three times, and finding a header is slow."""
    return open_table(path, ReadOptions.model_validate_json(options))


def open_table(path: Path, options: ReadOptions) -> TableFile:
    suffix = Path(path.stem if path.suffix in COMPRESSED_SUFFIXES else path).suffix.lower()
    if suffix in (".xlsx", ".xlsm"):
        from pipeline.data.tables.formats.workbook import WorkbookFile

        return WorkbookFile(path, options)
    start = next(blocks(path), b"")
    if start.startswith(_OLD_EXCEL):
        raise DataError(f"{path} is in Excel's old format. Save it as xlsx or CSV.")
    if start and suffix in (".parquet", ".pq"):
        return ParquetFile(path, options)
    if starts_a_record(start):
        return ExampleFile(path, options)
    if suffix in (".jsonl", ".ndjson", ".json") or re.match(rb'\s*(\[\s*)?\{\s*"', start):
        text = next(text_blocks(path, options.encoding, {}), b"")
        has_lines = suffix in (".jsonl", ".ndjson") and not text.lstrip().startswith(b"[")
        is_document = not has_lines and is_a_document(text)
        return (JsonDocument if is_document else JsonLinesFile)(path, options)
    return (ParquetFile if start.startswith(b"PAR1\x15") else DelimitedFile)(path, options)
