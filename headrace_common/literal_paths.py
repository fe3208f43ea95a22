"""Beam and TensorFlow read `[`, `*` and `?` in a path as a glob, and cannot be told otherwise."""

import os
import re
from functools import cache
from pathlib import Path

_GLOB_CHARACTER = re.compile(r"[*?\[\\]")


def has_glob_characters(path: str | Path) -> bool:
    return bool(_GLOB_CHARACTER.search(str(path)))


def literal_path(path: Path) -> str:
    """Another name for the path, without such characters, that lasts as long as this process.

    It leads through an open descriptor, which needs no writable folder and leaves nothing behind.
    Each folder with such a character in its name must exist.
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
    """The inode is part of the key, because a folder may be replaced by another of its name."""
    return os.open(folder, os.O_PATH | os.O_DIRECTORY)
