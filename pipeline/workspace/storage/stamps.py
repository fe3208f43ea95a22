"""Remembers how an object and its copy in the mirror looked when they were last equal."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TextIO

from headrace_common.locations import MIRROR

_UPLOADED = "uploaded"


class Stamps:
    def __init__(self, record: TextIO) -> None:
        self._record = record
        record.seek(0)
        self.remote, self.local, origin, *_ = [*record.read().split("\n"), "", ""]
        self.was_uploaded = origin == _UPLOADED
        """Whether this machine wrote the object that has the stamp `remote`."""

    def note(self, remote: str, local: str, was_uploaded: bool = False) -> None:
        self.remote, self.local, self.was_uploaded = remote, local, was_uploaded
        self._record.truncate(0)
        self._record.write("\n".join([remote, local, _UPLOADED if was_uploaded else ""]))
        self._record.flush()


@contextmanager
def stamps_of(file: Path) -> Iterator[Stamps]:
    """Yields a file's stamps under a lock, so that no process takes a transfer for a change."""
    path = Path(str(file).replace(f"/{MIRROR}/", f"/{MIRROR}/stamps/", 1))
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a+", encoding="utf-8") as record:
        with suppress(OSError):  # Some network file systems have no locks.
            fcntl.flock(record, fcntl.LOCK_EX)
        yield Stamps(record)


def local_stamp(file: Path) -> str:
    """Returns the file's size and modification time, or "" if there is no such file."""
    try:
        status = file.stat()
    except FileNotFoundError:
        return ""
    return f"{status.st_size} {status.st_mtime_ns}"
