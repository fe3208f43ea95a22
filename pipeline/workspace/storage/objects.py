"""Lists, reads, writes and deletes single objects, each named by its path in the mirror."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from pathlib import Path
from typing import BinaryIO

import tenacity

from headrace_common.locations import portable, url_of
from headrace_common.progress import watcher
from pipeline.workspace.storage.stores import StorageError, opened

SECONDS_BETWEEN_TRIES = 2


def remote_files(path: Path) -> dict[Path, str]:
    """Returns the mirror path of each object at or under `path`, with a stamp of size and time."""
    if not url_of(path):
        return {}
    with _unless_absent(), opened(portable(path)) as (bucket, key):
        single = bucket.find(key) if key else None
        return {
            path / o.key.removeprefix(key).lstrip("/"): f"{o.size} {int(o.modified.timestamp())}"
            for o in ([single] if single else bucket.under(f"{key}/" if key else ""))
            # The first kind of key marks a folder, and the second would lead out of the mirror.
            if not o.key.endswith("/") and ".." not in o.key.split("/")
        }
    return {}


def size_in(stamp: str) -> int:
    return int(stamp.partition(" ")[0] or 0)


def time_in(stamp: str) -> int:
    return int(stamp.partition(" ")[2])


def revision(file: Path) -> str:
    """Returns a stamp that tells even two writes in one second apart, or "" for no object."""
    with opened(portable(file)) as (bucket, key):
        found = bucket.find(key)
    return f"{found.size} {found.modified.timestamp()} {found.revision}" if found else ""


def download(file: Path, target: BinaryIO) -> None:
    with opened(portable(file)) as (bucket, key):
        bucket.download(key, target)


def upload(source: BinaryIO, file: Path) -> None:
    with opened(portable(file)) as (bucket, key):
        bucket.upload(key, source)


def delete(file: Path) -> None:
    with _unless_absent(), opened(portable(file)) as (bucket, key):
        bucket.delete(key)


def delete_if_empty(folder: Path) -> None:
    """Deletes the markers that some tools leave for folders, which readers take for content."""
    with suppress(StorageError), opened(portable(folder)) as (bucket, key):
        keys = {found.key for found in bucket.under(f"{key}/")}
        if all(name.endswith("/") for name in keys):
            for marker in sorted(keys, reverse=True):
                bucket.delete(marker)


def wait_out_outage(action: Callable[[], None], path: Path, patience: float) -> None:
    """Repeats the action for up to `patience` seconds, unless the store refuses it."""
    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception(
            lambda error: isinstance(error, StorageError) and not error.is_refusal
        ),
        stop=tenacity.stop_after_delay(patience),
        wait=tenacity.wait_fixed(SECONDS_BETWEEN_TRIES),
        before_sleep=lambda _: watcher().advanced(0, None, f"waiting for {url_of(path)}"),
        reraise=True,
    )
    retrying(action)


@contextmanager
def _unless_absent() -> Iterator[None]:
    try:
        yield
    except StorageError as error:
        if error.status != HTTPStatus.NOT_FOUND:
            raise
