"""The folders that Headrace can prove it wrote: each has a record, which names its files."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from headrace_common import atomic, damage
from headrace_common.calendar_time import seconds_ago
from headrace_common.locations import url_of
from pipeline.registry.staging import Staging
from pipeline.registry.trainings.folders import TRAINING_FILE, TRAINING_FILES, Training
from pipeline.registry.versions import VERSION_FILE, Version
from pipeline.workspace.records.part_folders import PART_FILE, Sealed
from pipeline.workspace.records.root import Root
from pipeline.workspace.records.stages import STAGE_FILE, StageRecord
from pipeline.workspace.storage import mirror
from pipeline.workspace.storage.digests import value_digest

_DIGEST = re.compile("[0-9a-f]{24}")
_DAYS_FOR_AN_UPLOAD = 1


@dataclass(frozen=True)
class OwnFolder:
    path: Path
    record_file: str
    is_own: Callable[[str], object]
    """Takes a path relative to the folder, and tells whether Headrace wrote that file."""

    def other_files(self) -> list[str]:
        """Returns the files that someone else put there, on this machine or in the store."""
        stored = (file.relative_to(self.path) for file in mirror.remote_files(self.path))
        names = {name.as_posix() for name in stored if not atomic.is_draft(name)}
        return sorted(n for n in {*names, *damage.files_under(self.path)} if not self.is_own(n))

    def remove(self, first: str) -> None:
        """Deletes the folder, its record last, so that the next `gc` can finish the job."""
        mirror.remove(self.path, first, lambda name: name != self.record_file and self.is_own(name))
        mirror.remove(self.path, is_own=self.is_own)
        atomic.remove_folder(self.path)


def stage_folder(root: Root, stage: str, record: StageRecord) -> Path:
    return root.artifacts / stage / value_digest(record.ingredients)


def stage_outputs(root: Root) -> Iterator[tuple[OwnFolder, StageRecord]]:
    """Yields each stage output with its record. A copy under another name is left out."""
    for stage in _stages_in(root.artifacts):
        for folder in _named_by_digest(root.artifacts / stage, STAGE_FILE):
            record = damage.read_record(StageRecord, folder / STAGE_FILE)
            if record and folder == stage_folder(root, stage, record):
                yield _of_stage(folder, record), record


def parts(root: Root) -> Iterator[OwnFolder]:
    for folder in _named_by_digest(root.parts, PART_FILE):
        record = damage.read_record(Sealed, folder / PART_FILE)
        if record and "digests" in record.model_fields_set:
            yield _with_files(folder, PART_FILE, record.digests)


def of_training(training: Training) -> OwnFolder:
    return OwnFolder(training.folder, TRAINING_FILE, TRAINING_FILES.fullmatch)


def of_version(version: Version) -> OwnFolder:
    assert version.record
    return _with_files(version.folder, VERSION_FILE.as_posix(), version.record.digests)


def ended_candidates(staging: Staging) -> Iterator[OwnFolder]:
    """Yields the staged models that cannot go live any more, and those whose staging was cut off.

    The caller holds the registry's lock, and has fetched the versions' records.
    """
    known = {own.terms.run for own in staging.as_recorded()}
    for name in sorted({*damage.names_in(staging.folder)} - {o.terms.run for o in staging.open()}):
        model = Version(staging.folder / name)
        if not (record := model.record) or record.run not in (name, name.rpartition(".")[0]):
            continue
        # No lock reaches another machine, which may still be uploading it.
        is_new = record.created.timestamp() > seconds_ago(_DAYS_FOR_AN_UPLOAD)
        if name in known or not (url_of(model.folder) and is_new):
            yield of_version(model)


def _stages_in(artifacts: Path) -> list[str]:
    """Lists every stage's folder, including those of a user's components."""
    stored = (file.relative_to(artifacts).parts[0] for file in mirror.remote_files(artifacts))
    return sorted({*stored, *damage.names_in(artifacts)})


def _of_stage(folder: Path, record: StageRecord) -> OwnFolder:
    """TensorBoard files count as Headrace's even if unlisted: a cut-off upload leaves some."""

    def is_own(name: str) -> bool:
        output, _, inner = name.partition("/")
        is_log = output == "model_run" and TRAINING_FILES.fullmatch(inner)
        return name == STAGE_FILE or name in record.digests or bool(is_log)

    return OwnFolder(folder, STAGE_FILE, is_own)


def _with_files(folder: Path, record_file: str, digests: dict[str, str]) -> OwnFolder:
    return OwnFolder(folder, record_file, {record_file, *digests}.__contains__)


def _named_by_digest(parent: Path, record_file: str) -> list[Path]:
    """Lists the subfolders named by a digest. From a store, it fetches only their records."""

    def is_record(file: Path) -> bool:
        is_in_place = file.name == record_file and file.parents[1] == parent
        return is_in_place and bool(_DIGEST.fullmatch(file.parent.name))

    mirror.fetch(parent, only=is_record)
    return [parent / name for name in filter(_DIGEST.fullmatch, damage.names_in(parent))]
