"""A portion of the input as split Parquet. Parts are cached, so only new files are read."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from pipeline.data import bad_rows, splits
from pipeline.data.bad_rows import BadRow
from pipeline.data.classes import class_counts
from pipeline.data.files import InputFile
from pipeline.data.layout import Layout
from pipeline.data.part_folders import PART_FILE, REFUSAL_FILE, Sealed, discard
from pipeline.data.reading import Portion, read_ahead
from pipeline.data.row_keys import row_keys
from pipeline.digests import folder_digests, input_digest
from pipeline.storage import mirror
from pipeline.tables.categories import respelled
from trainer_module import arrays, atomic
from trainer_module.dataset import ROW_KEY, SOURCE, SPLITS, as_batch
from trainer_module.errors import DataError

BAD_ROWS_FILE = "bad_rows.jsonl"
UNSPLIT = "__unsplit__"
MOST_CLASSES = 10_000

_GROUP_ROWS = 65_536
_GROUP_ROWS_OF_MEDIA = 128
_GROUP_BYTES = 32 * 2**20
_MOST_BAD_ROWS_TO_LIST = 1_000


class Part(Sealed):
    rows: dict[str, int] = {}
    """By split."""
    class_counts: dict[str, dict[str, int]] = {}
    """By split."""
    label_moments: tuple[float, float] = (0.0, 0.0)
    """The mean of a numeric label in `train`, and the sum of its squared deviations."""
    largest: dict[str, list[int]] = {}
    omissions: dict[str, int] = {}
    unlabelled: int = 0
    bad_count: int = 0
    first_bad_rows: list[BadRow] = []


@dataclass(frozen=True)
class PartOrder:
    """All that a worker needs to write one part."""

    files: Portion
    digests: dict[Path, str]
    layout: Layout
    folder: Path
    given_splits: Collection[str] = ()
    tolerates_bad_rows: bool = False
    time_starts: tuple[float, float] | None = None
    unsplit: Path | None = None
    """A split by time needs all times first, so it starts from a part that is not yet split."""

    @property
    def file(self) -> InputFile:
        """The first, which stands for all in its source, split and span."""
        return self.files[0]


def write_part(order: PartOrder) -> None:
    """A refusal is written down, because Beam would retry an exception and then bury it."""
    discard(order.folder)
    for path in [order.unsplit] if order.unsplit else order.digests:
        if not path.exists():  # On a worker of a cluster.
            mirror.fetch(path)
    try:
        _write_part(order)
    except DataError as refusal:
        atomic.write_text(order.folder / REFUSAL_FILE, str(refusal))
    mirror.store(order.folder, last=PART_FILE)


def read_part(folder: Path) -> Part:
    if (folder / REFUSAL_FILE).exists():
        raise DataError((folder / REFUSAL_FILE).read_text(encoding="utf-8"))
    return Part.read(folder / PART_FILE)


def _write_part(order: PartOrder) -> None:
    with atomic.writing_folder(order.folder) as draft:
        with ExitStack() as files:
            writer = _Writer(order, draft, files)
            if order.unsplit:
                writer.take_over(order.unsplit)
            else:
                writer.read_input()
            part = writer.finish()
        for path, digest in () if order.unsplit else order.digests.items():
            if input_digest(path) != digest:
                raise DataError(f"{path} changed while it was read. Run again when it is whole.")
        part.model_copy(update={"digests": folder_digests(draft)}).write(draft / PART_FILE)


def batches_of(path: Path, columns: list[str] | None = None) -> Iterator[pa.RecordBatch]:
    if path.exists():
        with pq.ParquetFile(path) as file:
            for index in range(file.num_row_groups):
                yield as_batch(file.read_row_group(index, columns))


def merged_moments(
    count: int, moments: tuple[float, float], more: int, other: tuple[float, float]
) -> tuple[float, float]:
    if not more:
        return moments
    shift, total = other[0] - moments[0], count + more
    squares = moments[1] + other[1] + shift**2 * count * more / total
    return moments[0] + shift * more / total, squares


def larger_shapes(shapes: Iterable[Mapping[str, Sequence[int]]]) -> dict[str, list[int]]:
    largest: dict[str, list[int]] = {}
    for name, shape in (entry for by_name in shapes for entry in by_name.items()):
        largest[name] = list(map(max, shape, largest.get(name, shape)))
    return largest


class _Writer:
    def __init__(self, order: PartOrder, folder: Path, files: ExitStack) -> None:
        self._order = order
        self._folder = folder
        self._files = files
        self._label = order.layout.label
        self._writers: dict[str, pq.ParquetWriter] = {}
        self._waiting: dict[str, pa.Table] = {}
        self._rows: Counter[str] = Counter()
        self._classes: dict[str, Counter[str]] = {}
        self._moments = (0.0, 0.0)
        self._largest: dict[str, list[int]] = {}
        self._omissions: Counter[str] = Counter()
        self._group_rows = _GROUP_ROWS if order.layout.format == "table" else _GROUP_ROWS_OF_MEDIA
        self._unlabelled = self._bad_count = 0
        self._first_bad_rows: list[BadRow] = []

    def read_input(self) -> None:
        layout = self._order.layout
        for chunk in read_ahead(self._order.files, layout):
            self._keep(chunk.bad_rows)
            self._omissions.update(chunk.omissions)
            if self._bad_count > _MOST_BAD_ROWS_TO_LIST and not self._order.tolerates_bad_rows:
                return
            # A key comes from the row as its file wrote it, so that no row changes its split.
            keys = row_keys(chunk.hashed or chunk.rows, layout.key_columns)
            rows = respelled(chunk.rows, layout.spellings).append_column(ROW_KEY, pa.array(keys))
            if layout.needs.label and (unlabelled := rows[self._label.name].null_count):
                self._unlabelled += unlabelled
                rows = rows.filter(rows[self._label.name].is_valid())
            self._share_out(
                rows.append_column(SOURCE, pa.repeat(self._order.file.source, len(rows)))
            )

    def take_over(self, unsplit: Path) -> None:
        for rows in batches_of(unsplit / f"{UNSPLIT}.parquet"):
            self._share_out(rows)

    def finish(self) -> Part:
        for split, rest in self._waiting.items():
            if len(rest):
                self._write(split, rest)
        return Part(
            rows=self._rows,
            class_counts={split: dict(counts) for split, counts in self._classes.items()},
            label_moments=self._moments,
            largest=self._largest,
            omissions=self._omissions,
            unlabelled=self._unlabelled,
            bad_count=self._bad_count,
            first_bad_rows=self._first_bad_rows,
        )

    def _keep(self, rows: list[BadRow]) -> None:
        if rows:
            with (self._folder / BAD_ROWS_FILE).open("a", encoding="utf-8") as file:
                file.writelines(row.model_dump_json() + "\n" for row in rows)
        self._bad_count += len(rows)
        self._first_bad_rows += rows[: bad_rows.SHOWN - len(self._first_bad_rows)]

    def _share_out(self, rows: pa.RecordBatch) -> None:
        order, rule = self._order, self._order.layout.split
        if order.file.split or (rule.time and not order.time_starts):
            self._add(order.file.split or UNSPLIT, rows)
            return
        if rule.time and order.time_starts:
            chosen = splits.by_time(splits.as_times(rows[rule.time]), order.time_starts)
        else:
            chosen = splits.by_hash(rows[ROW_KEY].to_numpy(), rule, order.given_splits)
        for group, split in order.layout.pinned.items():
            chosen[rows[order.layout.key_columns[0]].to_numpy(False) == group] = SPLITS.index(split)
        for index, split in enumerate(SPLITS):
            self._add(split, rows.filter(chosen == index))

    def _add(self, split: str, rows: pa.RecordBatch) -> None:
        # Groups of a fixed size, so that the result does not depend on how the file was chunked.
        earlier = [self._waiting[split]] if split in self._waiting else []
        waiting = pa.concat_tables([*earlier, pa.table(rows)])
        while len(waiting) >= self._group_rows or waiting.nbytes >= _GROUP_BYTES:
            self._write(split, waiting[: self._group_rows])
            waiting = waiting[self._group_rows :]
        self._waiting[split] = waiting

    def _write(self, split: str, table: pa.Table) -> None:
        rows = as_batch(table)
        if split not in self._writers:
            path = self._folder / f"{split}.parquet"
            self._writers[split] = self._files.enter_context(pq.ParquetWriter(path, rows.schema))
        self._writers[split].write_batch(rows)
        for column in self._order.layout.columns:
            if column.type == "array":
                shapes = [array.shape for array in arrays.of_column(rows[column.name])]
                self._largest = larger_shapes([self._largest, *({column.name: s} for s in shapes)])
        if self._label.name:
            self._count_labels(split, rows[self._label.name])
        self._rows[split] += len(rows)

    def _count_labels(self, split: str, labels: pa.Array) -> None:
        if self._label.type != "number":
            counts = self._classes.setdefault(split, Counter())
            counts.update(class_counts(labels, self._order.layout))
            if len(counts) > MOST_CLASSES:
                raise DataError(
                    f'The label "{self._label.name}" has over {MOST_CLASSES:,} classes. '
                    "If it is a quantity, make it a number in data.types."
                )
        elif split == "train":
            values = labels.to_numpy()
            own = (float(values.mean()), float(np.var(values)) * len(values))
            self._moments = merged_moments(self._rows[split], self._moments, len(values), own)
