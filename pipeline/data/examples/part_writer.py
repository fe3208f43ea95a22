"""Reads a group of input files, assigns its rows to the splits, and writes them as a part."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from headrace_common import atomic
from headrace_common.durations import as_times
from headrace_common.errors import DataError
from pipeline.data import bad_rows, splits
from pipeline.data.bad_rows import BadRow
from pipeline.data.classes import are_labelled, class_counts, require_few_classes
from pipeline.data.examples.parts import (
    BAD_ROWS_FILE,
    UNSPLIT,
    LabelCounts,
    Part,
    batches_of,
    larger_shapes,
    merged_moments,
    thumbnails_file,
)
from pipeline.data.files import InputFile
from pipeline.data.media.thumbnails import thumbnails_of
from pipeline.data.remarks import Remarks
from pipeline.data.source import Chunk, FileGroup, Source
from pipeline.data.tables.row_keys import numbered, row_keys
from pipeline.data.validation.row_hashes import WITHHELD, row_hashes
from pipeline.workspace.records.category_spelling import respelled
from pipeline.workspace.records.layout import ColumnLayout, Layout
from pipeline.workspace.records.origins import (
    FILE,
    ORIGINS_FOLDER,
    PLACE,
    origins_writer,
    with_origins,
)
from pipeline.workspace.records.part_folders import PART_FILE, REFUSAL_FILE, discard
from pipeline.workspace.storage import mirror
from pipeline.workspace.storage.digests import folder_digests, input_digest
from trainer_module.data import arrays
from trainer_module.data.dataset import ROW_KEY, SOURCE, SPLITS, as_batch

_GROUP_BYTES, _BATCH_BYTES = 32 * 2**20, 4 * 2**20
_MOST_WAITING_PIECES = 8
_MOST_BAD_ROWS_TO_LIST = 1_000


@dataclass(frozen=True)
class PartSpec:
    """All that a worker needs to write one part."""

    source: Source
    files: FileGroup
    digests: dict[Path, str]
    layout: Layout
    folder: Path
    given_splits: Collection[str] = ()
    tolerates_bad_rows: bool = False
    withheld: Sequence[str] = ()
    """The ignored columns that nothing uses, which are not copied."""
    borders: splits.Borders | None = None
    unsplit: Path | None = None
    """For a split by time, the folder of the part to divide. Such a split takes two passes, because
    its borders depend on the times of all rows."""

    @property
    def file(self) -> InputFile:
        """The first file. All the files share its source, split and span."""
        return self.files[0]


def in_batches(specs: Sequence[PartSpec]) -> list[list[PartSpec]]:
    """Batches the specs for the workers, so that small tables can be read in one go."""
    batches: list[list[PartSpec]] = []
    room = 0
    for spec in specs:
        may_join = spec.source.has_plain_columns and not (spec.unsplit or spec.file.section)
        size = sum(path.stat().st_size for path in spec.digests) if may_join else _BATCH_BYTES
        if size >= room:
            batches.append([])
            room = _BATCH_BYTES
        batches[-1].append(spec)
        room -= size
    return batches


def write_parts(specs: Sequence[PartSpec]) -> None:
    """Writes each part into its folder.

    A `DataError` is saved there for `read_part` to raise. If it were raised here, Beam would retry
    the work and then bury the message in a traceback.
    """
    for spec in specs:
        discard(spec.folder)
        for path in [spec.unsplit] if spec.unsplit else spec.digests:
            if not path.exists():  # On a worker of a cluster.
                mirror.fetch(path)
    for spec, rows in zip(specs, _read_together(specs) or [None] * len(specs), strict=True):
        try:
            _write_part(spec, rows)
        except DataError as refusal:
            atomic.write_text(spec.folder / REFUSAL_FILE, str(refusal))
        mirror.store(spec.folder, last=PART_FILE)


def _read_together(specs: Sequence[PartSpec]) -> list[pa.RecordBatch] | None:
    """Reads several small parts in one go, and returns the rows of each.

    Returns None if reading gives an error or a remark, which must be traced to its own part.
    """
    files = [file for spec in specs for file in spec.files]
    try:
        chunk = next(specs[0].source.read(files, specs[0].layout), None) if specs[1:] else None
    except DataError:
        return None
    if not chunk or chunk.owners is None or chunk.remarks.lines():
        return None
    rows = _with_keys(chunk, specs[0])
    ends = np.searchsorted(chunk.owners, np.cumsum([0, *(len(spec.files) for spec in specs)]))
    return [rows[start:end] for start, end in itertools.pairwise(ends)]


def _with_keys(chunk: Chunk, spec: PartSpec) -> pa.RecordBatch:
    layout = spec.layout
    # A key comes from the row as its file wrote it, so that no row changes its split.
    keys = row_keys(chunk.hashed or chunk.rows, layout.key_columns)
    keys = numbered(keys, chunk.owners) if layout.numbers_copies else keys
    rows = respelled(chunk.rows, layout.spellings).append_column(ROW_KEY, pa.array(keys))
    if spec.withheld:
        hashes = row_hashes(rows.select(spec.withheld))
        rows = rows.drop_columns(list(spec.withheld)).append_column(WITHHELD, pa.array(hashes))
    if not chunk.places:
        return rows
    return with_origins(rows, chunk.files, chunk.owners, np.asarray(chunk.places(), np.int64))


def _write_part(spec: PartSpec, rows: pa.RecordBatch | None) -> None:
    with atomic.writing_folder(spec.folder) as draft:
        with ExitStack() as files:
            writer = _Writer(spec, draft, files)
            if spec.unsplit:
                writer.take_over(spec.unsplit)
            elif rows is None:
                writer.read_input()
            else:
                writer.take(rows)
            part = writer.finish()
        # ExampleGen checks a divided file once, after all its sections have been read.
        if not (spec.unsplit or spec.file.section):
            require_unchanged(spec.digests)
        part.model_copy(update={"digests": folder_digests(draft)}).write(draft / PART_FILE)


def require_unchanged(digests: Mapping[Path, str]) -> None:
    for path, digest in digests.items():
        if input_digest(path) != digest:
            raise DataError(
                f"{path} changed while it was read. Run again once it is completely written."
            )


def _read_ahead(chunks: Iterator[Chunk]) -> Iterator[Chunk]:
    """Yields the chunks, reading the next in a thread while the caller works on this one."""
    with ThreadPoolExecutor(max_workers=1) as pool:
        coming = pool.submit(next, chunks, None)
        while chunk := coming.result():
            coming = pool.submit(next, chunks, None)
            yield chunk


class _Writer:
    def __init__(self, spec: PartSpec, folder: Path, files: ExitStack) -> None:
        self._spec = spec
        self._folder = folder
        self._files = files
        self._labels = spec.layout.labels
        self._writers: dict[str, pq.ParquetWriter] = {}
        self._waiting: dict[str, pa.Table] = {}
        self._rows: Counter[str] = Counter()
        self._classes: dict[str, dict[str, Counter[str]]] = defaultdict(dict)
        self._moments = {label.name: (0.0, 0.0) for label in self._labels}
        self._lacking: Counter[str] = Counter()
        self._largest: dict[str, list[int]] = {}
        self._remarks = Remarks()
        self._periods: dict[str, tuple[float, float]] = {}
        self._origins: dict[str, pq.ParquetWriter] = {}
        self._group_rows = spec.source.row_group_size
        self._unlabelled = self._bad_count = 0
        self._first_bad_rows: list[BadRow] = []

    def read_input(self) -> None:
        layout = self._spec.layout
        for chunk in _read_ahead(self._spec.source.read(self._spec.files, layout)):
            self._keep_bad_rows(chunk.bad_rows)
            self._remarks.add(chunk.remarks)
            if self._bad_count > _MOST_BAD_ROWS_TO_LIST and not self._spec.tolerates_bad_rows:
                return
            self.take(_with_keys(chunk, self._spec))

    def take(self, rows: pa.RecordBatch) -> None:
        lacking = {label.name: rows[label.name].null_count for label in self._labels}
        if self._spec.layout.needs.label and any(lacking.values()):
            labelled = rows.filter(are_labelled(rows, self._spec.layout))
            self._lacking.update(lacking)
            self._unlabelled += len(rows) - len(labelled)
            rows = labelled
        self._assign_to_splits(
            rows.append_column(SOURCE, pa.repeat(self._spec.file.source, len(rows)))
        )

    def take_over(self, unsplit: Path) -> None:
        for rows in batches_of(unsplit / f"{UNSPLIT}.parquet"):
            self._assign_to_splits(rows)

    def finish(self) -> Part:
        for split, rest in self._waiting.items():
            if len(rest):
                self._write(split, rest)
        return Part(
            rows=self._rows,
            labels={
                name: LabelCounts(classes=self._classes[name], moments=moments)
                for name, moments in self._moments.items()
            },
            largest=self._largest,
            remarks=self._remarks,
            periods=self._periods,
            unlabelled=self._unlabelled,
            lacking=self._lacking,
            bad_count=self._bad_count,
            first_bad_rows=self._first_bad_rows,
        )

    def _keep_bad_rows(self, rows: list[BadRow]) -> None:
        if rows:
            with (self._folder / BAD_ROWS_FILE).open("a", encoding="utf-8") as file:
                file.writelines(row.model_dump_json() + "\n" for row in rows)
        self._bad_count += len(rows)
        self._first_bad_rows += rows[: bad_rows.SHOWN - len(self._first_bad_rows)]

    def _assign_to_splits(self, rows: pa.RecordBatch) -> None:
        spec, rule = self._spec, self._spec.layout.split
        if spec.file.split or (rule.time and not spec.borders):
            self._add(spec.file.split or UNSPLIT, rows)
            return
        if rule.time and spec.borders:
            for split, own in splits.by_time(as_times(rows[rule.time]), spec.borders).items():
                self._add(split, rows.filter(own))
            return
        chosen = splits.by_key(rows[ROW_KEY].to_numpy(), spec.layout, spec.given_splits)
        for group, split in spec.layout.pinned.items():
            chosen[rows[spec.layout.key_columns[0]].to_numpy(False) == group] = SPLITS.index(split)
        for index, split in enumerate(SPLITS):
            self._add(split, rows.filter(chosen == index))

    def _add(self, split: str, rows: pa.RecordBatch) -> None:
        # Row groups have a fixed size, so that the output does not depend on the chunks' sizes.
        earlier = [self._waiting[split]] if split in self._waiting else []
        waiting = pa.concat_tables([*earlier, pa.table(rows)])
        if waiting[0].num_chunks > _MOST_WAITING_PIECES:
            waiting = waiting.combine_chunks()
        while len(waiting) >= self._group_rows or waiting.nbytes >= _GROUP_BYTES:
            self._write(split, waiting[: self._group_rows])
            waiting = waiting[self._group_rows :]
        self._waiting[split] = waiting

    def _write(self, split: str, table: pa.Table) -> None:
        rows = as_batch(table)
        if PLACE in rows.schema.names and split != UNSPLIT:
            if split not in self._origins:
                path = self._folder / ORIGINS_FOLDER / f"{split}.parquet"
                self._origins[split] = self._files.enter_context(origins_writer(path))
            files = rows[FILE]
            if len(files.dictionary) > 1:  # Most of them may be other parts' files.
                files = files.dictionary_decode().dictionary_encode()
            self._origins[split].write_batch(pa.record_batch({FILE: files, PLACE: rows[PLACE]}))
            rows = rows.drop_columns([FILE, PLACE])
        if split not in self._writers:
            path = self._folder / f"{split}.parquet"
            writer = pq.ParquetWriter(path, rows.schema, write_statistics=False)
            self._writers[split] = self._files.enter_context(writer)
        self._writers[split].write_batch(rows)
        if not self._spec.layout.moved and (thumbnails := thumbnails_of(rows, self._spec.layout)):
            with thumbnails_file(self._folder, split).open("ab") as file:
                file.write(thumbnails)
        for column in self._spec.layout.columns:
            if column.type == "array":
                shapes = [own.shape for own in arrays.of_column(rows[column.name].drop_null())]
                self._largest = larger_shapes([self._largest, *({column.name: s} for s in shapes)])
        for label in self._labels:
            self._count(label, split, rows[label.name])
        if (time := self._spec.layout.split.time) and not self._spec.file.split:
            times = np.r_[as_times(rows[time]), self._periods.get(split, ())]
            self._periods[split] = (float(times.min()), float(times.max()))
        self._rows[split] += len(rows)

    def _count(self, label: ColumnLayout, split: str, cells: pa.Array) -> None:
        if label.type != "number":
            counts = self._classes[label.name].setdefault(split, Counter())
            counts.update(class_counts(cells, self._spec.layout))
            require_few_classes(label, counts)
        elif split == "train":
            values, before = cells.to_numpy(), self._moments[label.name]
            own = (float(values.mean()), float(np.var(values)) * len(values))
            self._moments[label.name] = merged_moments(self._rows[split], before, len(values), own)
