"""Write, then rename: a file or folder appears whole or not at all.

A writer holds a lock on its hidden draft. The lock ends with the process, however that ends, so the
next write in the same folder can tell what a killed writer left from what a live one is writing.
"""

import fcntl
import os
import re
import shutil
import socket
import time
import uuid
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

_DRAFT = re.compile(r"\.partial-[0-9a-f]{8}-.+")
"""Matches any draft's name. Older drafts end in their target's name, and have no lock."""
_LOCKED_DRAFT = re.compile(r"\.partial-(?P<host>[0-9a-f]{8})-[0-9a-f]{32}(\.\w+)*")
_EXTENSIONS = re.compile(r"(\.\w{1,8}){0,2}\Z", re.ASCII)
_SECONDS_TO_TRUST_OTHER_HOSTS = 7 * 86_400
_MOST_NAMES_TO_LIST_AGAIN = 1_000

# Listing a folder for each of its many files would take quadratic time, so these are swept once.
_crowded_folders: set[Path] = set()


@contextmanager
def writing_file(path: Path) -> Iterator[Path]:
    """Yields an empty hidden file beside `path`, which replaces it when the block succeeds."""
    with _locked_draft(path, Path.touch) as draft:
        yield draft
        _flush(draft)
        draft.replace(path)


@contextmanager
def writing_folder(path: Path) -> Iterator[Path]:
    """Yields a hidden folder beside `path`. Fails if `path` has content when the block ends."""
    with _locked_draft(path, Path.mkdir) as draft:
        yield draft
        for written in draft.rglob("*"):
            _flush(written)
        draft.rename(path)
        _flush(path.parent)


def scratch_file(beside: Path) -> AbstractContextManager[Path]:
    """Yields a temporary file beside a path. If the process is killed, a later write removes it."""
    return _locked_draft(beside, Path.touch)


def write_text(path: Path, text: str) -> None:
    with writing_file(path) as draft:
        draft.write_text(text, encoding="utf-8")


def remove_folder(path: Path) -> None:
    """Removes a folder. It is renamed first, so that no reader finds half of it."""
    if path.exists():
        hidden = path.rename(_draft_beside(path))
        with suppress(FileNotFoundError):  # Another writer took it for abandoned, and removes it.
            shutil.rmtree(hidden)


def remove_drafts(folder: Path) -> None:
    """Removes what killed writers left on any host. The caller must be the folder's only writer."""
    for draft in folder.glob(".partial-*"):
        if _DRAFT.fullmatch(draft.name):
            with suppress(OSError):
                _remove_unless_locked(draft, has_no_other_writer=True)


def is_draft(path: Path) -> bool:
    return any(map(_DRAFT.fullmatch, path.parts))


@contextmanager
def _locked_draft(path: Path, create: Callable[[Path], None]) -> Iterator[Path]:
    path.parent.mkdir(parents=True, exist_ok=True)
    with suppress(OSError):  # A folder may be writable although it cannot be listed.
        _remove_abandoned_drafts(path.parent)
    descriptor = None
    while descriptor is None:
        create(draft := _draft_beside(path))
        descriptor = _lock(draft)
    try:
        yield draft
    finally:
        _remove(draft)
        os.close(descriptor)


def _lock(draft: Path) -> int | None:
    """Locks the draft, and returns its descriptor, or None if another writer just removed it."""
    try:
        descriptor = os.open(draft, os.O_RDONLY)
    except FileNotFoundError:
        return None
    with suppress(OSError):  # Some network file systems have no locks.
        fcntl.flock(descriptor, fcntl.LOCK_SH)
    if draft.exists():
        return descriptor
    os.close(descriptor)
    return None


def _remove_abandoned_drafts(folder: Path) -> None:
    if folder in _crowded_folders:
        return
    names = os.listdir(folder)
    if len(names) > _MOST_NAMES_TO_LIST_AGAIN:
        _crowded_folders.add(folder)
    for found in filter(None, map(_LOCKED_DRAFT.fullmatch, names)):
        with suppress(OSError):
            draft = folder / found[0]
            # A network file system may not show the lock that another host holds.
            is_old = time.time() - draft.stat().st_mtime > _SECONDS_TO_TRUST_OTHER_HOSTS
            if found["host"] == _host() or is_old:
                _remove_unless_locked(draft, has_no_other_writer=False)


def _remove_unless_locked(draft: Path, has_no_other_writer: bool) -> None:
    # NFS gives an exclusive lock on a file only to those who may write to it.
    descriptor = os.open(draft, os.O_NOFOLLOW | (os.O_RDONLY if draft.is_dir() else os.O_RDWR))
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        if has_no_other_writer and not isinstance(error, BlockingIOError):
            _remove(draft)
    else:
        _remove(draft)
    finally:
        os.close(descriptor)


def _remove(draft: Path) -> None:
    if draft.is_dir():
        shutil.rmtree(draft, ignore_errors=True)
    else:
        draft.unlink(missing_ok=True)


def _draft_beside(path: Path) -> Path:
    """Returns a new draft's path. It keeps the extensions, which tell libraries the format."""
    extensions = _EXTENSIONS.search(path.name)
    assert extensions
    return path.with_name(f".partial-{_host()}-{uuid.uuid4().hex}{extensions[0]}")


def _host() -> str:
    return f"{zlib.crc32(socket.gethostname().encode()):08x}"


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
