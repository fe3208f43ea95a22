"""What ExampleGen tells the later stages about the examples that it wrote."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Literal, Self, get_args

import pyarrow as pa
import pyarrow.parquet as pq

from headrace_common.base_models import Record

TableType = Literal["number", "category", "text", "datetime", "boolean"]
ColumnType = Literal[TableType, "image", "array", "categories"]
"""An image is JPEG or PNG bytes, an array is as `arrays.encode` gives it."""
Role = Literal["feature", "label", "target", "weight", "measure", "identifier", "ignored"]
"""A target is part of the truth beside the label. A measure, such as a width, is only validated."""

SPLITS = ("train", "eval", "test")
GAP = "gap"
"""The split of the rows just before `test`, which only a refit learns from."""
DEFAULT_SOURCE = "data"
ROW_KEY = "__row_key__"
"""The column with each row's 64-bit hash. Duplicates, and rows of one group, share it."""
SOURCE = "__source__"
"""The column with the name of each row's data source."""

_BUNDLE_ROWS, _BUNDLE_BYTES = 65_536, 8 * 2**20

ARROW_TYPES: dict[ColumnType, pa.DataType] = {
    "number": pa.float64(),
    "category": pa.string(),
    "text": pa.string(),
    "datetime": pa.timestamp("ms"),
    "boolean": pa.bool_(),
    "image": pa.large_binary(),
    "array": pa.large_binary(),
    "categories": pa.list_(pa.string()),
}


class Column(Record):
    name: str
    type: ColumnType
    role: Role = "feature"
    dtype: str | None = None
    """Of an array."""
    shape: list[int | None] = []
    """Of an array, with None where rows may differ."""
    offset: float = 0.0
    """Of a number that float32 would blur. The model takes it as float64, and subtracts this."""
    is_exact: bool = False
    """Of such a number: whether Transform also gets what the rounding to float32 left over."""
    is_hidden: bool = False
    """Of a feature that only derived columns are made from. The model does not see it."""
    levels: tuple[float, float] | None = None
    """Of an image with 16 bits: the values for black and for white."""
    band_levels: list[tuple[float, float]] = []
    """Of an image with more than three bands: those values for each band. Such an image is stored
    as an array of float32, with the shape (height, width, bands)."""

    @property
    def bands(self) -> int:
        return len(self.band_levels) or 3

    @property
    def is_plain(self) -> bool:
        return self.type in get_args(TableType)


class Label(Record):
    """The label, as the train split has it. It has classes, or else a mean and a deviation."""

    name: str = ""
    """Empty for data that has no label."""
    class_counts: dict[str, int] = {}
    codes: dict[str, int] = {}
    """The number that stands for each class in the user's files, where they have such numbers."""
    mean: float = 0.0
    deviation: float = 1.0

    @property
    def classes(self) -> list[str]:
        return list(self.class_counts)


class Shard(Record):
    split: str
    source: str
    file: str
    rows: int
    span: str | None = None
    is_newest_span: bool = False


class Dataset(Record):
    columns: list[Column]
    label: Label
    shards: list[Shard] = []
    largest: dict[str, list[int]] = {}
    """For each array column, the greatest length of each axis."""
    empty_columns: list[str] = []
    """The features that have no value in the train split. Transform tells `preprocess` of them."""

    @classmethod
    def of_examples(cls, examples: Path) -> Self:
        return cls.read(examples / "dataset.json")

    def features(self, *types: ColumnType) -> list[Column]:
        """The columns that the model learns from: all of them, or those of the given types."""
        features = [column for column in self.columns if column.role == "feature"]
        return [column for column in features if not types or column.type in types]

    @property
    def used_columns(self) -> list[Column]:
        """Those that a task's preprocessing gets."""
        return [c for c in self.columns if c.role in ("feature", "label", "target", "weight")]

    @property
    def validated_columns(self) -> list[Column]:
        return [column for column in self.columns if column.role not in ("identifier", "ignored")]

    def column(self, name: str) -> Column:
        return next(column for column in self.columns if column.name == name)

    @property
    def weight(self) -> str | None:
        return next((column.name for column in self.columns if column.role == "weight"), None)

    @property
    def splits(self) -> list[str]:
        """The three splits, then the named validation sets."""
        return list(dict.fromkeys([*SPLITS, *(shard.split for shard in self.shards)]))

    def with_all_rows(self) -> Self:
        """For a refit. The eval split stays, but only to be logged: nothing is chosen by it."""
        moved = [s for s in self.shards if s.split in ("eval", GAP, "test")]
        kept = [s for s in self.shards if s.split not in (GAP, "test")]
        shards = kept + [shard.model_copy(update={"split": "train"}) for shard in moved]
        return self.model_copy(update={"shards": shards})

    def sources(self, split: str) -> list[str]:
        return sorted({shard.source for shard in self.shards_of(split)})

    def shards_of(self, split: str, source: str | None = None) -> list[Shard]:
        return [s for s in self.shards if s.split == split and source in (None, s.source)]

    def rows(self, split: str, source: str | None = None) -> int:
        return sum(shard.rows for shard in self.shards_of(split, source))


class RowGroup(Record):
    """The unit in which examples are read."""

    path: Path
    index: int
    rows: int
    size_bytes: int
    start: int = 0
    """The position of its first row in the file."""
    has_media: bool = False

    def load(self, columns: list[str] | None = None) -> pa.RecordBatch:
        with pq.ParquetFile(self.path) as file:
            return as_batch(file.read_row_group(self.index, columns=columns, use_threads=False))


def row_groups(examples: Path, shards: list[Shard]) -> Iterator[RowGroup]:
    for shard in shards:
        status = (path := examples / shard.file).stat()
        yield from _groups_in(path, status.st_ino, status.st_mtime_ns)


@functools.lru_cache(maxsize=2**13)
def _groups_in(path: Path, *_identity: int) -> list[RowGroup]:
    """Every stage asks, and a window may have thousands of shards."""
    metadata, groups, start = pq.read_metadata(path), [], 0
    has_media = ARROW_TYPES["image"] in metadata.schema.to_arrow_schema().types
    for index in range(metadata.num_row_groups):
        group = metadata.row_group(index)
        size = {"rows": group.num_rows, "size_bytes": group.total_byte_size}
        groups.append(RowGroup(path=path, index=index, start=start, has_media=has_media, **size))
        start += group.num_rows
    return groups


class Bundle(Record):
    """Row groups that are worked on together, so that costs follow the rows and not the files."""

    groups: tuple[RowGroup, ...]

    @property
    def rows(self) -> int:
        return sum(group.rows for group in self.groups)

    @property
    def size_bytes(self) -> int:
        return sum(group.size_bytes for group in self.groups)

    def load(self, columns: list[str] | None = None) -> pa.RecordBatch:
        return joined([group.load(columns) for group in self.groups])


def bundles(groups: Iterable[RowGroup]) -> Iterator[Bundle]:
    """Images stay in their own groups, because they may decode to many times their size."""
    waiting: list[RowGroup] = []
    rows = size = 0
    for group in groups:
        is_full = rows + group.rows > _BUNDLE_ROWS or size + group.size_bytes > _BUNDLE_BYTES
        if waiting and (is_full or group.has_media):
            yield Bundle(groups=tuple(waiting))
            waiting, rows, size = [], 0, 0
        waiting.append(group)
        rows, size = rows + group.rows, size + group.size_bytes
    if waiting:
        yield Bundle(groups=tuple(waiting))


def joined(batches: Sequence[pa.RecordBatch]) -> pa.RecordBatch:
    return batches[0] if len(batches) == 1 else as_batch(pa.Table.from_batches(batches))


def as_batch(table: pa.Table) -> pa.RecordBatch:
    arrays = [c.chunk(0) if c.num_chunks == 1 else c.combine_chunks() for c in table.columns]
    return pa.RecordBatch.from_arrays(arrays, names=table.column_names)
