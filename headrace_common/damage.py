"""Tells damaged files from those that are only unreadable for now, and removes damaged ones."""

import os
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from headrace_common import atomic
from headrace_common.base_models import Record
from headrace_common.errors import HeadraceError
from headrace_common.locations import url_of
from headrace_common.progress import watcher

ABSENT = (FileNotFoundError, NotADirectoryError, IsADirectoryError)
"""The only errors of the operating system that prove a file is not there."""

AnyRecord = TypeVar("AnyRecord", bound=Record)


class UnreadableError(HeadraceError):
    """A read failed for a reason that may pass, so it says nothing about the file."""


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Raises `UnreadableError` for every failure to read but those in `ABSENT`."""
    try:
        yield
    except ABSENT:
        raise
    except (OSError, MemoryError) as error:
        cause = getattr(error, "strerror", None) or str(error) or "Out of memory"
        raise UnreadableError(
            f"Cannot read {path}: {cause}. It was left as it is. Fix that and run the same "
            "command again, or delete it to go on without it."
        ) from error


def read_record(kind: type[AnyRecord], path: Path) -> AnyRecord | None:
    """Reads a record. Returns None if the file is absent, damaged, or not of this kind."""
    try:
        with reading(path):
            return kind.read(path)
    except (*ABSENT, ValueError):
        return None


def names_in(folder: Path) -> list[str]:
    """Lists a folder. Unlike `Path.glob`, it raises if the folder cannot be read."""
    try:
        with reading(folder):
            return sorted(os.listdir(folder))
    except ABSENT:
        return []


def files_under(folder: Path) -> list[str]:
    """Returns the relative path of every file and symbolic link, apart from drafts."""
    found = []
    for path in (folder / name for name in names_in(folder) if not atomic.is_draft(Path(name))):
        if path.is_dir() and not path.is_symlink():
            found += [f"{path.name}/{name}" for name in files_under(path)]
        else:
            found.append(path.name)
    return found


def clear_away(folder: Path, is_own: Callable[[str], object]) -> None:
    """Removes a folder. Files that are not provably Headrace's move to a folder beside it."""
    names = files_under(folder)
    if url_of(folder) or all(map(is_own, names)):  # A mirror holds only copies.
        atomic.remove_folder(folder)
        return
    kept = folder.rename(folder.with_name(f"{folder.name}.kept-{secrets.token_hex(4)}"))
    for name in filter(is_own, names):
        (kept / name).unlink()
    watcher().noted(
        f"{folder} is made again. The files in it that Headrace did not write are now in {kept}."
    )
