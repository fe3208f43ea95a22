"""Content digests of values, files and folders."""

import contextlib
import hashlib
import json
import time
from pathlib import Path
from typing import Any

from headrace_common import atomic, damage

# A file written again within the same tick of the file system's clock keeps its times.
_SETTLING_NANOSECONDS = 2 * 10**9


def value_digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:24]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def input_digest(path: Path, memo: "DigestMemo | None" = None) -> str:
    """Returns the file's digest, or "absent" if it is unreadable, which its reader reports."""
    try:
        return memo.of(path) if memo else file_digest(path)
    except OSError:
        return "absent"


def folder_digests(folder: Path, memo: "DigestMemo | None" = None) -> dict[str, str]:
    digest = memo.of if memo else file_digest
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): digest(path) for path in files}


def settled_stamp(path: Path) -> tuple[int, ...] | None:
    """Returns the file's size, inode and times, or None if it is absent or just written."""
    try:
        status = path.stat()
    except OSError:
        return None
    has_settled = time.time_ns() - status.st_ctime_ns > _SETTLING_NANOSECONDS
    return (
        (status.st_size, status.st_ino, status.st_mtime_ns, status.st_ctime_ns)
        if has_settled
        else None
    )


def is_memo(content: Any) -> bool:
    """Whether this JSON value is what a `DigestMemo` saves."""
    return isinstance(content, dict) and all(
        isinstance(entry, list) and list(map(type, entry)) == [int, int, int, int, str]
        for entry in content.values()
    )


class DigestMemo:
    """A cache of file digests, valid while the size, inode and times are unchanged, as in git.

    No program can set the change time, so an edit that restores the modification time is seen.
    """

    def __init__(self, store: Path) -> None:
        self._store = store
        self._known: dict[str, list[Any]] = {}
        with contextlib.suppress(OSError, ValueError):
            self._known = json.loads(store.read_bytes())
        self._has_news = False

    def of(self, path: Path) -> str:
        stamp, known = settled_stamp(path), self._known.get(str(path))
        if known and tuple(known[:-1]) == stamp:
            return known[-1]
        digest = file_digest(path)
        if stamp:
            self._known[str(path)] = [*stamp, digest]
            self._has_news = True
        return digest

    def is_intact(self, folder: Path, digests: dict[str, str]) -> bool:
        try:
            with damage.reading(folder):
                return all(self.of(folder / name) == digest for name, digest in digests.items())
        except damage.ABSENT:
            return False

    def save(self) -> None:
        if self._has_news:
            current = {path: entry for path, entry in self._known.items() if Path(path).exists()}
            atomic.write_text(self._store, json.dumps(current))
