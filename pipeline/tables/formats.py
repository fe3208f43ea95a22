"""Picks the reader for a file, by its first bytes where they tell, and else by its name."""

import re
from pathlib import Path

from pipeline.config.data import ReadOptions
from pipeline.tables.delimited import DelimitedFile
from pipeline.tables.json_lines import JsonLinesFile
from pipeline.tables.parquet import ParquetFile
from pipeline.tables.raw import TableFile
from pipeline.tables.streams import COMPRESSED_SUFFIXES, blocks
from pipeline.tables.tfrecords import ExampleFile, starts_a_record
from pipeline.tables.workbook import WorkbookFile
from trainer_module.errors import DataError

_OLD_EXCEL = b"\xd0\xcf\x11\xe0"


def open_table(path: Path, options: ReadOptions) -> TableFile:
    suffix = Path(path.stem if path.suffix in COMPRESSED_SUFFIXES else path).suffix.lower()
    if suffix in (".xlsx", ".xlsm"):
        return WorkbookFile(path, options)
    start = next(blocks(path), b"")
    if start.startswith(_OLD_EXCEL):
        raise DataError(f"{path} is in Excel's old format. Save it as xlsx or CSV.")
    if start and suffix in (".parquet", ".pq"):
        return ParquetFile(path, options)
    if starts_a_record(start):
        return ExampleFile(path, options)
    if suffix in (".jsonl", ".ndjson", ".json") or re.match(rb'\s*\{\s*"', start):
        return JsonLinesFile(path, options)
    return (ParquetFile if start.startswith(b"PAR1\x15") else DelimitedFile)(path, options)
