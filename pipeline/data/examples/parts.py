"""A part is a group of input files as Parquet, by split. Later runs reuse unchanged parts."""

import os
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import Field

from headrace_common.base_models import Record
from headrace_common.errors import DataError
from pipeline.data.bad_rows import BadRow
from pipeline.data.remarks import Remarks
from pipeline.workspace.records.part_folders import PART_FILE, REFUSAL_FILE, Sealed
from trainer_module.data.dataset import as_batch

BAD_ROWS_FILE = "bad_rows.jsonl"
UNSPLIT = "__unsplit__"


class LabelCounts(Record):
    """What a part's rows show about one label."""

    classes: dict[str, dict[str, int]] = {}
    """The count of each class in each split."""
    moments: tuple[float, float] = (0.0, 0.0)
    """The mean of a numeric label in `train`, and the sum of its squared deviations."""


class Part(Sealed):
    """The counts and remarks that are stored beside a part's Parquet files."""

    rows: dict[str, int] = {}
    """The number of rows in each split."""
    labels: dict[str, LabelCounts] = {}
    periods: dict[str, tuple[float, float]] = {}
    """The first and the last value of `data.split.time` in each split."""
    largest: dict[str, list[int]] = {}
    """The largest shape in each column of arrays."""
    remarks: Remarks = Field(default_factory=Remarks)
    unlabelled: int = 0
    lacking: dict[str, int] = {}
    """For each label, how many of the unlabelled rows have no value in it."""
    bad_count: int = 0
    first_bad_rows: list[BadRow] = []


def read_part(folder: Path) -> Part:
    """Returns a part's record, or raises the `DataError` that its worker saved instead."""
    if (folder / REFUSAL_FILE).exists():
        raise DataError((folder / REFUSAL_FILE).read_text(encoding="utf-8"))
    return Part.read(folder / PART_FILE)


def thumbnails_file(folder: Path, split: str) -> Path:
    """Returns the file by which near copies are found among a part's images."""
    return folder / f"{split}.thumbnails"


def batches_of(path: Path, columns: list[str] | None = None) -> Iterator[pa.RecordBatch]:
    if path.exists():
        with pq.ParquetFile(path) as file:
            for index in range(file.num_row_groups):
                yield as_batch(file.read_row_group(index, columns))


def merged_moments(
    count: int, moments: tuple[float, float], more: int, other: tuple[float, float]
) -> tuple[float, float]:
    """Combines the mean and the sum of squared deviations of `count` rows and of `more` rows."""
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


def link_or_copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        os.link(source, target)
    except OSError:
        shutil.copyfile(source, target)
