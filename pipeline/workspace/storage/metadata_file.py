"""Keeps `metadata.sqlite` in step with an object store. Copies are merged, and never replaced."""

import sqlite3
from contextlib import closing, suppress
from pathlib import Path

from headrace_common import atomic
from headrace_common.errors import ConfigError
from headrace_common.locations import url_of
from pipeline.workspace.storage import objects
from pipeline.workspace.storage.metadata_merge import merge
from pipeline.workspace.storage.stamps import Stamps, local_stamp, stamps_of

_SECONDS_TO_WAIT_FOR_A_WRITER = 60


def fetch(file: Path) -> None:
    """Adds to the mirror's copy what other machines have stored."""
    if url_of(file):
        with stamps_of(file) as known:
            _take_in(file, known)


def store(file: Path, patience: float) -> None:
    """Merges in the stored file, and uploads the result. `patience` is in seconds of outage."""

    def take_in_and_upload() -> None:
        with stamps_of(file) as known:
            is_stored = _take_in(file, known)
            if not (is_stored and known.was_uploaded and known.local == local_stamp(file)):
                _upload(file, known)

    if url_of(file) and file.exists():
        objects.wait_out_outage(take_in_and_upload, file, patience)


def is_foreign(file: Path) -> bool:
    """Whether this is a SQLite database of something other than ML Metadata."""
    uri = f"{file.absolute().as_uri()}?mode=ro"
    with suppress(sqlite3.Error), closing(sqlite3.connect(uri, uri=True)) as database:
        tables = _tables(database)
        return bool(tables) and "MLMDEnv" not in tables
    return False  # It is absent, or ML Metadata will say what is wrong with it.


def _take_in(file: Path, known: Stamps) -> bool:
    """Merges the stored file into the local one. Returns whether the store has the file."""
    revision = objects.revision(file)
    # A copy that has changed may have been begun anew, so it is merged even with what it once had.
    if not revision or (known.remote, known.local) == (revision, local_stamp(file)):
        return bool(revision)
    if not file.exists():
        file.with_name(f"{file.name}-journal").unlink(missing_ok=True)
        with atomic.writing_file(file) as draft, draft.open("wb") as target:
            objects.download(file, target)
        known.note(revision, local_stamp(file))
        return True
    with atomic.scratch_file(file) as theirs:
        with theirs.open("wb") as target:
            objects.download(file, target)
        try:
            with _connect(file) as ours, _connect(theirs) as stored:
                if not _tables(ours):
                    stored.backup(ours)
                elif _tables(stored):
                    merge(theirs, into=ours)
        except sqlite3.Error as error:
            raise ConfigError(
                f"Cannot merge {url_of(file)} with this machine's copy: {error}. Neither was "
                "changed. Restore the stored file, or clear the mirror if the copy is damaged."
            ) from None
    known.note(revision, local_stamp(file))
    return True


def _upload(file: Path, known: Stamps) -> None:
    """Uploads a snapshot, because another command may be in the middle of a transaction."""
    stamp = local_stamp(file)
    with atomic.scratch_file(file) as snapshot:
        with _connect(file) as ours, _connect(snapshot) as copy:
            ours.backup(copy)
        with snapshot.open("rb") as source:
            objects.upload(source, file)
    known.note(objects.revision(file), stamp, was_uploaded=True)


def _connect(file: Path) -> closing[sqlite3.Connection]:
    return closing(sqlite3.connect(file, _SECONDS_TO_WAIT_FOR_A_WRITER, isolation_level=None))


def _tables(database: sqlite3.Connection) -> set[str]:
    return {name for (name,) in database.execute("select name from sqlite_master")}
