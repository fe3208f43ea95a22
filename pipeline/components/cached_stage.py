"""A cache that follows content.

TFX's own is keyed on artifact ids, file sizes and the names of functions. Here a stage lists its
ingredients, and its outputs live in a folder named after their digest.
"""

from abc import abstractmethod
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

from headrace_common import atomic, damage, opened_files
from headrace_common.errors import listing
from headrace_common.progress import watcher
from pipeline.components.stage import Outcome, Stage
from pipeline.workspace.code_digests import user_files, user_modules
from pipeline.workspace.records.stages import STAGE_FILE, StageRecord, Status, changes
from pipeline.workspace.storage import mirror
from pipeline.workspace.storage.digests import folder_digests, input_digest, value_digest

LIVE = "the live model"
"""The ingredient of a stage whose outputs depend on the live version."""


@dataclass(frozen=True)
class StageOutput:
    summary: str
    notes: list[str] = field(default_factory=list)
    """Shown again whenever the outputs are reused."""
    details: dict[str, Any] = field(default_factory=dict)


class CachedStage(Stage):
    identifying_files: ClassVar[tuple[str, ...]] = ()
    """Prefixes of the files whose content stands for the outputs, if the stage is reproducible.
    Later stages then stay cached when this one runs again to the same result."""
    runs_user_code: ClassVar[bool] = False

    @abstractmethod
    def ingredients(self) -> dict[str, Any]:
        """JSON values, each under the name by which a user would know it."""

    @abstractmethod
    def make(self, outputs: dict[str, Path]) -> StageOutput: ...

    def artifact_properties(self, folder: Path) -> dict[str, dict[str, Any]]:
        return {}

    @cached_property
    def key(self) -> dict[str, Any]:
        """The ingredients, and the files of the user's code that have changed under them."""
        ingredients = self._settled(self.ingredients())
        while record := self._record_for(ingredients):
            changed = record.changed_files(self.memo)
            if changed.items() <= ingredients.items():
                break
            ingredients = ingredients | changed
        return ingredients

    def execute(self) -> Outcome:
        ingredients = self.key
        folder, record = self._folder_for(ingredients), self._record_for(ingredients)
        is_cached = record is not None and self.memo.is_intact(folder, record.digests)
        if record and is_cached:
            (folder / STAGE_FILE).touch()  # The next run explains itself against the latest used.
            summary = record.summary
        else:
            reason = (
                "its cached output was damaged"
                if folder.exists()
                else self._reason_to_run(ingredients)
            )
            _discard(folder, record)
            record = self._make_in(folder, ingredients)
            summary = "; ".join(filter(None, [record.summary, reason and f"ran because {reason}"]))
        mirror.store(folder, last=STAGE_FILE)
        self.memo.save()
        for note in record.notes:
            watcher().noted(note)
        paths = {name: folder / name for name in self.outputs}
        status: Status = "cached" if is_cached else "ran"
        return Outcome(
            status, summary, folder, paths, self.artifact_properties(folder), record=record
        )

    def _folder_for(self, ingredients: dict[str, Any]) -> Path:
        return self.root.artifacts / self.name / value_digest(ingredients)

    def _record_for(self, ingredients: dict[str, Any]) -> StageRecord | None:
        folder = self._folder_for(ingredients)
        if mirror.remote_files(folder / STAGE_FILE):
            mirror.fetch(folder)
        return _read_record(folder)

    def _settled(self, ingredients: dict[str, Any]) -> dict[str, Any]:
        """If the live model came from these same ingredients, its own push changes nothing."""
        earlier = self.live.record.stages.get(self.name) if self.live and self.live.record else None
        if not earlier or earlier.changed_files(self.memo):
            return ingredients
        is_same = set(changes(earlier.ingredients, ingredients)) <= {LIVE, *earlier.files_read}
        return earlier.ingredients if is_same else ingredients

    def _files_read(self) -> dict[str, str]:
        entries = user_files(*self.config.task.user_code()) if self.runs_user_code else []
        files = opened_files.read_by([file for entry in entries for file in user_modules(entry)])
        own = self.root.own_paths
        return {
            str(file): input_digest(file, self.memo)
            for file in sorted(files)
            if not any(map(file.is_relative_to, own))
        }

    def _make_in(self, folder: Path, ingredients: dict[str, Any]) -> StageRecord:
        atomic.remove_drafts(folder.parent)
        with atomic.writing_folder(folder) as draft:
            outputs = {name: draft / name for name in self.outputs}
            for output in outputs.values():
                output.mkdir()
            made = self.make(outputs)
            mirror.fetch(draft)  # What the workers of a cluster have stored.
            mirror.remove(draft)
            digests = folder_digests(draft)
            content = {n: d for n, d in digests.items() if n.startswith(self.identifying_files)}
            files_read = self._files_read()
            recipe = value_digest([folder.name, files_read]) if files_read else folder.name
            record = StageRecord(
                run=self.run,
                ingredients=ingredients,
                fingerprint=value_digest(content) if content else recipe,
                summary=made.summary,
                notes=made.notes,
                details=made.details,
                digests=digests,
                files_read=files_read,
            )
            record.write(draft / STAGE_FILE)
        return record

    def _reason_to_run(self, ingredients: dict[str, Any]) -> str:
        records = list((self.root.artifacts / self.name).glob(f"[!.]*/{STAGE_FILE}"))
        latest = max(records, key=lambda path: path.stat().st_mtime_ns, default=None)
        earlier = _read_record(latest.parent) if latest else None
        if earlier is None:
            return ""
        return f"{listing(changes(earlier.ingredients, ingredients), most=3)} changed"


def prefixed(prefix: str, settings: dict[str, Any]) -> dict[str, Any]:
    return {f"{prefix}.{name}": value for name, value in settings.items()}


def _read_record(folder: Path) -> StageRecord | None:
    return damage.read_record(StageRecord, folder / STAGE_FILE)


def _discard(folder: Path, record: StageRecord | None) -> None:
    """Removes what is left of damaged outputs, by the names in their record."""
    own = {STAGE_FILE, *(record.digests if record else ())}
    if record:
        mirror.remove(folder, first=STAGE_FILE, is_own=own.__contains__)
    damage.clear_away(folder, is_own=own.__contains__)
