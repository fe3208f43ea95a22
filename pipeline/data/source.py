"""`Source`, the interface of a kind of data: how it is found, fingerprinted, surveyed and read."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import numpy as np
import pyarrow as pa

from pipeline.data.bad_rows import BadRow
from pipeline.data.files import InputFile, data_patterns, describe
from pipeline.data.remarks import Remarks
from pipeline.data.survey import Survey
from pipeline.workspace.config.data import Data
from pipeline.workspace.records.layout import Layout
from pipeline.workspace.storage.digests import DigestMemo, input_digest
from trainer_module.data.dataset import ColumnType, Dataset
from trainer_module.task_settings import Needs

FileGroup = tuple[InputFile, ...]
"""Files of one data source, split and span, which are read and cached as one part."""
PredictionForm = Literal["rows", "boxes", "masks", "frames"]


@dataclass(frozen=True)
class Chunk:
    rows: pa.RecordBatch
    bad_rows: list[BadRow]
    raw: pa.RecordBatch
    """The same rows as the file has them."""
    remarks: Remarks = field(default_factory=Remarks)
    hashed: pa.RecordBatch | None = None
    """The same rows with the values that their keys are made from, where those differ."""
    kinds: pa.RecordBatch | None = None
    """Of the cells in `raw`, as a `RawBatch` has them."""
    places: Callable[[], Sequence[int] | np.ndarray] | None = None
    """Each row's line in its file, unless the rows name their origin themselves."""
    files: Sequence[Path] = ()
    owners: np.ndarray | None = None
    """Each row's index among `files`, if there are several."""


@dataclass(frozen=True)
class Precedent:
    """What has been decided about the data before this look at it."""

    live: Layout | None = None
    """The live model's layout, whose types hold."""
    latest: Layout | None = None
    """The layout of the live model or else of the latest run, whose split rule holds."""
    curated_types: Mapping[str, ColumnType] = field(default_factory=dict)


@dataclass(frozen=True)
class Source(ABC):
    """One kind of data, such as tables or images with boxes.

    A task names the kind that it reads, and `pipeline.data.kinds` has the source for each name.
    Other code never tests that name. It asks the source, through the attributes below.
    A source is sent to Beam's workers, so it holds only settings.

    Args:
        data: The `data` block of the config.
        needs: What the task asks of the examples.
    """

    data: Data
    needs: Needs

    kind: ClassVar[str]
    """The name by which a task asks for this data, in `TaskSettings.reads`."""
    has_plain_columns: ClassVar[bool] = False
    """Whether an example is a row of numbers, words and times, which a caller sends as such.
    Only such rows can be logged, explained and held against the training data."""
    prediction_form: ClassVar[PredictionForm] = "rows"
    """What `predict` writes for each example."""
    is_its_own_label: ClassVar[bool] = False
    """Whether an example holds its truth without a label, as a video holds its next frames."""
    row_group_size: ClassVar[int]
    """How many examples a row group of the Parquet files has."""
    skipped_names: ClassVar[re.Pattern[str]]
    """Matches the names in a data folder that are never read."""
    bad_row_advice: ClassVar[str]
    """The sentence that ends a message about rows which cannot be read."""
    files_are_spans: ClassVar[bool]
    """Whether, without span marks, each file is validated by itself."""
    splits_by_rule_alone: ClassVar[bool]
    """Whether only the config decides a row's split, and no name of a file or a folder does."""

    def captured(self, parts: Path, memo: DigestMemo) -> Self:
        """Snapshots the data under `parts`. A file source returns itself."""
        return self

    def lineage(self) -> dict[str, Any]:
        """What ExampleGen records besides the files, such as the parts that `gc` must keep."""
        return {}

    def patterns(self) -> list[tuple[str, str]]:
        """The key of each setting that names files, and their pattern."""
        named = [(key, pattern) for key, pattern, _ in data_patterns(self.data)]
        folder = self.data.image_folder
        return [*named, *([("data.image_folder", folder)] if folder else [])]

    def where(self, files: Sequence[InputFile]) -> str:
        """What messages call these files."""
        return describe(list(files))

    @abstractmethod
    def survey(self, precedent: Precedent) -> Survey:
        """Finds the files, and works out their layout from a sample. It must be quick."""

    def settle(self, found: Survey) -> Survey:
        """Adds to the survey what only a run needs, and takes longer."""
        return found

    def fingerprints(self, found: Survey, memo: DigestMemo) -> dict[Path, str]:
        return {path: input_digest(path, memo) for path in found.paths}

    @abstractmethod
    def groups(self, files: Sequence[InputFile], known: Collection[Path]) -> list[FileGroup]:
        """The live model has learned from the `known` files, just as they are."""

    @abstractmethod
    def read(self, files: Sequence[InputFile], layout: Layout) -> Iterator[Chunk]: ...

    def identifying_columns(self, layout: Layout) -> list[str] | None:
        """Those in which a test row equals a training row, unless its key tells that."""
        return None

    def review(self, examples: Path, dataset: Dataset) -> list[str]:
        """What the user should know that only shows in all the examples together."""
        return []

    @abstractmethod
    def describe(self, found: Survey, task: str) -> str:
        """What is learned from what, for the first line of a run."""

    @abstractmethod
    def comments(self, found: Survey) -> tuple[dict[str, str], list[str]]:
        """For `headrace init`: a remark beside some `data` keys, and lines to end the config."""
