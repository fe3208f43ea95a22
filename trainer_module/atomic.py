"""Write, then rename: a file or folder appears whole or not at all."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_PARTIAL = ".partial-"


@contextmanager
def writing_file(path: Path) -> Iterator[Path]:
    """Yields a hidden path beside `path`, which replaces it when the block succeeds."""
    draft = _draft_beside(path)
    try:
        yield draft
        _flush(draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def writing_folder(path: Path) -> Iterator[Path]:
    """Yields a hidden folder beside `path`. Fails if `path` has content when the block ends."""
    draft = _draft_beside(path)
    draft.mkdir()
    try:
        yield draft
        for written in draft.rglob("*"):
            _flush(written)
        draft.rename(path)
        _flush(path.parent)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def write_text(path: Path, text: str) -> None:
    with writing_file(path) as draft:
        draft.write_text(text, encoding="utf-8")


def remove_folder(path: Path) -> None:
    """Hides the folder first, so that no reader finds half of it."""
    if path.exists():
        shutil.rmtree(path.rename(_draft_beside(path)))


def remove_drafts(folder: Path) -> None:
    """Removes what killed writers left. The caller must be the folder's only writer."""
    for draft in folder.glob(f"{_PARTIAL}*"):
        if draft.is_dir():
            shutil.rmtree(draft)
        else:
            draft.unlink()


def is_draft(path: Path) -> bool:
    return any(part.startswith(_PARTIAL) for part in path.parts)


def _draft_beside(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(f"{_PARTIAL}{uuid.uuid4().hex[:8]}-{path.name}")


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
