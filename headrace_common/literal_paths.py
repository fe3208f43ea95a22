"""Paths that Beam and TensorFlow take literally. They would read `[`, `*` and `?` as a glob."""

import os
import re
from functools import cache
from pathlib import Path

_GLOB_CHARACTER = re.compile(r"[*?\[\\]")


def has_glob_characters(path: str | Path) -> bool:
    return bool(_GLOB_CHARACTER.search(str(path)))


def literal_path(path: Path) -> str:
    """Returns an alias of the path without glob characters, valid while this process lives.

    The alias leads through an open descriptor, which needs no writable folder and leaves nothing
    behind. Each folder with such a character in its name must exist.
    """
    for folder in (path, *path.parents):
        if has_glob_characters(folder.name):
            status = folder.stat()
            descriptor = _descriptor(folder, status.st_dev, status.st_ino)
            # With the process's number, so that Beam's worker processes can follow it too.
            alias = Path("/proc/self/fd").resolve() / str(descriptor)
            return str(alias / path.relative_to(folder))
    return str(path)


@cache
def _descriptor(folder: Path, _device: int, _inode: int) -> int:
    """Opens a folder once. The cache's key has the inode, because a folder may be replaced."""
    return os.open(folder, os.O_PATH | os.O_DIRECTORY)
