"""Copies between an object store and its mirror. For any other path, each function does nothing."""

import os
import re
import shutil
import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

from pipeline.storage.stores import opened
from trainer_module import atomic
from trainer_module.errors import HeadraceError
from trainer_module.locations import MIRROR, url_of
from trainer_module.progress import watcher

_THREADS = 8
_PATIENCE_SECONDS = 300
_SECONDS_BETWEEN_TRIES = 2
_HOPELESS = re.compile(
    "ACCESS_DENIED|NO_SUCH_BUCKET|INVALID_ACCESS|SIGNATURE|PERMISSION|UNAUTH|NOT_FOUND"
)


class StorageError(HeadraceError):
    """An object store cannot be reached, or refuses."""


def remote_files(path: Path) -> dict[Path, str]:
    """The mirror path of each object at or under `path`, and a stamp that changes with it."""
    if not (url := url_of(path)):
        return {}
    from pyarrow import fs

    with _naming(url):
        system, key = opened(url)
        found = [system.get_file_info(key)]
        if found[0].type != fs.FileType.File:
            found = system.get_file_info(fs.FileSelector(key, allow_not_found=True, recursive=True))
    files = {entry.path.removeprefix(key): entry for entry in found if entry.is_file}
    return {
        path / name.lstrip("/"): f"{entry.size} {entry.mtime_ns // 10**9}"
        for name, entry in files.items()
        if ".." not in name.split("/")  # Such a key would leave the mirror.
    }


def fetch(
    path: Path, only: Callable[[Path], bool] = bool, prune: bool = False, keep_changes: bool = False
) -> Collection[Path]:
    """Brings the mirror of a file or folder up to date. Returns all that the store has there."""
    remote = remote_files(path)

    def download(file: Path) -> None:
        known_remote, known_local = _stamps(file)
        is_changed = file.exists() and known_local != _local_stamp(file)
        is_current = file.exists() and not is_changed and known_remote == remote[file]
        if is_current or (keep_changes and is_changed):
            return
        system, key = opened(url_of(file) or "")
        with (
            _naming(url_of(file)),
            system.open_input_stream(key, compression=None) as source,
            atomic.writing_file(file) as draft,
            draft.open("wb") as target,
        ):
            shutil.copyfileobj(source, target, 2**23)
        _note(file, remote[file], _local_stamp(file))

    _in_parallel(download, filter(only, remote))
    for file in _local_files(path) if prune and url_of(path) else ():
        if file not in remote and only(file):
            file.unlink()
    return remote.keys()


def store(path: Path, last: str = "", patience: float = _PATIENCE_SECONDS) -> None:
    """Makes the store equal to the mirror. There is no rename, so files named `last` go last."""
    deadline = time.monotonic() + patience
    while url_of(path):
        try:
            return _store(path, last)
        except StorageError as error:
            if time.monotonic() >= deadline or _HOPELESS.search(str(error)):
                raise
            watcher().advanced(0, None, f"waiting for {url_of(path)}")
            time.sleep(_SECONDS_BETWEEN_TRIES)
    return None


def remove(path: Path, first: str = "") -> None:
    """From the store only. The file named `first` is the one that makes the folder count."""
    if (url := url_of(path)) and (remote := remote_files(path)):
        with _naming(url):
            system, key = opened(url)
            if first and path / first in remote:
                system.delete_file(f"{key}/{first}")
            with suppress(FileNotFoundError):
                (system.delete_file if path in remote else system.delete_dir)(key)


@contextmanager
def mirrored(folder: Path, last: str) -> Iterator[None]:
    """Stores a folder while it is written to. An outage only delays that."""
    is_over = threading.Event()

    def keep_up() -> None:
        has_told = False
        while url_of(folder) and not is_over.wait(_SECONDS_BETWEEN_TRIES):
            try:
                _store(folder, last)
            except StorageError as error:
                if not has_told:
                    watcher().noted(f"{error} Training goes on, and its checkpoints follow later.")
                has_told = True

    thread = threading.Thread(target=keep_up, daemon=True)
    thread.start()
    patience = 10  # For an interrupted run, which must end promptly.
    try:
        yield
        patience = _PATIENCE_SECONDS
    finally:
        is_over.set()
        thread.join()
        store(folder, last, patience)


def _store(path: Path, last: str) -> None:
    local, remote = _local_files(path), remote_files(path)
    vanished = []

    def upload(file: Path) -> None:
        try:
            stamp, source = _local_stamp(file), file.open("rb")
        except FileNotFoundError:  # A checkpoint was pruned meanwhile.
            vanished.append(file)
            return
        with source, _naming(url_of(file)):
            if _stamps(file) != (remote.get(file), stamp):
                system, key = opened(url_of(file) or "")
                with system.open_output_stream(key, compression=None) as target:
                    shutil.copyfileobj(source, target, 2**23)
                _note(file, remote_files(file).get(file, ""), stamp)

    _in_parallel(upload, (file for file in local if file.name != last))
    _in_parallel(upload, (file for file in local if file.name == last))
    if local and not vanished:
        for file in sorted(remote.keys() - set(local), key=lambda file: file.name != last):
            remove(file)


def _local_files(path: Path) -> list[Path]:
    if path.is_file():
        return [path]
    found = [Path(folder, name) for folder, _, names in os.walk(path) for name in names]
    return [file for file in found if not atomic.is_draft(file.relative_to(path))]


def _local_stamp(file: Path) -> str:
    status = file.stat()
    return f"{status.st_size} {status.st_mtime_ns}"


def _stamps(file: Path) -> tuple[str | None, str]:
    """Of the object and of the file, when they were last known to be equal."""
    with suppress(OSError):
        remote, _, local = _stamp_file(file).read_text().partition("\n")
        return remote, local
    return "", ""


def _note(file: Path, remote: str, local: str) -> None:
    _stamp_file(file).parent.mkdir(parents=True, exist_ok=True)
    _stamp_file(file).write_text(f"{remote}\n{local}")


def _stamp_file(file: Path) -> Path:
    return Path(str(file).replace(f"/{MIRROR}/", f"/{MIRROR}/stamps/", 1))


def _in_parallel(work: Callable[[Path], None], files: Iterable[Path]) -> None:
    with ThreadPoolExecutor(_THREADS) as pool:
        list(pool.map(work, files))


@contextmanager
def _naming(url: str | None) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StorageError(f"Cannot use {url}: {str(error).strip().rstrip('.')}.") from None
