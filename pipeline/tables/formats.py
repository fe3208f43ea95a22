"""Picks the reader for a file."""

from pathlib import Path

from pipeline.config.data import ReadOptions
from pipeline.tables.delimited import DelimitedFile
from pipeline.tables.parquet import ParquetFile
from pipeline.tables.raw import TableFile
from pipeline.tables.streams import COMPRESSED_SUFFIXES, blocks


def open_table(path: Path, options: ReadOptions) -> TableFile:
    suffix = Path(path.stem if path.suffix in COMPRESSED_SUFFIXES else path).suffix.lower()
    start = next(blocks(path), b"")
    if start.startswith(b"PAR1") or (start and suffix in (".parquet", ".pq")):
        return ParquetFile(path, options)
    return DelimitedFile(path, options)
