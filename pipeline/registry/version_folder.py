"""One version: a SavedModel, with the records in `assets.extra/` that say what made it."""

from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator

from headrace_common.base_models import Record
from headrace_common.locations import url_of
from pipeline.registry.provenance import ModelProvenance
from pipeline.registry.receipts import Receipt
from pipeline.workspace.records.layout import Layout
from pipeline.workspace.records.reference import REFERENCE_FILE, Reference
from pipeline.workspace.records.stages import StageRecord
from pipeline.workspace.storage import mirror
from pipeline.workspace.storage.digests import input_digest
from trainer_module.export.model_files import EXTRAS, JUDGED_MODEL

VERSION_FILE = EXTRAS / "version.json"
VERDICT_FILE = EXTRAS / "verdict.json"
SCHEMA_FILE = EXTRAS / "schema.pbtxt"
STATISTICS_FILE = EXTRAS / "train_statistics.pb"
CAMERA_FILE = EXTRAS / "image_measures.json"
INPUTS_FILE = EXTRAS / "inputs.jsonl"
TRAIN_KEYS_FILE = EXTRAS / "train_keys.npy"
REFIT_KEYS_FILE = EXTRAS / "refit_keys.npy"
STAGES_ON_RECORD = (
    "ExampleGen",
    "StatisticsGen",
    "SchemaGen",
    "ExampleValidator",
    "Trainer",
    "Evaluator",
)
"""Every version has these. A Transform and a Refitter are on record too, where they ran."""


def _with_every_stage(stages: dict[str, StageRecord]) -> dict[str, StageRecord]:
    if not stages.keys() >= set(STAGES_ON_RECORD):
        raise ValueError("a stage is missing")
    return stages


class TimeStaged(Record):
    """How a version's model was staged before it went live."""

    candidate: str
    """The name that it was staged under."""
    since: datetime
    trial: Literal["shadow"] | float | None
    """The `push.trial` that it was staged for, or None if it only waited for approval."""


class VersionRecord(Record):
    """The content of `version.json`."""

    name: str
    run: str
    created: datetime
    reason: str
    metrics: dict[str, float | None]
    metrics_of: str = "this model"
    """Which model has the metrics: "this model", or after a refit "the judged model"."""
    layout: Layout
    config: dict[str, Any]
    stages: Annotated[dict[str, StageRecord], AfterValidator(_with_every_stage)]
    action: Literal["pushed", "promoted", "rollback"] = "pushed"
    user: str = ""
    """Who promoted it, or rolled back to it."""
    copy_of: int | None = None
    staging: TimeStaged | None = None
    withdrawn: list[str] = []
    """The fingerprints of the models that were rolled back, which no run pushes again."""
    recipes: dict[str, ModelProvenance] = {}
    """The provenance of this model and of the withdrawn ones, by fingerprint."""
    digests: dict[str, str] = {}
    """The digest of each other file of the version."""
    number: int | None = None
    """The number that it was pushed as, which a renamed copy of its folder no longer shows."""

    @property
    def model_fingerprint(self) -> str:
        return self.stages.get("Refitter", self.stages["Trainer"]).fingerprint


@dataclass(frozen=True)
class Version:
    """A numbered folder in the serving folder. It may be damaged, or not Headrace's."""

    folder: Path

    @property
    def number(self) -> int:
        return int(self.folder.name)

    @cached_property
    def record(self) -> VersionRecord | None:
        """Its `version.json`, or None if that is damaged or another program wrote the version."""
        try:
            return VersionRecord.read(self.folder / VERSION_FILE)
        except (OSError, ValueError):
            return None

    @property
    def layout(self) -> Layout | None:
        return self.record.layout if self.record else None

    @property
    def judged_model(self) -> Path:
        """The SavedModel that the gate scored, which has not seen the held-out rows."""
        return self.folder / JUDGED_MODEL if self.is_refitted else self.folder

    @property
    def is_refitted(self) -> bool:
        return bool(self.record and "Refitter" in self.record.stages)

    @cached_property
    def reference(self) -> Reference:
        path = self.whole().folder / EXTRAS / REFERENCE_FILE
        return Reference.read(path) if path.exists() else Reference()

    def whole(self) -> "Version":
        """Fetches all of the version's files from the object store, and returns the version."""
        mirror.fetch(self.folder)
        return self

    @property
    def fingerprint(self) -> str:
        return self.record.model_fingerprint if self.record else ""

    @property
    def is_intact(self) -> bool:
        return not self.damaged_files()

    def damaged_files(self, checksum: str = "") -> list[str]:
        """Lists the missing or changed files. `checksum` is that of `version.json`, if known."""
        stored = mirror.fetch(self.folder)
        if self.record is None:
            return [str(VERSION_FILE)]

        def is_whole(name: str, digest: str) -> bool:
            is_only_in_mirror = url_of(self.folder) and self.folder / name not in stored
            return not is_only_in_mirror and input_digest(self.folder / name) == digest

        if checksum and not is_whole(str(VERSION_FILE), checksum):
            return [str(VERSION_FILE)]
        return [name for name, digest in self.record.digests.items() if not is_whole(name, digest)]

    @property
    def is_foreign(self) -> bool:
        """Whether it has none of the files that Headrace adds to a model when it pushes."""
        added = (VERSION_FILE, VERDICT_FILE, TRAIN_KEYS_FILE)
        return not any((self.folder / name).exists() for name in added)

    @property
    def receipt(self) -> Receipt | None:
        if self.record is None:
            return None
        return Receipt(
            number=self.number,
            run=self.record.run,
            fingerprint=self.fingerprint,
            checksum=input_digest(self.folder / VERSION_FILE),
            withdrawn=self.record.withdrawn,
            recipes=self.record.recipes,
        )

    @property
    def identity(self) -> str:
        """A name that tells two models apart, even if a deleted version's number was reused."""
        return f"{self.number}:{self.fingerprint}"


def record_number(draft: Path, number: int) -> None:
    """Notes in a finished draft which version it is about to become."""
    if record := Version(draft).record:
        record.model_copy(update={"number": number}).write(draft / VERSION_FILE)
