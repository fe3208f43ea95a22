"""What a format implements: it writes a version, and runs the result in its own runtime."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from pipeline.registry.version_folder import Version, VersionRecord
from trainer_module.data.dataset import Dataset, bundles, row_groups
from trainer_module.export.model_files import DESCRIPTION, ModelDescription
from trainer_module.metrics.base import Outputs
from trainer_module.task_settings import TaskSettings


@dataclass(frozen=True)
class Subject:
    """The version that is exported, with the examples on which the export is judged."""

    version: Version
    record: VersionRecord
    settings: TaskSettings
    """The task's settings as the version was trained with them."""
    examples: Path
    """The version's own examples or, if `gc` has removed those, today's."""
    quantize: bool = False
    size: tuple[int, int] | None = None
    """The height and width of the images that the export takes, if the user chose them."""

    @cached_property
    def description(self) -> ModelDescription:
        return ModelDescription.read(self.version.folder / DESCRIPTION)

    def batches(self, split: str) -> Iterator[pa.RecordBatch]:
        shards = Dataset.of_examples(self.examples).shards_of(split)
        return (bundle.load() for bundle in bundles(row_groups(self.examples, shards)))


class Exported(ABC):
    """An export, loaded as its users will load it.

    Attributes:
        differs_only_in_decoding: Whether it computes what the version does, on pixels that another
            library has decoded and resized. That moves a few answers either way.
    """

    differs_only_in_decoding = False

    @abstractmethod
    def predict(self, rows: pa.RecordBatch) -> Outputs:
        """Takes and returns what `ServedModel.predict` does."""

    def call_for(self, row: pa.RecordBatch) -> Callable[[], Any]:
        """Returns the call that is timed, which answers this one row."""
        return partial(self.predict, row)


class Format(ABC):
    """One value of `--to`. To add one, list it in `formats.FORMATS`.

    Attributes:
        notes: What the user should know about the export, in whole sentences.
        also_made_from: Private files whose values the export holds, as the constructor has found.
            Only those who can read them can read the export.

    Raises:
        ConfigError: The version cannot be exported to this format. The message says why. The
            constructor raises it where it can, so that the refusal is quick.
    """

    def __init__(self, subject: Subject) -> None:
        self.subject = subject
        self.notes: list[str] = []
        self.also_made_from: list[Path] = []

    @abstractmethod
    def write(self, draft: Path) -> None:
        """Writes the export to `draft`, which is an empty file or folder with a hidden name."""

    @abstractmethod
    def opened(self, draft: Path) -> AbstractContextManager[Exported]:
        """Loads what `write` wrote. It must leave nothing behind in a folder."""

    def interface(self) -> dict[str, Any]:
        """Describes a file's inputs and outputs. It is written beside the file, as JSON."""
        return {}
