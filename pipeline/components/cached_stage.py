"""`CachedStage`, a stage that reuses its outputs until something that they depend on changes.

It replaces TFX's cache, which is keyed on artifact ids, file sizes and the names of functions, and
so misses edits. `docs/cache.md` describes the cache for users.
"""

from abc import abstractmethod
from collections.abc import Collection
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
"""The ingredient for what a stage takes from the live version. Records store it: do not rename."""


@dataclass(frozen=True)
class StageOutput:
    """What `CachedStage.make` reports. It is stored in the stage's record.

    Attributes:
        summary: The text of the stage's line in the run's output.
        notes: Remarks for the user. They are shown again whenever the outputs are reused.
        details: JSON values for later stages and for the report.
    """

    summary: str
    notes: list[str] = field(default_factory=list)
    details: dict[str, Any] = field(default_factory=dict)


class CachedStage(Stage):
    """A stage that runs only if the root has no outputs for its ingredients.

    The ingredients are everything that the outputs depend on: settings, inputs and code. Their
    digest names the outputs' folder, `<root>/artifacts/<Stage>/<digest>/`. A subclass implements
    `ingredients` and `make`. This class finds earlier outputs, checks them for damage, writes new
    ones atomically, and copies them to the object store if the root is on one.

    Attributes:
        identifying_files: Path prefixes of the output files that a reproducible stage is
            fingerprinted by. Later stages then stay cached when this one runs again and writes the
            same bytes. Without any, the fingerprint is the digest of the ingredients.
        runs_user_code: Whether the stage calls the user's task. The files that such code opens
            are then watched for changes too.

    Example:
        class RowCount(CachedStage):
            inputs = {"examples": Examples}
            outputs = {"count": ExampleStatistics}

            def ingredients(self):
                examples = self.record_of("examples").fingerprint
                return {"the examples": examples, **own_code(__file__)}

            def make(self, outputs):
                rows = Dataset.of_examples(self.paths["examples"]).rows("train")
                (outputs["count"] / "rows.txt").write_text(str(rows))
                return StageOutput(f"{rows} rows")
    """

    identifying_files: ClassVar[tuple[str, ...]] = ()
    runs_user_code: ClassVar[bool] = False

    @abstractmethod
    def ingredients(self) -> dict[str, Any]:
        """Lists everything that the outputs depend on.

        Returns:
            JSON values, each under a name that a user would recognise, because a run prints
            "ran because <name> changed". Include `own_code(__file__)` for the stage's code.
        """

    @abstractmethod
    def make(self, outputs: dict[str, Path]) -> StageOutput:
        """Computes the outputs. If it raises an error, none of them is kept.

        Args:
            outputs: An empty folder to fill for each output. The folders are moved afterwards, so
                do not store their paths.

        Returns:
            The summary, notes and details to store with the outputs.
        """

    def artifact_properties(self, folder: Path) -> dict[str, dict[str, Any]]:
        """Returns the ML Metadata properties of each output in `folder`, by the output's name."""
        return {}

    @property
    def adjustable(self) -> Collection[str]:
        """The ingredients that `make` can change in the trained model that `adjusted` finds."""
        return ()

    @cached_property
    def adjusted(self) -> tuple[Path, StageRecord] | None:
        """The latest whole outputs whose ingredients differ from today's only in `adjustable`."""
        if not self.adjustable:
            return None
        own = self.root.artifacts / self.name
        mirror.fetch(
            own, only=lambda file: file == own / file.parent.name / STAGE_FILE, keep_changes=True
        )
        for folder in self._folders_by_last_use():
            if not (record := _read_record(folder)) or folder == self._folder_for(self.key):
                continue
            changed = set(changes(record.ingredients, self.key)) - record.files_read.keys()
            if changed <= set(self.adjustable) and not record.changed_files(self.memo):
                mirror.fetch(folder)
                if self.memo.is_intact(folder, record.digests):
                    return folder, record
        return None

    @cached_property
    def key(self) -> dict[str, Any]:
        """The cache key: the ingredients, and the files that the user's code reads.

        Only a run shows which files the code reads. So the record of an earlier run lists them, and
        each one that has changed since then is added to the key.
        """
        ingredients = self._ignoring_own_push(self.ingredients())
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
            (folder / STAGE_FILE).touch()  # `_reason_to_run` compares with the last one used.
            summary = record.summary
        else:
            reason = (
                "its cached output was damaged"
                if folder.exists()
                else self._reason_to_run(ingredients)
            )
            _discard(folder, record)
            reason = reason and f"ran because {reason}"
            if self.adjusted:
                changed = changes(self.adjusted[1].ingredients, ingredients)
                changed = [name for name in changed if name in self.adjustable]
                reason = f"kept the trained model, because only {listing(changed)} changed"
            record = self._make_in(folder, ingredients)
            summary, is_cached = (
                "; ".join(filter(None, [record.summary, reason])),
                bool(self.adjusted),
            )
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

    def _ignoring_own_push(self, ingredients: dict[str, Any]) -> dict[str, Any]:
        """Reuses the key of the run that made the live model, if only that push has changed since.

        Otherwise each push would change the next run's key, and no run would end `unchanged`.
        """
        earlier = self.live.record.stages.get(self.name) if self.live and self.live.record else None
        if not earlier or earlier.changed_files(self.memo):
            return ingredients
        changed = set(changes(earlier.ingredients, ingredients)) - {LIVE, *earlier.files_read}
        if not changed <= set(self.adjustable):
            return ingredients
        return earlier.ingredients | {
            name: ingredients[name] for name in self.adjustable if changed
        }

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
            mirror.fetch(draft)  # A cluster's workers write their files to the object store.
            mirror.remove(draft)
            digests = folder_digests(draft)
            content = {n: d for n, d in digests.items() if n.startswith(self.identifying_files)}
            files_read = self.adjusted[1].files_read if self.adjusted else self._files_read()
            key_digest = value_digest([folder.name, files_read]) if files_read else folder.name
            record = StageRecord(
                run=self.run,
                ingredients=ingredients,
                fingerprint=value_digest(content) if content else key_digest,
                summary=made.summary,
                notes=made.notes,
                details=made.details,
                digests=digests,
                files_read=files_read,
            )
            record.write(draft / STAGE_FILE)
        return record

    def _folders_by_last_use(self) -> list[Path]:
        records = (self.root.artifacts / self.name).glob(f"[!.]*/{STAGE_FILE}")
        return [path.parent for path in sorted(records, key=lambda path: -path.stat().st_mtime_ns)]

    def _reason_to_run(self, ingredients: dict[str, Any]) -> str:
        earlier = next(map(_read_record, self._folders_by_last_use()), None)
        if earlier is None:
            return ""
        return f"{listing(changes(earlier.ingredients, ingredients), most=3)} changed"


def prefixed(prefix: str, settings: dict[str, Any]) -> dict[str, Any]:
    """Returns the settings as ingredients with their full names, such as `train.steps`."""
    return {f"{prefix}.{name}": value for name, value in settings.items()}


def _read_record(folder: Path) -> StageRecord | None:
    return damage.read_record(StageRecord, folder / STAGE_FILE)


def _discard(folder: Path, record: StageRecord | None) -> None:
    """Removes damaged outputs. It deletes only the files that their record names."""
    own = {STAGE_FILE, *(record.digests if record else ())}
    if record:
        mirror.remove(folder, first=STAGE_FILE, is_own=own.__contains__)
    damage.clear_away(folder, is_own=own.__contains__)
