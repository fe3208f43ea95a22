"""What an importer is: it lists files, and reads each into examples."""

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
"""By column: an image's bytes, an array, a text, a number or a list of texts.

A name that starts with an underscore is no column.
"""

Entry = tuple[str, Callable[[], Example]]
"""Where in its file an example is, and the function that reads it."""

OMISSIONS = "__omissions__"
"""In an example: what was left out of it."""


class FaultyExampleError(Exception):
    """An example cannot be used. The text completes "<file>: …"."""


@dataclass
class Listing:
    files: list[InputFile]
    """Their splits are as people name them: "train", "val" or "test"."""
    codes: dict[str, int] = field(default_factory=dict)
    indexes: list[Path] = field(default_factory=list)


class Importer(ABC):
    name: ClassVar[Format]
    kind: ClassVar[str]
    expects: ClassVar[str]
    """Completes "Expected …"."""
    default_label: ClassVar[str] = "label"
    has_numbered_classes: ClassVar[bool] = False
    """Whether a label that is a number is a class in any case."""
    labels_are_codes: ClassVar[bool] = False
    """Whether the examples keep their classes as numbers, on which all lists must then agree."""
    free_axes: ClassVar[dict[str, int]] = {}
    """For each array, how many of its first axes may differ between examples."""
    group: ClassVar[str] = "content"
    """The column whose equal values share a split."""
    task: ClassVar[dict[str, Any]]
    """What `headrace init` writes for this layout."""

    def __init__(self, layout: Layout, label: str = "") -> None:
        self.layout = layout
        self.options = layout.media
        self.texts = Texts(layout.options.encoding)
        self.label = label or layout.label.name or self.default_label
        self.bands = next((c.bands for c in layout.columns if c.type == "image"), None)
        """How many an image must have, once the survey has decided it."""

    @abstractmethod
    def recognises(self, place: Place) -> bool: ...

    @abstractmethod
    def listing(self, place: Place) -> Listing: ...

    def doubt(self, files: Sequence[InputFile]) -> str | None:
        """Why these files may be in another layout, which matters unless the config names it."""
        return None

    def options_for(self, files: Sequence[InputFile]) -> dict[str, Any]:
        """The `MediaOptions` that some of the files call for, where the config is silent."""
        return {}

    @abstractmethod
    def entries(self, file: InputFile) -> Iterator[Entry]:
        """The file's facts are added to each example, unless they start with an underscore."""


class OneExampleAFile(Importer):
    def entries(self, file: InputFile) -> Iterator[Entry]:
        yield "", partial(self.load, file)

    @abstractmethod
    def load(self, file: InputFile) -> Example: ...
