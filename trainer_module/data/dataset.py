"""Describes the examples that ExampleGen wrote, and reads them in Parquet row groups."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Literal, Self, get_args

import pyarrow as pa
import pyarrow.parquet as pq

from headrace_common.base_models import Record

TableType = Literal["number", "category", "text", "datetime", "boolean"]
ColumnType = Literal[TableType, "image", "array", "categories"]
"""An image is JPEG or PNG bytes. An array is bytes from `arrays.encode`."""
Role = Literal["feature", "label", "target", "weight", "measure", "identifier", "ignored"]
"""A target is ground truth beside the label, such as boxes. A measure, such as an image's width, is
validated but not learned from.
"""

SPLITS = ("train", "eval", "test")
GAP = "gap"
"""The split of the rows just before `test`, which only a refit learns from."""
DEFAULT_SOURCE = "data"
ROW_KEY = "__row_key__"
"""The column with each row's 64-bit hash. Duplicates, and rows of one group, share it."""
SOURCE = "__source__"
"""The column with the name of each row's data source."""
CONTENT = "content"
"""The column with a digest of an image example's features, by which copies share a split."""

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
    """The type of an array's values. In a table that is read as written, every column has one:
    `int64`, `float32` or `string`, which is how TFX's own ExampleGen would give it. A number
    that a model takes in full precision has `float64`.
    """
    time_pattern: str | None = None
    """How the times of such a table are written, as a pattern of `strftime`."""
    shape: list[int | None] = []
    """The shape of an array, with None where rows may differ."""
    offset: float = 0.0
    """Set for a number too large for float32's precision. The model takes it as float64, and
    subtracts this first.
    """
    is_exact: bool = False
    """Whether Transform also gets the remainder of rounding such a number to float32."""
    is_hidden: bool = False
    """Whether the feature is only an input of derived columns, which the model does not see."""
    levels: tuple[float, float] | None = None
    """The values for black and for white, in an image with 16 bits."""
    band_levels: list[tuple[float, float]] = []
    """Black and white for each band, in an image with more than three. Such an image is stored as a
    float32 array of the shape (height, width, bands).
    """

    @property
    def bands(self) -> int:
        return len(self.band_levels) or 3

    @property
    def is_plain(self) -> bool:
        return self.type in get_args(TableType)

    @property
    def is_verbatim(self) -> bool:
        """Whether the cells are text that is neither trimmed nor respelled."""
        return self.dtype == "string" and self.type in ("category", "text")

    @property
    def holds_bytes(self) -> bool:
        """Whether each cell is an array of strings, such as one encoded image or some tags."""
        return self.dtype == "string" and self.type == "array"

    @property
    def is_identifier(self) -> bool:
        """Whether the column only tells rows apart. If read as written, it is still a feature."""
        return self.role == "identifier" or bool(self.is_hidden and self.dtype)


class Label(Record):
    """The label's statistics on the train split: its classes, or else its mean and deviation."""

    name: str = ""
    """Empty for data that has no label. That of several labels lists theirs, and is no column."""
    class_counts: dict[str, int] = {}
    codes: dict[str, int] = {}
    """The number that stands for each class in the user's files, where they have such numbers."""
    mean: float = 0.0
    deviation: float = 1.0
    has_tags: bool = False
    """Whether each cell is a list of any number of the classes, which are then called tags."""
    rows: int = 0
    """For tags, how many rows `class_counts` was counted in."""
    several: list["Label"] = []
    """The labels, if `data.label` lists several. Each is a number, or has the classes no and yes
    in that order, in the user's spelling."""

    @classmethod
    def of_several(cls, labels: Sequence["Label"]) -> "Label":
        """Returns the label that stands for all of these, or the only one."""
        if len(labels) == 1:
            return labels[0]
        return cls(name=", ".join(label.name for label in labels), several=list(labels))

    @property
    def classes(self) -> list[str]:
        return list(self.class_counts)

    @property
    def each(self) -> list["Label"]:
        """The label of each column: all of several, the only one, or none."""
        return self.several or [self] * bool(self.name)

    @property
    def kind(self) -> str:
        """What is predicted, in the words of a message."""
        if self.several or self.has_tags:
            return "several labels" if self.several else "tags"
        return "classes" if self.classes else "a number"


class Shard(Record):
    """One Parquet file of examples."""

    split: str
    source: str
    file: str
    rows: int
    span: str | None = None
    is_newest_span: bool = False


class Dataset(Record):
    """The columns, the label and the files of the examples. A task has it as `self.dataset`."""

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
        """Returns the columns that the model learns from: all, or those of the given types."""
        features = [column for column in self.columns if column.role == "feature"]
        return [column for column in features if not types or column.type in types]

    @property
    def used_columns(self) -> list[Column]:
        """Returns the columns that a task's preprocessing gets."""
        return [c for c in self.columns if c.role in ("feature", "label", "target", "weight")]

    @property
    def validated_columns(self) -> list[Column]:
        return [
            column
            for column in self.columns
            if column.role != "ignored" and not column.is_identifier
        ]

    @property
    def is_table(self) -> bool:
        """Whether each column has single values, apart from a label with tags."""
        return all(c.is_plain or (c.role == "label" and self.label.has_tags) for c in self.columns)

    def column(self, name: str) -> Column:
        return next(column for column in self.columns if column.name == name)

    @property
    def weight(self) -> str | None:
        return next((column.name for column in self.columns if column.role == "weight"), None)

    @property
    def splits(self) -> list[str]:
        """Returns the names of the three splits, and then of the validation sets."""
        return list(dict.fromkeys([*SPLITS, *(shard.split for shard in self.shards)]))

    def with_all_rows(self) -> Self:
        """Returns the dataset of a refit, whose train split also has the eval, gap and test rows.

        The eval split remains so that its scores are logged, but nothing is chosen by it.
        """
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
    """One row group of a Parquet file, which is the unit in which examples are read."""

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
    """Lists a file's row groups. It is cached, as every stage asks about thousands of files."""
    metadata, groups, start = pq.read_metadata(path), [], 0
    has_media = ARROW_TYPES["image"] in metadata.schema.to_arrow_schema().types
    for index in range(metadata.num_row_groups):
        group = metadata.row_group(index)
        size = {"rows": group.num_rows, "size_bytes": group.total_byte_size}
        groups.append(RowGroup(path=path, index=index, start=start, has_media=has_media, **size))
        start += group.num_rows
    return groups


class Bundle(Record):
    """Row groups that are processed together, so that many small files cost no more than one."""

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
    """Yields the row groups in bundles. Images are not bundled, since decoding enlarges them."""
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
