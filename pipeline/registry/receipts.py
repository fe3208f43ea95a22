"""What is known of the latest version when its folder is gone or cannot be trusted."""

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
    """Of the version's `version.json`, which has the checksums of its other files."""
    withdrawn: list[str] = []
    recipes: dict[str, ModelProvenance] = {}
    abandoned: str = ""
    """Who gave the version up as lost, when and why."""

    @classmethod
    def at(cls, path: Path) -> "Receipt | None":
        with suppress(FileNotFoundError, NotADirectoryError, PermissionError, ValueError):
            if mirror.fetch(path) or not url_of(path):
                return cls.read(path)
        return None

    def store(self, path: Path) -> None:
        """A later receipt stays, which another machine may have written meanwhile."""
        earlier = self.at(path)
        if earlier != self and not (earlier and earlier.number > self.number):
            self.write(path)
            mirror.store(path)


def in_serving_folder(folder: Path) -> Path:
    """This copy tells every root that pushes to the folder."""
    return folder / ".latest.json"


def in_root(root: Root, folder: Path) -> Path:
    """This copy outlives the serving folder. One inside the root is known after a move too."""
    place = folder.relative_to(root.path) if folder.is_relative_to(root.path) else folder
    return root.path / "pushed" / f"{value_digest(portable(place))}.json"
