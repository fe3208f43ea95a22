"""Where each example came from. It is kept beside the shards, whose content alone is cached."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from pipeline.records.inputs import path_on_record
from pipeline.storage.mirror import fetch

PLACE = "__place__"
"""The column with each row's line, until the row is written."""
ORIGINS_FOLDER = "origins"


def origins_writer(path: Path, input_file: Path) -> pq.ParquetWriter:
    path.parent.mkdir(exist_ok=True)
    schema = pa.schema({PLACE: pa.int64()}, {"file": path_on_record(input_file)})
    encoding = {PLACE: "DELTA_BINARY_PACKED"}
    return pq.ParquetWriter(path, schema, use_dictionary=False, column_encoding=encoding)


def origins_of(examples: Path, shard: str, start: int, count: int) -> dict[str, pa.Array]:
    """The "file" and "line" of some rows of a shard. Images have none: they name their own."""
    fetch(path := examples / ORIGINS_FOLDER / shard)
    if not path.exists():
        return {}
    with pq.ParquetFile(path) as stored:
        sizes = [stored.metadata.row_group(i).num_rows for i in range(stored.num_row_groups)]
        group = int(np.searchsorted(np.cumsum(sizes), start, side="right"))
        lines = stored.read_row_group(group)[PLACE].slice(start - sum(sizes[:group]), count)
        file = pa.repeat(stored.schema_arrow.metadata[b"file"].decode(), count)
    return {"file": file, "line": lines.combine_chunks()}
