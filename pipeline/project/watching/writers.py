"""Finds an input file that another program is still writing."""

import os
import stat
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from headrace_common.locations import url_of


def unfinished_file(paths: Iterable[Path], settle_seconds: float) -> Path | None:
    """Returns a file that has just changed or is open for writing. A store's objects are whole."""
    now, held = time.time(), set(_open_for_writing())
    for path in (path for path in paths if not url_of(path)):
        with suppress(OSError):  # Whatever reads the file reports that.
            status = path.stat()
            # A copy may keep its source's modification time, but no program can set this one.
            is_fresh = abs(now - status.st_ctime) < settle_seconds
            if is_fresh or (status.st_dev, status.st_ino) in held:
                return path
    return None


def _open_for_writing() -> Iterator[tuple[int, int]]:
    """Yields the device and inode of each such file, for the processes that Linux lets us see."""
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            for link in list((process / "fd").iterdir()):
                with suppress(OSError):
                    if os.lstat(link).st_mode & stat.S_IWUSR:  # The link shows how it was opened.
                        status = link.stat()
                        yield status.st_dev, status.st_ino
