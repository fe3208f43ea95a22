"""Sorts more rows than fit in memory."""

import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq


def descending(batches: Iterable[pa.RecordBatch], key: str) -> Iterator[pa.RecordBatch]:
    """Yields the rows from the highest `key` down. Nulls come last, and ties keep their order."""
    import duckdb

    with tempfile.TemporaryDirectory(prefix="headrace-") as scratch:
        path, writer = Path(scratch, "rows.parquet"), None
        for rows in batches:
            # DuckDB would take `Rate` and `rate` for one name.
            schema, numbered = (
                rows.schema,
                rows.rename_columns([f"c{n}" for n in range(rows.num_columns)]),
            )
            writer = writer or pq.ParquetWriter(path, numbered.schema)
            writer.write_batch(numbered)
        if writer is None:
            return
        writer.close()
        with duckdb.connect(config={"memory_limit": "1GB", "temp_directory": scratch}) as database:
            order = f"c{schema.get_field_index(key)} desc nulls last, file_row_number"
            source = "read_parquet(?, file_row_number = true)"
            query = f"select * exclude file_row_number from {source} order by {order}"
            for rows in database.execute(query, [str(path)]).to_arrow_reader(65_536):
                yield rows.rename_columns(schema.names).cast(schema)
