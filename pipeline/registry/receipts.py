"""Receipts: notes of the last push, which reveal that a live version is lost or damaged."""

from contextlib import suppress
from pathlib import Path

from headrace_common.base_models import Record
from headrace_common.locations import portable, url_of
from pipeline.registry.provenance import ModelProvenance
from pipeline.workspace.records.root import Root
from pipeline.workspace.storage import mirror
from pipeline.workspace.storage.digests import value_digest


class Receipt(Record):
    number: int
    run: str = ""
    fingerprint: str = ""
    checksum: str = ""
    """The digest of the version's `version.json`, which lists those of its other files."""
    withdrawn: list[str] = []
    recipes: dict[str, ModelProvenance] = {}
    abandoned: str = ""
    """Who gave the version up as lost, when and why."""

    @classmethod
    def at(cls, path: Path) -> "Receipt | None":
        """Reads a receipt. Returns None if it is absent or unreadable."""
        with suppress(FileNotFoundError, NotADirectoryError, PermissionError, ValueError):
            if mirror.fetch(path) or not url_of(path):
                return cls.read(path)
        return None

    def store(self, path: Path) -> None:
        """Writes the receipt, unless another machine has written a later one meanwhile."""
        earlier = self.at(path)
        if earlier != self and not (earlier and earlier.number > self.number):
            self.write(path)
            mirror.store(path)


def in_serving_folder(folder: Path) -> Path:
    """Returns the path of the copy that every root which pushes to the folder reads."""
    return folder / ".latest.json"


def in_root(root: Root, folder: Path) -> Path:
    """Returns the path of the root's own copy, which outlives the serving folder.

    A serving folder inside the root is known by its relative path, so the root may be moved.
    """
    place = folder.relative_to(root.path) if folder.is_relative_to(root.path) else folder
    return root.path / "pushed" / f"{value_digest(portable(place))}.json"
