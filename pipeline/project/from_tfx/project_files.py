"""Finds the files of a TFX project, also by paths that were written for another machine."""

import os
import re
from functools import cached_property
from pathlib import Path
from typing import Any

from pipeline.project.from_tfx.values import GAP

_NOT_SOURCE = re.compile(
    r"\..*|__pycache__|node_modules|site-packages|runs|Transform|Trainer|Tuner|\w*ExampleGen|_wheels"
)
"""Folders of libraries, and of what pipelines have written."""
_TEST_FILE = re.compile(r"test_.*|.*_test|conftest")
_TABLE_SUFFIXES = (".csv", ".tsv", ".parquet", ".tfrecord", ".tfrecords")


class ProjectFiles:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @cached_property
    def paths(self) -> list[Path]:
        """The project's files and folders, with those nearest to the top first."""
        found = []
        for parent, folders, files in os.walk(self.folder):
            folders[:] = [name for name in folders if not _NOT_SOURCE.fullmatch(name)]
            found += [Path(parent, name) for name in (*folders, *files)]
        return sorted(found, key=lambda path: (len(path.parts), path))

    def code(self, *suffixes: str) -> list[Path]:
        own = (path for path in self.paths if path.suffix in suffixes and path.is_file())
        return [path for path in own if not _TEST_FILE.fullmatch(path.stem)]

    def modules_with(self, function: str) -> list[Path]:
        definition = re.compile(rf"(?m)^(?:def {function}\(|{function} *=)".encode())
        return [file for file in self.code(".py") if definition.search(file.read_bytes())]

    def data_folders(self) -> list[Path]:
        tables = (path for path in self.paths if set(path.suffixes) & set(_TABLE_SUFFIXES))
        return list(dict.fromkeys(path.parent for path in tables))

    def at(self, given: Any) -> Path | None:
        """Returns the project's file or folder whose path shares the longest ending with `given`.

        Returns None if there is none, or if several fit equally well.
        """
        if not isinstance(given, str):
            return None
        if GAP not in given and os.path.isabs(given) and os.path.exists(given):
            return Path(os.path.normpath(given))
        parts = [part for part in re.split(r"[\\/]", given) if part not in ("", ".", "..")]
        for start in range(len(parts)):
            ending = tuple(parts[start:])
            if GAP not in "".join(ending) and self.folder.joinpath(*ending).exists():
                return self.folder.joinpath(*ending)
            if fitting := [path for path in self.paths if path.parts[-len(ending) :] == ending]:
                return None if fitting[1:] else fitting[0]
        return None
