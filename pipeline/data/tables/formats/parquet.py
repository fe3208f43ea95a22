"""Parquet files."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from headrace_common.errors import DataError
from pipeline.data.files import Section
from pipeline.data.tables.formats.raw import RawBatch, TableFile
from pipeline.workspace.config.data import ReadOptions

SECTION_ROWS = 2**19

_BATCH_ROWS = 65_536
_SPREAD_GROUPS = 8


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
        return self._batches(None, _BATCH_ROWS)

    def sections(self) -> list[Section]:
        metadata, sections, start, first, rows = pq.read_metadata(self.path), [], 0, 1, 0
        for end in range(1, metadata.num_row_groups + 1):
            rows += metadata.row_group(end - 1).num_rows
            if rows >= SECTION_ROWS or end == metadata.num_row_groups:
                sections.append(Section(start, end, first))
                start, first, rows = end, first + rows, 0
        return sections if len(sections) > 1 else []

    def batches_in(self, section: Section) -> Iterator[RawBatch]:
        groups = list(range(section.start, section.end))
        return self._batches(groups, _BATCH_ROWS, section.first_place)

    def spread(self) -> tuple[Iterable[RawBatch], float]:
        metadata = pq.read_metadata(self.path)
        if (count := metadata.num_row_groups) < _SPREAD_GROUPS or metadata.num_rows < 2**18:
            return super().spread()
        groups = [index * (count - 1) // (_SPREAD_GROUPS - 1) for index in range(_SPREAD_GROUPS)]
        starts = [b for group in groups for b in islice(self._batches([group], 2**13), 1)]
        return starts, sum(len(batch.rows) for batch in starts) / metadata.num_rows

    def _batches(self, groups: list[int] | None, size: int, first: int = 1) -> Iterator[RawBatch]:
        try:
            # Spark's timestamps would overflow as nanoseconds, where 9999-12-31 means "never".
            options = {"buffer_size": 2**20, "coerce_int96_timestamp_unit": "us"}
            with pq.ParquetFile(self.path, **options) as file:
                batches = file.iter_batches(size, groups, use_threads=False)
                if not file.metadata.num_rows:  # Its columns still have their types.
                    batches = [pa.RecordBatch.from_pylist([], file.schema_arrow)]
                for batch in batches:
                    rows = batch.select(self._kept).rename_columns(self.names)
                    yield RawBatch(rows, partial(np.arange, first, first + len(rows)))
                    first += len(rows)
        except (pa.ArrowException, OSError) as error:
            raise self._damaged(error) from None

    def _damaged(self, error: Exception) -> DataError:
        return DataError(f"{self.path} is not a whole Parquet file: {error}")
