"""Parquet files."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from pipeline.config.data import ReadOptions
from pipeline.tables.raw import RawBatch, TableFile
from trainer_module.errors import DataError

_BATCH_ROWS = 65_536


class ParquetFile(TableFile):
    has_types = True

    def __init__(self, path: Path, options: ReadOptions) -> None:
        super().__init__(path, options)
        try:
            stored = pq.read_schema(path).names
        except (pa.ArrowException, OSError) as error:
            raise self._damaged(error) from None
        # pandas stores an unnamed index under such a name.
        self._kept = [i for i, name in enumerate(stored) if not name.startswith("__index_level_")]
        self.names = self.checked_names([stored[index] for index in self._kept])

    def batches(self) -> Iterator[RawBatch]:
        first = 1
        try:
            with pq.ParquetFile(self.path, buffer_size=2**20) as file:
                batches = file.iter_batches(_BATCH_ROWS, use_threads=False)
                if not file.metadata.num_rows:  # Its columns still have their types.
                    batches = [pa.RecordBatch.from_pylist([], file.schema_arrow)]
                for batch in batches:
                    rows = batch.select(self._kept).rename_columns(self.names)
                    yield RawBatch(rows, partial(range, first, first + len(rows)))
                    first += len(rows)
        except (pa.ArrowException, OSError) as error:
            raise self._damaged(error) from None

    def _damaged(self, error: Exception) -> DataError:
        return DataError(f"{self.path} is not a whole Parquet file: {error}")
