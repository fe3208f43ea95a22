"""Spans: the pieces in which data arrives, such as a day's files. Each is validated by itself."""

from pathlib import PurePath
from typing import NamedTuple

from headrace_common.base_models import Record
from trainer_module.data.dataset import DEFAULT_SOURCE

SPANS_FILE = "spans.json"


class SpanKey(NamedTuple):
    source: str
    split: str | None
    name: str
    is_marked: bool


class Span(Record):
    name: str
    is_marked: bool = True
    """Whether the path has a span number or date. If not, the span is a file, named by its path."""
    source: str = DEFAULT_SOURCE
    split: str | None = None
    """The split that all its rows go to, or None if the split rule divides them."""
    files: int = 1
    """The number of files. Many small unmarked files form one span, named after the first."""
    shards: list[str] = []
    is_addition: bool = False
    """Whether it stands only for the rows that were appended since the live model."""

    @property
    def key(self) -> SpanKey:
        return SpanKey(self.source, self.split, self.name, self.is_marked)

    @property
    def series(self) -> tuple[str, str | None]:
        """The span's source and split. Spans are compared only with others of their series."""
        return self.source, self.split

    @property
    def position(self) -> tuple[list[int], str]:
        """A sort key: marked spans go from the oldest, and files by their paths."""
        return [int(n) for n in self.name.split("-")] if self.is_marked else [], self.name

    def __str__(self) -> str:
        if self.is_marked:
            owner = self.split or (self.source if self.source != DEFAULT_SOURCE else "")
            title = f"span {self.name}" + (f' of "{owner}"' if owner else "")
        else:
            title = f"the file {PurePath(*PurePath(self.name).parts[-2:])}"
            title += f" with the {self.files - 1:,} after it" if self.files > 1 else ""
        return f"the rows added to {title}" if self.is_addition else title


class SpanList(Record):
    spans: list[Span]
