"""The versions in a serving folder. Each is self-contained and says what made it."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any

from pipeline.data.layout import Layout
from pipeline.lineage.records import StageRecord
from trainer_module import atomic
from trainer_module.model_files import EXTRAS
from trainer_module.settings import Record

VERSION_FILE = EXTRAS / "version.json"
VERDICT_FILE = EXTRAS / "verdict.json"
SCHEMA_FILE = EXTRAS / "schema.pbtxt"
STATISTICS_FILE = EXTRAS / "train_statistics.pb"
INPUTS_FILE = EXTRAS / "inputs.jsonl"
TRAIN_KEYS_FILE = EXTRAS / "train_keys.npy"


class VersionRecord(Record):
    name: str
    run: str
    created: datetime
    reason: str
    metrics: dict[str, float | None]
    layout: Layout
    config: dict[str, Any]
    stages: dict[str, StageRecord]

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

    @property
    def identity(self) -> str:
        """Differs between two models, even if a deleted version's number was used again."""
        return f"{self.number}:{self.record.model_fingerprint if self.record else ''}"


class LiveVersionChangedError(Exception):
    """The version that a decision was made against is no longer the live one."""


class Registry:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def versions(self) -> list[Version]:
        numbered = [path for path in self.folder.glob("[0-9]*") if path.name.isdigit()]
        return sorted((Version(path) for path in numbered if path.is_dir()), key=lambda v: v.number)

    def live(self) -> Version | None:
        return next(reversed(self.versions()), None)

    def publish(self, model: Path, complete: Callable[[Path], None], replaces: int) -> Version:
        """Copies the model in as the next version, after `complete` has added its records.

        `replaces` is the number of the live version that the caller knows of, or 0.
        """
        import filelock

        # Several roots may push to one folder. TF Serving ignores names that are not numbers.
        with filelock.FileLock(self.folder / ".lock"):
            live = self.live()
            if (live.number if live else 0) != replaces:
                raise LiveVersionChangedError(live.number if live else 0)
            atomic.remove_drafts(self.folder)
            version = Version(self.folder / str(replaces + 1))
            with atomic.writing_folder(version.folder) as draft:
                shutil.copytree(model, draft, dirs_exist_ok=True)
                complete(draft)
        return version
