"""Lists, reads, writes and deletes single objects, each named by its path in the mirror."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import tenacity
from pyarrow import fs

from headrace_common.locations import url_of
from headrace_common.progress import watcher
from pipeline.workspace.storage import stores, uploads
from pipeline.workspace.storage.stores import StorageError

SECONDS_BETWEEN_TRIES = 2

_BYTES_A_READ = 2**23


def remote_files(path: Path) -> dict[Path, str]:
    """The mirror path of each object at or under `path`, and a stamp that changes with it."""
    if not url_of(path):
        return {}
    with _opened(path) as (system, key):
        found = [system.get_file_info(key)]
        if found[0].type != fs.FileType.File:
            found = system.get_file_info(fs.FileSelector(key, allow_not_found=True, recursive=True))
    files = {entry.path.removeprefix(key): entry for entry in found if entry.is_file}
    return {
        path / name.lstrip("/"): f"{entry.size} {entry.mtime_ns // 10**9}"
        for name, entry in files.items()
        if ".." not in name.split("/")  # Such a key would leave the mirror.
    }


def size_in(stamp: str) -> int:
    return int(stamp.partition(" ")[0] or 0)


def time_in(stamp: str) -> int:
    return int(stamp.partition(" ")[2])


def revision(file: Path) -> str:
    """A stamp that also tells two writes within one second apart. Empty if there is no object."""
    with _opened(file) as (system, key):
        if not (entry := system.get_file_info(key)).is_file:
            return ""
        with system.open_input_stream(key, compression=None) as source:
            facts = source.metadata()
    return f"{entry.size} {entry.mtime_ns} {facts.get('ETag') or facts.get('generation')}"


def download(file: Path, target: BinaryIO) -> None:
    with _opened(file) as (system, key), system.open_input_stream(key, compression=None) as source:
        shutil.copyfileobj(source, target, _BYTES_A_READ)


def upload(source: BinaryIO, file: Path) -> None:
    uploads.put(url_of(file) or "", source)


def delete(file: Path) -> None:
    with _opened(file) as (system, key), suppress(FileNotFoundError):
        system.delete_file(key)


def delete_if_empty(folder: Path) -> None:
    """Deleting an object leaves an empty marker for its folder, which readers take for content."""
    with _opened(folder) as (system, key), suppress(OSError):  # There may be no marker.
        entries = system.get_file_info(fs.FileSelector(key, recursive=True))
        if not any(entry.is_file for entry in entries):
            system.delete_dir(key)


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
def _opened(path: Path) -> Iterator[tuple[fs.FileSystem, str]]:
    url = url_of(path) or ""
    try:
        yield stores.opened(url)
    except OSError as error:
        raise StorageError.of(url, error) from None
