"""The folder that holds one pipeline's metadata, artifacts, checkpoints and logs."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pipeline.config.config import Config
from pipeline.data.layout import Layout
from trainer_module import atomic
from trainer_module.errors import ConfigError

FORMAT_VERSION = 1
LAYOUT_FILE = "layout.json"


class Root:
    def __init__(self, path: str | Path) -> None:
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
        return cls(config.root)

    @property
    def has_metadata(self) -> bool:
        return self.metadata.exists()

    def report(self, run: str) -> Path:
        return self.archive(run) / "report.html"

    def archive(self, run: str) -> Path:
        return self.path / "runs" / run

    def require_known_format(self) -> None:
        if self._format.exists():
            found = json.loads(self._format.read_bytes())["format_version"]
            if found > FORMAT_VERSION:
                raise ConfigError(
                    f"{self.path} has format version {found}, and this Headrace knows only up to "
                    f"{FORMAT_VERSION}. Upgrade Headrace, or choose another root."
                )

    @contextmanager
    def locked(self) -> Iterator[None]:
        """One writer at a time. The lock ends with its process, however that ends."""
        import filelock

        self.require_known_format()
        lock = filelock.FileLock(self._lock, timeout=1)  # `run_in_progress` holds it for a moment.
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
            yield
        finally:
            lock.release()

    def run_in_progress(self) -> str | None:
        import filelock

        try:
            with filelock.FileLock(self._lock, blocking=False):
                return None
        except filelock.Timeout:
            return max(
                (log.stem for log in self.logs.glob("*.log") if "worker" not in log.stem),
                default=None,
            )

    def latest_layout(self) -> Layout | None:
        written = (self.artifacts / "ExampleGen").glob(f"[!.]*/examples/{LAYOUT_FILE}")
        try:
            return Layout.read(max(written, key=lambda path: path.stat().st_mtime_ns))
        except (OSError, ValueError):
            return None
