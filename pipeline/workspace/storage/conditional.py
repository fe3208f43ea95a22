"""Conditional writes: objects that are written only once, so machines agree without a lock."""

import time
from http import HTTPStatus
from io import BytesIO
from pathlib import Path

import tenacity

from headrace_common.locations import portable
from headrace_common.progress import watcher
from pipeline.workspace.storage import mirror, objects
from pipeline.workspace.storage.stores import StorageError, opened

_MOST_CONFLICTS = 6
_SECONDS_AFTER_A_CONFLICT = 0.2
_SECONDS_FOR_A_RIVAL = 3


def write_once(path: Path, content: bytes) -> bytes:
    """Writes the object if it is absent. Returns its content, which may be another writer's."""
    # Looking first narrows the race on a server that ignores the condition.
    if not mirror.fetch(path):
        try:
            if create(portable(path), content):
                return content
        except StorageError as error:
            if error.status != HTTPStatus.NOT_IMPLEMENTED:
                raise
            return _write_and_read_back(path, content)
        mirror.fetch(path)
    return path.read_bytes()


def create(url: str, content: bytes) -> bool:
    """Writes a new object. Returns False, and writes nothing, if it exists."""

    def attempt() -> None:
        with opened(url) as (bucket, key):
            bucket.create(key, content)

    # S3 reports a conflict while another write is under way, which may yet win or fail.
    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception(
            lambda error: isinstance(error, StorageError) and error.status == HTTPStatus.CONFLICT
        ),
        stop=tenacity.stop_after_attempt(_MOST_CONFLICTS),
        wait=tenacity.wait_random_exponential(_SECONDS_AFTER_A_CONFLICT),
        reraise=True,
    )
    try:
        retrying(attempt)
    except StorageError as error:
        if error.status == HTTPStatus.PRECONDITION_FAILED:
            return False
        raise
    return True


def _write_and_read_back(path: Path, content: bytes) -> bytes:
    """Fischer's lock, for an S3 server that has no conditional writes.

    Each writer that finds no object writes one, and waits for the others to finish theirs. All then
    read the last one's content, as long as no write takes longer than the wait.
    """
    if not objects.remote_files(path):
        watcher().noted(
            f"The server has no conditional writes, so {portable(path)} is read back after "
            f"{_SECONDS_FOR_A_RIVAL} s. A slower write from another machine would go unnoticed."
        )
        objects.upload(BytesIO(content), path)
    time.sleep(_SECONDS_FOR_A_RIVAL)
    objects.download(path, stored := BytesIO())
    return stored.getvalue()
