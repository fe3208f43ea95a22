"""Lists the files at a path, and reads splits from the names of files and folders."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

from pipeline.data.files import matches_of

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".gif", ".webp", ".tif", ".tiff", ".jfif")

_HIDDEN = re.compile(r"\.|__MACOSX$|@eaDir$")
SPLIT_WORDS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "eval", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}


@dataclass(frozen=True)
class Place:
    """The files at one path of the config, and the folder that their names are relative to."""

    root: Path
    files: list[Path]
    is_one_file: bool = False

    @classmethod
    def at(cls, pattern: str | Path) -> Self:
        """Lists a file, a folder or a glob, without hidden files."""
        path = Path(pattern)
        root = next((folder for folder in (path, *path.parents) if folder.is_dir()), path)
        matches = matches_of(str(path), _HIDDEN)
        return cls(root, sorted(file for match in matches for file in _walk(match)), path.is_file())

    @cached_property
    def images(self) -> list[Path]:
        return self.ending(*IMAGE_SUFFIXES)

    def ending(self, *suffixes: str) -> list[Path]:
        return [file for file in self.files if file.name.lower().endswith(suffixes)]

    def name_of(self, file: Path) -> str:
        return os.fsencode(os.path.relpath(file, self.root)).decode(errors="replace")

    def folders_of(self, file: Path) -> tuple[str | None, list[str]]:
        """Returns the split that a folder above the file is named for, and the other folders.

        Their names may not be UTF-8: `os.fsencode` gives their bytes.
        """
        split, others, parent = None, [], self.root
        for name in os.path.relpath(file, self.root).split("/")[:-1]:
            parent /= name
            if split is None and parent in self._split_folders:
                split = SPLIT_WORDS[name.lower()]
            else:
                others.append(name)
        return split, others

    @cached_property
    def _split_folders(self) -> set[Path]:
        """Returns the folders that name a split. Beside `bus` and `tram`, `train` is a class."""
        inside = defaultdict(set)
        for folder in {file.parent for file in self.images or self.files}:
            for path in (folder, *folder.parents):
                if path.is_relative_to(self.root) and path != self.root:
                    inside[path.parent].add(path)
        found = set()
        for folders in list(inside.values()):
            named = {folder for folder in folders if folder.name.lower() in SPLIT_WORDS}
            if named == folders or len(named) > 1 or all(folder in inside for folder in named):
                found |= named
        return found

    def split_named_in(self, file: Path) -> str | None:
        """Returns the split in a name like `instances_val2017.json`; None for a lone file."""
        words = re.findall("[a-z]+", self.name_of(file).lower())
        named = [SPLIT_WORDS[word] for word in words if word in SPLIT_WORDS]
        return named[-1] if named and not self.is_one_file else None


def words_of(name: str) -> list[str]:
    """Returns the words and numbers in a path, in lower case, with one spelling for each split."""
    words = re.findall(r"[^\W\d_]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
    return [SPLIT_WORDS.get(word, word) for word in words]


def _walk(path: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    if not path.is_dir():
        yield path
    elif not (path / "format.json").exists() or not (path / "logs").is_dir():  # Skips a root.
        real = path.resolve()
        for entry in () if real in above else path.iterdir():
            if not _HIDDEN.match(entry.name):
                yield from _walk(entry, above | {real})
