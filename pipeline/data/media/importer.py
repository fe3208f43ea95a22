"""The `Importer` interface: one format on disk, whose files it lists and reads into examples."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

from pipeline.data.files import InputFile
from pipeline.data.media.place import Place
from pipeline.data.media.texts import Texts
from pipeline.workspace.config.data import Format
from pipeline.workspace.records.layout import Layout

Example = dict[str, Any]
"""One example by column: an image's bytes, an array, a text, a number or a list of texts.

A key that starts with an underscore is private to the importers, and does not become a column.
"""

Entry = tuple[str, Callable[[], Example]]
"""An example's position in its file, such as "record 3", and the function that reads it."""

OMISSIONS = "__omissions__"
"""The key of an example's list of what was dropped from it, which the run counts and reports."""


class FaultyExampleError(Exception):
    """One example cannot be used, and counts as a bad row. The text completes "<file>: …"."""


class UnsuitedExampleError(FaultyExampleError):
    """One example is sound, but of no use to the task. It is left out and counted as `what`."""

    def __init__(self, problem: str, what: str) -> None:
        super().__init__(problem)
        self.what = what


@dataclass
class Listing:
    """What an importer finds at one path."""

    files: list[InputFile]
    """The files with examples. Their splits have the usual names: "train", "val" or "test"."""
    codes: dict[str, int] = field(default_factory=dict)
    """The number that stands for each class, where the format numbers them."""
    indexes: list[Path] = field(default_factory=list)
    """The other files that were read to make the listing, such as a COCO file."""


class Importer(ABC):
    """Reads one format of images or sequences.

    A subclass sets `name`, `kind`, `expects` and `task`, implements `recognises`, `listing` and
    `entries`, and is listed in `formats.py`. If each file is one example, subclass
    `OneExampleAFile` and implement `load` in place of `entries`.

    Args:
        layout: How the data is read: the config's options, what the task needs, and the columns
            once the survey has found them.
        labels: The names of the label columns. The default is the layout's, then `default_label`.
    """

    name: ClassVar[Format]
    """The value of `data.format` that selects this importer."""
    kind: ClassVar[str]
    """The kind of data: "images", "boxes", "tiles" or "episodes"."""
    expects: ClassVar[str]
    """A description of the format, which completes "Expected …" in errors."""
    default_label: ClassVar[str] = "label"
    has_named_columns: ClassVar[bool] = False
    """Whether the config picks the labels among named values, which the listing has as facts. Only
    such a format can have several labels, or tags."""
    has_numbered_classes: ClassVar[bool] = False
    """Whether a numeric label is always a class, and never a quantity."""
    labels_are_codes: ClassVar[bool] = False
    """Whether examples keep their classes as ids, so that all class lists must agree."""
    free_axes: ClassVar[dict[str, int]] = {}
    """For each array, how many of its first axes may differ between examples."""
    leaves_out_short_episodes: ClassVar[bool] = False
    """Whether an episode that is too short for the task is usual in this format, and no fault."""
    group: ClassVar[str] = "content"
    """The column whose equal values share a split."""
    task: ClassVar[dict[str, Any]]
    """The `task` block that `headrace init` writes for this format."""

    def __init__(self, layout: Layout, labels: Sequence[str] = ()) -> None:
        self.layout = layout
        self.options = layout.media
        self.texts = Texts(layout.options.encoding)
        self.labels = list(labels) or layout.label_names or [self.default_label]
        self.label = self.labels[0]
        """The only label, in a format without `has_named_columns`."""
        self.bands = next((c.bands for c in layout.columns if c.type == "image"), None)
        """How many bands an image must have, or None until the survey has decided it."""

    @abstractmethod
    def recognises(self, place: Place) -> bool:
        """Tells quickly whether files are in this format, for `data.format: auto`.

        Args:
            place: The files at one path of the config.

        Returns:
            Whether this importer should read them.
        """

    @abstractmethod
    def listing(self, place: Place) -> Listing:
        """Lists the files that hold examples, without decoding them.

        Args:
            place: The files at one path of the config.

        Returns:
            The files, each with its split and the facts that `entries` will need.

        Raises:
            DataError: An index or a class list is malformed or ambiguous.
            SettingError: A setting names something that the data does not have.
        """

    def doubt(self, files: Sequence[InputFile]) -> str | None:
        """Checks that automatic recognition did not mistake another format for this one.

        Args:
            files: The listed files.

        Returns:
            The reason for doubt, which stops the run until `data.format` is set; or None.
        """
        return None

    def likely_labels(self, place: Place) -> list[str]:
        """Suggests labels for `headrace init` to write.

        Args:
            place: The files at one path of the config.

        Returns:
            The names of the labels, or none if the default is the best guess.
        """
        return []

    def options_for(self, files: Sequence[InputFile]) -> dict[str, Any]:
        """Infers options that the config leaves open.

        Args:
            files: A sample of the listed files.

        Returns:
            Values for fields of `MediaOptions`.
        """
        return {}

    @abstractmethod
    def entries(self, file: InputFile) -> Iterator[Entry]:
        """Finds the examples in one file.

        Args:
            file: A listed file. Its facts become columns of each of its examples, unless they start
                with an underscore.

        Yields:
            An `Entry` for each example. If its function raises `FaultyExampleError`, that example
            is a bad row and the others are still read.

        Raises:
            FaultyExampleError: The rest of the file cannot be read, and counts as one bad row.
                `DataError` and `OSError` have the same effect.
        """


class OneExampleAFile(Importer):
    """An importer whose files each hold one example."""

    def entries(self, file: InputFile) -> Iterator[Entry]:
        yield "", partial(self.load, file)

    @abstractmethod
    def load(self, file: InputFile) -> Example:
        """Returns the file's example, or raises `FaultyExampleError`."""
