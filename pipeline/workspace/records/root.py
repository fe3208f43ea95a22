"""The root: the folder that holds a pipeline's metadata, artifacts, checkpoints and logs."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

import filelock

from headrace_common.errors import ConfigError
from pipeline.workspace.config.config import Config
from pipeline.workspace.records import root_format
from pipeline.workspace.records.layout import Layout
from pipeline.workspace.records.root_format import (
    foreign_file_error,
    is_foreign_json,
    is_foreign_lock,
    is_layout,
)
from pipeline.workspace.storage import metadata_file, mirror
from pipeline.workspace.storage.digests import is_memo

LAYOUT_FILE = "layout.json"


class RootBusyError(ConfigError):
    """Another command holds the root's lock."""


def new_run_id() -> str:
    return f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"


class Root:
    def __init__(self, path: str | Path, database: str | None = None, name: str = "") -> None:
        self.database, self.name = database, name
        """The URL of the metadata's database, if any, and the pipeline's name in it."""
        self.path = Path(path)
        self.metadata = self.path / "metadata.sqlite"
        self.artifacts = self.path / "artifacts"
        self.parts = self.path / "parts"
        self.trainings = self.path / "training"
        self.logs = self.path / "logs"
        self.frames = self.path / "frames"
        self.predictions = self.path / "predictions"
        self.monitoring = self.path / "monitoring"
        self.digest_memo = self.path / "digests.json"
        self._lock = self.path / ".lock"
        self._format = self.path / "format.json"

    @classmethod
    def of(cls, config: Config) -> "Root":
        return cls(config.root, config.metadata, config.name)

    @property
    def own_paths(self) -> list[Path]:
        """The paths that Headrace writes to. With `root: .`, the root also has the user's files."""
        names = ("runs", "bad_rows", "serving", "pushed", ".tfx", LAYOUT_FILE)
        journals = (Path(f"{self.metadata}-{kind}") for kind in ("journal", "wal", "shm"))
        return [
            *(self.metadata, *journals, self.digest_memo, self._lock, self._format),
            *(self.artifacts, self.parts, self.trainings, self.logs, self.frames),
            *(self.predictions, self.monitoring),
            *(self.path / name for name in names),
        ]

    @property
    def has_metadata(self) -> bool:
        if not self.database:
            metadata_file.fetch(self.metadata)
        return bool(self.database) or self.metadata.exists()

    def store_records(self, run: str | None = None, patience: float = 60) -> None:
        """Uploads the metadata and the run's records, if the root is on an object store."""
        own = [self.archive(run), self.logs / f"{run}.log", self.bad_rows(run)] if run else []
        for path in filter(Path.exists, [self._format, *own]):
            mirror.store(path, patience=patience)
        if not self.database:
            metadata_file.store(self.metadata, patience)

    def bad_rows(self, run: str) -> Path:
        return self.path / "bad_rows" / f"{run}.jsonl"

    def report(self, run: str) -> Path:
        return self.archive(run) / "report.html"

    def archive(self, run: str) -> Path:
        return self.path / "runs" / run

    def require_known_format(self) -> None:
        root_format.require_known(self._format)

    def require_own_files(self) -> None:
        """Raises `ConfigError` if a user's file has a name that Headrace writes to in a root."""
        layout, is_used = self.path / LAYOUT_FILE, self._format.exists()
        mirror.fetch(layout)
        folders = (self.artifacts, self.parts, self.trainings, self.logs, self.archive(""))
        is_foreign = {
            **{folder: folder.is_file() for folder in folders},
            layout: is_foreign_json(layout, is_layout, is_used),
            self.digest_memo: is_foreign_json(self.digest_memo, is_memo, is_used),
            self.metadata: not self.database and metadata_file.is_foreign(self.metadata),
            self._lock: is_foreign_lock(self._lock),
        }
        for path in filter(is_foreign.__getitem__, is_foreign):
            raise foreign_file_error(path)

    @contextmanager
    def locked(self, wait_seconds: float = 1) -> Iterator[None]:
        """Locks the root against other writers. The lock ends with its process, even on a kill."""
        self.require_known_format()
        lock = filelock.FileLock(self._lock, timeout=wait_seconds)
        try:
            self.require_own_files()
            lock.acquire()
            root_format.mark(self._format)
        except filelock.Timeout:
            problem = f"Another Headrace command is working in {self.path}."
            raise RootBusyError(f"{problem} Wait for it to end, or choose another root.") from None
        except OSError as error:
            problem = f"Cannot write to the root {self.path}: {error.strerror}."
            raise ConfigError(f"{problem} Fix that, or choose another root.") from None
        try:
            if not self.database:
                metadata_file.fetch(self.metadata)
            yield
        finally:
            lock.release()

    def run_in_progress(self) -> str | None:
        """Returns the id of the run that holds the root's lock, if there is one."""
        if is_foreign_lock(self._lock):
            return None
        try:
            with filelock.FileLock(self._lock, blocking=False):
                return None
        except PermissionError:  # Nobody runs in a read-only root.
            return None
        except filelock.Timeout:
            logs = [log for log in self.logs.glob("*.log") if not log.stem.endswith("-worker")]
            return max(logs, key=lambda log: log.stat().st_mtime_ns).stem if logs else None

    def latest_layout(self) -> Layout | None:
        mirror.fetch(self.path / LAYOUT_FILE)
        try:
            return Layout.read(self.path / LAYOUT_FILE)
        except (OSError, ValueError):
            return None

    def remember_layout(self, layout: Layout) -> None:
        layout.write(self.path / LAYOUT_FILE)
        mirror.store(self.path / LAYOUT_FILE)
