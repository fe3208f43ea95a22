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
"""Files that are read and cached together, as one part. They share a source, split and span."""
PredictionForm = Literal["rows", "boxes", "masks", "frames"]


@dataclass(frozen=True)
class Chunk:
    """A batch of rows that `Source.read` yields, with what went wrong in reading them."""

    rows: pa.RecordBatch
    """The good rows, with each column of the layout in its Arrow type."""
    bad_rows: list[BadRow]
    """The rows that could not be read. They are not in `rows`."""
    raw: pa.RecordBatch
    """The good rows before conversion, as the file has them."""
    remarks: Remarks = field(default_factory=Remarks)
    hashed: pa.RecordBatch | None = None
    """The values to make row keys from, if they differ from `rows`."""
    kinds: pa.RecordBatch | None = None
    """The `CellKind` of each cell of `raw`, if the format stores one."""
    places: Callable[[], Sequence[int] | np.ndarray] | None = None
    """Returns each row's line number in its file. None if `rows` has the origin columns itself."""
    files: Sequence[Path] = ()
    owners: np.ndarray | None = None
    """For each row, the index of its file in `files`. None if there is only one file."""


@dataclass(frozen=True)
class Precedent:
    """What earlier runs and the curated schema have decided, which a survey must respect."""

    live: Layout | None = None
    """The live model's layout. Its columns keep their types."""
    latest: Layout | None = None
    """The live model's layout, or else the latest run's. Its split rule is kept."""
    curated_types: Mapping[str, ColumnType] = field(default_factory=dict)
    """The column types that `validation.schema` states."""
    label_types: Mapping[str, ColumnType] = field(default_factory=dict)
    """The types of the live model's labels. Classes stay classes, and tags stay tags, even when
    `--accept-data` sets `live` aside."""


@dataclass(frozen=True)
class Source(ABC):
    """One kind of data, such as tables or images with boxes.

    A task names the kind that it reads, and `pipeline.data.kinds.SOURCES` maps each name to a
    subclass. Other code never tests that name; it uses the attributes and methods below.

    ExampleGen calls `captured`, `survey`, `settle`, `fingerprints`, `groups`, `read` and `review`,
    in that order. `headrace check` and `init` survey the data without capturing it.

    A source is pickled and sent to Beam's workers, so it must hold only settings. Every source must
    pass `tests/pipeline/data/test_sources.py`.

    Args:
        data: The `data` block of the config.
        needs: What the task asks of the examples.
    """

    data: Data
    needs: Needs

    kind: ClassVar[str]
    """The name by which a task asks for this data, in `TaskSettings.reads`."""
    has_plain_columns: ClassVar[bool] = False
    """Whether an example is a row of numbers, strings, booleans and times. Only such rows are
    logged as they are, and compared with the training data column by column."""
    prediction_form: ClassVar[PredictionForm] = "rows"
    """What `predict` writes for each example."""
    is_its_own_label: ClassVar[bool] = False
    """Whether examples need no label column, as a video's targets are its own later frames."""
    row_group_size: ClassVar[int]
    """The number of examples in each row group of the Parquet files that ExampleGen writes."""
    skipped_names: ClassVar[re.Pattern[str]]
    """Matches the names in a data folder that are never read."""
    bad_row_advice: ClassVar[str]
    """The sentence that ends a message about rows which cannot be read."""
    files_are_spans: ClassVar[bool]
    """Whether each file is validated by itself when the path has no span marks."""
    splits_by_rule_alone: ClassVar[bool]
    """Whether only the config decides a row's split. False if a folder such as `test/` can."""

    def captured(self, parts: Path, memo: DigestMemo) -> Self:
        """Snapshots data that could change during a run, such as a query's result.

        Args:
            parts: The folder in which to keep the snapshot.
            memo: The cache of file digests.

        Returns:
            A source that reads the snapshot. A source of files returns itself.

        Raises:
            SettingError: If a setting, such as the query, is wrong.
            DataError: If no span has any rows.
            ConnectionLostError: If the database cannot be reached.
        """
        return self

    def lineage(self) -> dict[str, Any]:
        """Describes where the data came from, for ExampleGen's record in ML Metadata.

        Returns:
            JSON values to record beside the input files. The key `parts` lists the names of
            snapshot folders that `headrace gc` must keep.
        """
        return {}

    def patterns(self) -> list[tuple[str, str]]:
        """Lists the paths that this source reads, so that no command writes its output there.

        Returns:
            Pairs of a setting's key, such as `data.path`, and its path or glob.
        """
        named = [(key, pattern) for key, pattern, _ in data_patterns(self.data)]
        folder = self.data.image_folder
        return [*named, *([("data.image_folder", folder)] if folder else [])]

    def where(self, files: Sequence[InputFile]) -> str:
        """Names some files for a message.

        Args:
            files: One or more of the survey's files.

        Returns:
            A short phrase, such as "trips.csv" or "3 spans, 1 to 3".
        """
        return describe(list(files))

    @abstractmethod
    def survey(self, precedent: Precedent) -> Survey:
        """Finds the files, and works out from a sample how to read them.

        `headrace check` calls this too, so it must be quick and must not import TensorFlow.

        Args:
            precedent: The column types and the split rule that are already decided.

        Returns:
            The files, their layout, the sample, and notes for the user.

        Raises:
            SettingError: If a setting does not fit the data, or matches no file.
            UnknownColumnsError: If settings name columns that the data lacks.
            DataError: If the data is unreadable or ambiguous.
        """

    def settle(self, found: Survey) -> Survey:
        """Completes a survey with the slower decisions that only a run needs.

        For example, it places the rows of rare classes so that every split has each class.

        Args:
            found: The result of `survey`.

        Returns:
            The survey with its final layout.

        Raises:
            DataError: If a file that it has to read is unreadable.
        """
        return found

    def fingerprints(self, found: Survey, memo: DigestMemo) -> dict[Path, str]:
        """Digests the input, so that a run can tell which files have changed.

        Args:
            found: The survey.
            memo: The cache of file digests, which saves reading unchanged files.

        Returns:
            A digest of the content of each of `found.paths`. An unreadable file raises no error
            here: `read` reports it.
        """
        return {path: input_digest(path, memo) for path in found.paths}

    @abstractmethod
    def groups(self, files: Sequence[InputFile], known: Collection[Path]) -> list[FileGroup]:
        """Divides the files into groups, each of which one worker reads and caches as a part.

        A new file should change as few groups as possible, because a changed group is read again.

        Args:
            files: The survey's files.
            known: The paths that the live model was trained on and that have not changed since. A
                source that validates by file keeps them apart from new files.

        Returns:
            Groups that together hold each file once. A large file may instead appear once for each
            of its sections.
        """

    @abstractmethod
    def read(self, files: Sequence[InputFile], layout: Layout) -> Iterator[Chunk]:
        """Reads files as typed rows. The same files and layout must always give the same rows.

        Args:
            files: One group from `groups`. With `has_plain_columns`, it may be several small groups
                joined together.
            layout: The survey's layout, which gives each column's name and type.

        Returns:
            An iterator of chunks, each small enough for memory. A row that does not fit the layout
            raises no error, and goes into its chunk's `bad_rows`.

        Raises:
            DataError: If a whole file cannot be used, for example because it lacks a column.
        """

    def identifying_columns(self, layout: Layout) -> list[str] | None:
        """Says how to recognise a row of the test files that the training files have too.

        Args:
            layout: The survey's layout.

        Returns:
            The columns to compare, or None to compare the row keys that decide the split.
        """
        return None

    def review(self, examples: Path, dataset: Dataset) -> list[str]:
        """Looks for problems that only show across all examples, such as copies of an image.

        Args:
            examples: The folder that ExampleGen has written.
            dataset: The description of those examples.

        Returns:
            Sentences for the user, which do not stop the run.
        """
        return []

    @abstractmethod
    def describe(self, found: Survey, task: str) -> str:
        """Says what the model learns from what, for the first line of a run.

        Args:
            found: The survey.
            task: The task's name, as the user should see it.

        Returns:
            A phrase such as `predicts "tip", a number, from 9 columns of trips.csv`.
        """

    def suggested_settings(self, found: Survey, given: dict[str, Any]) -> dict[str, Any]:
        """Returns the settings that `headrace init` adds to the `task` block `given`."""
        return {}

    @abstractmethod
    def comments(self, found: Survey) -> tuple[dict[str, str], list[str]]:
        """Writes the comments of the config that `headrace init` creates.

        Args:
            found: The survey.

        Returns:
            A comment to put beside each of some `data` keys, and the lines that end the config.
        """
