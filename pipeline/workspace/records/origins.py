"""The file and line of each example. They are kept beside the shards, outside the cache key."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from pipeline.workspace.records.input_files import path_on_record
from pipeline.workspace.storage.mirror import fetch

FILE, PLACE = "__file__", "__place__"
"""The columns that carry each row's file and line until the row is written."""
ORIGINS_FOLDER = "origins"

_FILES = pa.dictionary(pa.int32(), pa.string())


def with_origins(
    rows: pa.RecordBatch, files: Sequence[Path], owners: np.ndarray | None, places: np.ndarray
) -> pa.RecordBatch:
    owners = np.zeros(len(rows), np.int32) if owners is None else owners
    names = pa.DictionaryArray.from_arrays(owners, list(map(path_on_record, files)))
    return rows.append_column(FILE, names).append_column(PLACE, pa.array(places, pa.int64()))


def origins_writer(path: Path) -> pq.ParquetWriter:
    path.parent.mkdir(exist_ok=True)
    schema = pa.schema({FILE: _FILES, PLACE: pa.int64()})
    encoding = {PLACE: "DELTA_BINARY_PACKED"}
    return pq.ParquetWriter(path, schema, use_dictionary=[FILE], column_encoding=encoding)


def origins_of(examples: Path, shard: str, start: int, count: int) -> dict[str, pa.Array]:
    """Returns the "file" and "line" of some rows of a shard. Images have neither."""
    fetch(path := examples / ORIGINS_FOLDER / shard)
    if not path.exists():
        return {}
    with pq.ParquetFile(path) as stored:
        sizes = [stored.metadata.row_group(i).num_rows for i in range(stored.num_row_groups)]
        group = int(np.searchsorted(np.cumsum(sizes), start, side="right"))
        rows = stored.read_row_group(group).slice(start - sum(sizes[:group]), count)
    file = rows[FILE].cast(pa.string())
    return {"file": file.combine_chunks(), "line": rows[PLACE].combine_chunks()}
