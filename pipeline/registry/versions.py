"""The versions in a serving folder. Each is self-contained and says what made it."""

import shutil
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from pipeline.config.config import Config
from pipeline.data.layout import Layout
from pipeline.digests import folder_digests
from pipeline.lineage.records import StageRecord
from pipeline.storage import mirror
from trainer_module import atomic
from trainer_module.errors import SettingError, suggestion
from trainer_module.locations import url_of
from trainer_module.model_files import EXTRAS
from trainer_module.settings import Record

GRAPH_FILE = "saved_model.pb"
"""On an object store, it makes a version visible."""
HOLD_FILE = "hold.json"
VERSION_FILE = EXTRAS / "version.json"
VERDICT_FILE = EXTRAS / "verdict.json"
SCHEMA_FILE = EXTRAS / "schema.pbtxt"
STATISTICS_FILE = EXTRAS / "train_statistics.pb"
INPUTS_FILE = EXTRAS / "inputs.jsonl"
TRAIN_KEYS_FILE = EXTRAS / "train_keys.npy"

STAGES_ON_RECORD = (
    "ExampleGen",
    "StatisticsGen",
    "SchemaGen",
    "ExampleValidator",
    "Transform",
    "Trainer",
    "Evaluator",
)


class VersionRecord(Record):
    name: str
    run: str
    created: datetime
    reason: str
    metrics: dict[str, float | None]
    layout: Layout
    config: dict[str, Any]
    stages: dict[str, StageRecord]
    action: Literal["pushed", "promoted", "rollback"] = "pushed"
    user: str = ""
    """Who promoted it, or rolled back to it."""
    copy_of: int | None = None
    withdrawn: list[str] = []
    """The fingerprints of the models that were rolled back, which no run pushes again."""
    digests: dict[str, str] = {}
    """Of its other files."""

    @property
    def model_fingerprint(self) -> str:
        return self.stages["Trainer"].fingerprint


@dataclass(frozen=True)
class Version:
    folder: Path

    @property
    def number(self) -> int:
        return int(self.folder.name)

    @cached_property
    def record(self) -> VersionRecord | None:
        """None if something other than Headrace wrote this version, or it is damaged."""
        try:
            return VersionRecord.read(self.folder / VERSION_FILE)
        except (OSError, ValueError):
            return None

    @property
    def layout(self) -> Layout | None:
        return self.record.layout if self.record else None

    def whole(self) -> "Version":
        mirror.fetch(self.folder)
        return self

    @property
    def fingerprint(self) -> str:
        return self.record.model_fingerprint if self.record else ""

    @property
    def is_intact(self) -> bool:
        record = self.whole().record
        return record is not None and record.digests.items() <= folder_digests(self.folder).items()

    @property
    def identity(self) -> str:
        """Differs between two models, even if a deleted version's number was used again."""
        return f"{self.number}:{self.fingerprint}"


class LiveVersionChangedError(Exception):
    """The version that a decision was made against is no longer the live one."""


class Hold(Record):
    since: datetime
    reason: str

    def __str__(self) -> str:
        return f"pushes are on hold since {self.since:%Y-%m-%d %H:%M} UTC ({self.reason})"


class OnHoldError(Exception):
    """Takes the `Hold`."""


class Registry:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @classmethod
    def of(cls, config: Config) -> "Registry":
        return cls(config.serving_folder)

    def named(self, name: str, key: str = "--version") -> Version:
        """By its number, or as `live`."""
        known = {str(version.number): version for version in self.versions()}
        name = next(reversed(known), name) if name == "live" else name
        if name not in known:
            problem = f"there is no version {name}. {suggestion('', known)}"
            raise SettingError(
                key, problem if known else f"there is no model in {self.folder} yet."
            )
        return known[name].whole()

    def versions(self) -> list[Version]:
        """From an object store, only their records are fetched."""
        found: Iterable[Path] = filter(Path.is_dir, self.folder.glob("[0-9]*"))
        if url_of(self.folder):
            stored = mirror.fetch(self.folder, only=lambda file: file.suffix in (".json", ".jsonl"))
            found = (
                file.parent
                for file in stored
                if file.name == GRAPH_FILE and file.parents[1] == self.folder
            )
        return sorted(
            (Version(path) for path in found if path.name.isdigit()), key=lambda v: v.number
        )

    def live(self) -> Version | None:
        return next((version.whole() for version in self.versions()[-1:]), None)

    @property
    def hold(self) -> Hold | None:
        mirror.fetch(self.folder / HOLD_FILE, prune=True)
        return Hold.read(self.folder / HOLD_FILE) if (self.folder / HOLD_FILE).exists() else None

    def set_hold(self, hold: Hold | None) -> None:
        with self.locked():
            if hold:
                hold.write(self.folder / HOLD_FILE)
                mirror.store(self.folder / HOLD_FILE)
            else:
                mirror.remove(self.folder / HOLD_FILE)
                (self.folder / HOLD_FILE).unlink(missing_ok=True)

    def locked(self) -> AbstractContextManager[object]:
        """Several roots may push to one folder. TF Serving ignores names that are not numbers."""
        import filelock

        return filelock.FileLock(self.folder / ".lock")

    def publish(
        self,
        model: Path,
        complete: Callable[[Path], None],
        replaces: int,
        despite_hold: bool = False,
    ) -> Version:
        """Copies the model in as the next version, after `complete` has added its records.

        `replaces` is the number of the live version that the caller knows of, or 0.
        """
        with self.locked():
            self._require_as_known(replaces, despite_hold)
            atomic.remove_drafts(self.folder)
            version = Version(self.folder / str(replaces + 1))
            atomic.remove_folder(version.folder)  # In a mirror, an upload that was cut off.
            with atomic.writing_folder(version.folder) as draft:
                shutil.copytree(model, draft, dirs_exist_ok=True)
                complete(draft)
                self._require_as_known(replaces, despite_hold)  # No lock reaches other machines.
            mirror.store(version.folder, last=GRAPH_FILE)
        return version

    def _require_as_known(self, live: int, despite_hold: bool) -> None:
        if not despite_hold and (hold := self.hold):
            raise OnHoldError(hold)
        if (found := max((version.number for version in self.versions()), default=0)) != live:
            raise LiveVersionChangedError(found)
