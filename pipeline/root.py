"""The folder that holds one pipeline's metadata, artifacts, checkpoints and logs."""

import json
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

from pipeline.config.config import Config
from pipeline.data.layout import Layout
from pipeline.storage import mirror
from trainer_module import atomic
from trainer_module.errors import ConfigError

FORMAT_VERSION = 1
LAYOUT_FILE = "layout.json"


def new_run_id() -> str:
    return f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"


class Root:
    def __init__(self, path: str | Path, database: str | None = None, name: str = "") -> None:
        self.database, self.name = database, name
        """A database may hold several pipelines, which their names tell apart."""
        self.path = Path(path)
        self.metadata = self.path / "metadata.sqlite"
        self.artifacts = self.path / "artifacts"
        self.parts = self.path / "parts"
        self.trainings = self.path / "training"
        self.logs = self.path / "logs"
        self.digest_memo = self.path / "digests.json"
        self._lock = self.path / ".lock"
        self._format = self.path / "format.json"

    @classmethod
    def of(cls, config: Config) -> "Root":
        return cls(config.root, config.metadata, config.name)

    @property
    def has_metadata(self) -> bool:
        mirror.fetch(self.metadata, keep_changes=True)
        return bool(self.database) or self.metadata.exists()

    def store_records(self, run: str | None = None, patience: float = 60) -> None:
        """To the object store, if the root is on one."""
        own = [self.archive(run), self.logs / f"{run}.log", self.bad_rows(run)] if run else []
        for path in filter(Path.exists, [self._format, self.metadata, *own]):
            mirror.store(path, patience=patience)

    def bad_rows(self, run: str) -> Path:
        return self.path / "bad_rows" / f"{run}.jsonl"

    def report(self, run: str) -> Path:
        return self.archive(run) / "report.html"

    def archive(self, run: str) -> Path:
        return self.path / "runs" / run

    def require_known_format(self) -> None:
        mirror.fetch(self._format)
        if self._format.exists():
            try:
                found = int(json.loads(self._format.read_bytes())["format_version"])
            except (ValueError, KeyError, TypeError):
                expected = json.dumps({"format_version": FORMAT_VERSION})
                raise ConfigError(f"{self._format} is damaged. It should be {expected}.") from None
            if found > FORMAT_VERSION:
                raise ConfigError(
                    f"{self.path} has format version {found}, and this Headrace knows only up to "
                    f"{FORMAT_VERSION}. Upgrade Headrace, or choose another root."
                )

    @contextmanager
    def locked(self, wait_seconds: float = 1) -> Iterator[None]:
        """One writer at a time. The lock ends with its process, however that ends."""
        import filelock

        self.require_known_format()
        lock = filelock.FileLock(self._lock, timeout=wait_seconds)
        try:
            lock.acquire()
            if not self._format.exists():
                atomic.write_text(self._format, json.dumps({"format_version": FORMAT_VERSION}))
        except filelock.Timeout:
            problem = f"Another Headrace command is working in {self.path}."
            raise ConfigError(f"{problem} Wait for it to end, or choose another root.") from None
        except OSError as error:
            problem = f"Cannot write to the root {self.path}: {error.strerror}."
            raise ConfigError(f"{problem} Put that right, or choose another root.") from None
        try:
            mirror.fetch(self.metadata, keep_changes=True)
            yield
        finally:
            lock.release()

    def run_in_progress(self) -> str | None:
        import filelock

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
