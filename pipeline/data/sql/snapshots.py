"""Saves a query's result as a Parquet file that is named by a checksum of its unordered rows."""

import hashlib
import json
import tempfile
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from headrace_common import atomic
from headrace_common.progress import watcher
from pipeline.data.sql.connection import AS_WRITTEN, Batches, QueryError
from pipeline.data.sql.databases import connect
from pipeline.data.sql.queries import run_query
from pipeline.data.tables.row_keys import mixed
from pipeline.data.tables.values.cells import plain
from pipeline.workspace.config.data import Data
from pipeline.workspace.records.part_folders import discard, is_whole, seal
from pipeline.workspace.storage.digests import DigestMemo, value_digest

SNAPSHOT_FILE = "query.parquet"
_TEXTS = "headrace.texts"


def keep_snapshot(batches: Batches, span: str | None, parts: Path, memo: DigestMemo) -> Path:
    """Saves the rows under `parts`, and returns the file.

    If the same rows were saved before, that file is kept, so that every later stage stays cached.
    """
    checksum = _Checksum()
    with atomic.scratch_file(parts / SNAPSHOT_FILE) as scratch:
        with closing(batches):
            _write(checksum.passing(map(_storable, batches)), scratch)
        schema = str(pq.read_schema(scratch).remove_metadata())
        folder = parts / value_digest([span, schema, text_columns(scratch), checksum.value])
        if not is_whole(folder, memo):
            discard(folder)
            with atomic.writing_folder(folder) as draft:
                scratch.rename(draft / SNAPSHOT_FILE)
            seal(folder)
    return folder / SNAPSHOT_FILE


@contextmanager
def rows_of(query: str, data: Data, folder: str | None = None) -> Iterator[Path]:
    """Runs another query on the config's database, and yields a temporary file of its result."""
    with tempfile.TemporaryDirectory(prefix="headrace-") as scratch:
        # These two settings describe the files that the model is trained on.
        other = data.model_copy(update={"columns": None, "sheet": None})
        with connect(data.database, folder or data.query_folder, other) as connection:
            batches = map(_storable, run_query(connection, query))
            _write(batches, path := Path(scratch, SNAPSHOT_FILE))
        yield path


def text_columns(snapshot: Path) -> list[str]:
    return json.loads(pq.read_metadata(snapshot).metadata[_TEXTS.encode()])


def texts_of(rows: pa.RecordBatch) -> set[str]:
    """Returns the columns whose type in the database is text."""
    kinds = (pa.string(), pa.large_string())
    return {
        field.name
        for field in rows.schema
        if field.metadata != AS_WRITTEN and not pa.types.is_nested(field.type)
        if getattr(field.type, "value_type", field.type) in kinds
    }


def _storable(rows: pa.RecordBatch) -> pa.RecordBatch:
    """Converts intervals to seconds, because Parquet has no such type."""
    for index, field in enumerate(rows.schema):
        if field.type == pa.month_day_nano_interval():
            rows = rows.set_column(index, field.name, plain(rows[index]))
        elif "month_day_nano_interval" in str(field.type):
            raise QueryError(f'the column "{field.name}" has nested intervals. Leave it out.')
    return rows


def _write(batches: Iterable[pa.RecordBatch], path: Path) -> None:
    """Writes the batches to Parquet, each in a thread while the next is fetched."""
    with ExitStack() as stack:
        writer, texts, count, written = None, set[str](), 0, None
        for rows in batches:
            if writer is None:
                schema = pa.schema((field.name, field.type) for field in rows.schema)
                writer = stack.enter_context(pq.ParquetWriter(path, schema, write_statistics=False))
                pool, texts = stack.enter_context(ThreadPoolExecutor(1)), texts_of(rows)
            if len(rows):
                texts, count = texts & texts_of(rows), count + len(rows)
                if written:
                    written.result()
                written = pool.submit(
                    writer.write_batch, pa.record_batch(rows.columns, schema=schema)
                )
                watcher().advanced(count, None, f"{count:,} rows")
        if written:
            written.result()
        assert writer, "A connection gives at least one batch."
        writer.add_key_value_metadata({_TEXTS: json.dumps(sorted(texts))})


class _Checksum:
    """The sum of the rows' hashes, which does not depend on their order."""

    def __init__(self) -> None:
        self.value = 0

    def passing(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for rows in batches:
            hashes = np.ones(len(rows), np.uint64)
            for column in rows.columns if len(rows) else ():
                hashes = mixed(hashes + _bits(column))
            self.value = (self.value + int(hashes.sum())) % 2**64
            yield rows


def _bits(cells: pa.Array) -> np.ndarray:
    from pandas.util import hash_array

    if pa.types.is_primitive(cells.type) and cells.type.bit_width in (32, 64):
        whole = cells.view(pa.int64() if cells.type.bit_width == 64 else pa.int32())
        return whole.cast(pa.int64()).fill_null(-(2**62) - 12_345).to_numpy().view(np.uint64)
    if pa.types.is_nested(cells.type):
        cells = pa.array([hashlib.sha256(repr(v).encode()).hexdigest() for v in cells.to_pylist()])
    is_bytes = "binary" in str(cells.type)
    encoded = (cells if is_bytes else cells.cast(pa.string())).dictionary_encode()
    values = encoded.dictionary.to_numpy(zero_copy_only=False)
    hashes = np.append(hash_array(values, categorize=False), np.uint64(0))
    return hashes[encoded.indices.fill_null(-1).to_numpy()]
