"""Copies between an object store and its mirror, which is a local folder that caches its objects.

Each function takes a local path, and does nothing if that is not inside a mirror.

The mirror may be stale, partial or cleared, so what it lacks says nothing about the store. An
object is deleted only when it is named, never by a prefix or because the mirror lacks it.
"""

import os
import threading
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

from headrace_common import atomic
from headrace_common.errors import HeadraceError
from headrace_common.locations import url_of
from headrace_common.progress import watcher
from pipeline.workspace.storage import objects
from pipeline.workspace.storage.objects import remote_files
from pipeline.workspace.storage.stamps import local_stamp, stamps_of
from pipeline.workspace.storage.stores import StorageError
from trainer_module.training.checkpoints import CHECKPOINT_FILES, Checkpoints

__all__ = ["StorageError", "fetch", "fetch_log", "mirrored", "remote_files", "remove", "store"]

_THREADS = 8
_PATIENCE_SECONDS = 300
_PATIENCE_SECONDS_WHEN_INTERRUPTED = 10


def fetch(
    path: Path, only: Callable[[Path], bool] = bool, prune: bool = False, keep_changes: bool = False
) -> Collection[Path]:
    """Brings the mirror of a file or folder up to date. Returns every path in the store there.

    `only` chooses the files to download. `prune` removes from the mirror what the store lacks.
    `keep_changes` keeps a file that waits for its upload, unless its object has changed too.
    """
    remote = remote_files(path)

    def download(file: Path) -> None:
        with stamps_of(file) as known:
            local = local_stamp(file)
            if local and known.remote == remote[file] and (keep_changes or known.local == local):
                return
            # The listing is out of date if another process has uploaded the file since.
            if local and keep_changes and known.remote == remote_files(file).get(file):
                return
            with atomic.writing_file(file) as draft, draft.open("wb") as target:
                objects.download(file, target)
            known.note(remote[file], local_stamp(file))

    _in_parallel(download, filter(only, remote))
    for file in _local_files(path) if prune and url_of(path) else ():
        if file not in remote and only(file):
            file.unlink(missing_ok=True)
    return remote.keys()


def fetch_log(file: Path) -> None:
    """Merges a log: the stored lines come first, then those that this machine has yet to store."""
    if stored := remote_files(file).get(file):
        with stamps_of(file) as known:
            if known.remote != stored or not file.exists():
                file.parent.mkdir(parents=True, exist_ok=True)
                with file.open("a+b") as log:  # In place, because this process is writing to it.
                    log.seek(objects.size_in(known.remote))
                    unstored = log.read()
                    log.truncate(0)
                    objects.download(file, log)
                    log.write(unstored)
                known.note(stored, "")


def store(path: Path, last: str = "", patience: float = _PATIENCE_SECONDS) -> None:
    """Uploads new and changed files. The file named `last` goes last, to mark the folder whole.

    An outage is waited out for up to `patience` seconds.
    """
    if url_of(path):
        objects.wait_out_outage(lambda: _upload(path, last), path, patience)


def remove(path: Path, first: str = "", is_own: Callable[[str], object] | None = None) -> None:
    """Deletes an object, or Headrace's own objects in a folder, from the store only.

    `is_own` picks the objects by their relative paths. By default they are those that this machine
    uploaded. Drafts always go. The file named `first`, which marks the folder as complete, goes
    first.
    """
    remote = remote_files(path)

    def is_ours(file: Path) -> bool:
        if file == path or atomic.is_draft(file):
            return True
        if is_own:
            return bool(is_own(file.relative_to(path).as_posix()))
        with stamps_of(file) as known:
            return known.was_uploaded and known.remote == remote[file]

    own = list(filter(is_ours, remote))
    _in_parallel(objects.delete, (file for file in own if file == path / first))
    _in_parallel(objects.delete, (file for file in own if file != path / first))
    if own and path not in remote:
        objects.delete_if_empty(path)


@contextmanager
def mirrored(folder: Path, last: str) -> Iterator[None]:
    """Keeps uploading a training's folder while the block writes to it. An outage delays that."""
    if not url_of(folder):
        yield
        return
    with _uploading_training(folder, last) as upload:
        is_over = threading.Event()
        thread = threading.Thread(target=_keep_up, args=(upload, is_over), daemon=True)
        thread.start()
        patience = _PATIENCE_SECONDS_WHEN_INTERRUPTED
        try:
            yield
            patience = _PATIENCE_SECONDS
        finally:
            is_over.set()
            thread.join()
            objects.wait_out_outage(upload, folder, patience)


@contextmanager
def _uploading_training(folder: Path, last: str) -> Iterator[Callable[[], None]]:
    """Yields a function that uploads the folder, and deletes what this process has pruned."""
    folder.mkdir(parents=True, exist_ok=True)
    started_with = _local_files(folder)
    descriptor = os.open(folder, os.O_RDONLY)  # It keeps a new folder from getting this inode.

    def was_cleared() -> bool:
        with suppress(FileNotFoundError):
            is_same = os.path.samestat(os.fstat(descriptor), folder.stat())
            return not (is_same and all(f.exists() for f in started_with if f.parent == folder))
        return True

    def upload() -> None:
        pending = list(prunings)
        # A log that was begun again in a cleared mirror must not replace the stored one.
        _upload(folder, last, may_replace=lambda: not was_cleared())
        stored = remote_files(folder) if pending else {}
        # The store gives up a checkpoint only once it has those that took its place.
        if pending and all(
            c / name in stored for c in pending[-1].kept for name in CHECKPOINT_FILES
        ):
            for checkpoint in (c for pruning in pending for c in pruning.removed):
                if any(checkpoint / name in stored for name in CHECKPOINT_FILES):
                    remove(checkpoint, first=last, is_own=CHECKPOINT_FILES.__contains__)
            del prunings[: len(pending)]

    try:
        with Checkpoints(folder).noting_prunings() as prunings:
            yield upload
        if was_cleared():  # The training may not have noticed, but the run's records are gone.
            raise FileNotFoundError(folder)
    except Exception as error:
        if was_cleared():
            raise HeadraceError(
                f"The local mirror of {url_of(folder)} was cleared during training. "
                "The same command resumes from the checkpoints in the store."
            ) from error
        raise
    finally:
        os.close(descriptor)


def _keep_up(upload: Callable[[], None], is_over: threading.Event) -> None:
    has_told = False
    while not is_over.wait(objects.SECONDS_BETWEEN_TRIES):
        try:
            upload()
        except (StorageError, OSError) as error:
            if not has_told:
                watcher().noted(f"{error} Training goes on, and its checkpoints follow later.")
            has_told = True


def _upload(path: Path, last: str, may_replace: Callable[[], bool] = lambda: True) -> None:
    local, remote = _local_files(path), remote_files(path)
    vanished: list[Path] = []

    def upload(file: Path) -> None:
        with stamps_of(file) as known:
            stamp = local_stamp(file)
            if file in remote and stamp and (known.local == stamp or not may_replace()):
                return
            try:
                source = file.open("rb")
            except FileNotFoundError:  # A checkpoint was pruned meanwhile.
                vanished.append(file)
                return
            with source:
                objects.upload(source, file)
            known.note(remote_files(file).get(file, ""), stamp, was_uploaded=True)

    _in_parallel(upload, (file for file in local if file.name != last))
    incomplete = {folder for file in vanished for folder in file.parents}
    _in_parallel(upload, (f for f in local if f.name == last and f.parent not in incomplete))


def _local_files(path: Path) -> list[Path]:
    if path.is_file():
        return [path]
    found = [Path(folder, name) for folder, _, names in os.walk(path) for name in names]
    return [file for file in found if not atomic.is_draft(file.relative_to(path))]


def _in_parallel(work: Callable[[Path], None], files: Iterable[Path]) -> None:
    with ThreadPoolExecutor(_THREADS) as pool:
        list(pool.map(work, files))
