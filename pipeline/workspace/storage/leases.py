"""Marks a folder as in use, so that `gc` leaves it alone. A mark ends with its process."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def in_use(folder: Path) -> Iterator[None]:
    with _opened(folder) as descriptor:
        with suppress(OSError):  # Some network file systems have no locks.
            fcntl.flock(descriptor, fcntl.LOCK_SH)
        yield


@contextmanager
def unless_in_use(folder: Path) -> Iterator[bool]:
    """Yields whether the folder is free. If it is, nobody can start to use it in the block."""
    with _opened(folder) as descriptor:
        is_free = True
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            is_free = not isinstance(error, BlockingIOError)
        yield is_free


@contextmanager
def _opened(folder: Path) -> Iterator[int]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
