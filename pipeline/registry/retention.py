"""Chooses what `gc` removes: only folders that Headrace wrote and that nothing needs."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import Path
from typing import Any

from headrace_common.calendar_time import seconds_ago
from headrace_common.errors import listing
from headrace_common.locations import resolved
from headrace_common.progress import watcher
from pipeline.registry import own_folders
from pipeline.registry.best_version import best_before
from pipeline.registry.logged_version import as_logged
from pipeline.registry.own_folders import OwnFolder, stage_folder
from pipeline.registry.rollback import rollback_target
from pipeline.registry.staging import Staging
from pipeline.registry.trainings.folders import Training, Trainings
from pipeline.registry.uploads import last_file_among
from pipeline.registry.versions import VERSION_FILE, Registry, Version
from pipeline.workspace.metadata.pipelines import KnownRun, Pipeline, pipelines_of
from pipeline.workspace.records.root import Root
from pipeline.workspace.records.stages import StageRecord
from pipeline.workspace.storage import mirror, objects
from pipeline.workspace.storage.leases import unless_in_use


@dataclass(frozen=True)
class Rule:
    """How many runs and versions `gc` keeps, and for how long it keeps everything."""

    runs: int
    versions: int
    days: float | str
    """A number of days, or a duration."""

    def is_recent(self, folder: Path) -> bool:
        return folder.stat().st_mtime > seconds_ago(self.days)


@dataclass
class _Needs:
    """What the pipelines of a root still need."""

    folders: set[Path] = field(default_factory=set)
    runs: set[str] = field(default_factory=set)

    def add_stage(self, root: Root, record: StageRecord) -> None:
        """Adds the parts and the training that the stage's outputs were made from."""
        self.folders |= {root.parts / name for name in record.details.get("parts", ())}
        self.folders.add(root.trainings / Path(record.details.get("training", "")).name)


def collect(
    root: Root, registry: Registry, settings: dict[str, Any], rule: Rule, dry_run: bool
) -> tuple[list[str], int]:
    """Removes what is not needed. Returns the removed paths and the number of bytes freed.

    A path that the config's `settings` name is kept. The caller must hold the root's lock.
    """
    removed, statuses, stored_bytes = [], [], 0
    with registry.locked():  # No rollback changes what is needed meanwhile.
        if not dry_run:
            Staging(registry).end_out_of_date()
        versions = {version.folder: version for version in registry.versions()}
        for folder in _dispensable(root, registry, settings, rule):
            with unless_in_use(folder.path) as is_free:
                if not is_free:
                    continue
                removed.append(str(folder.path))
                if stored := mirror.remote_files(folder.path):
                    stored_bytes += sum(map(objects.size_in, stored.values()))
                else:
                    statuses += [path.stat() for path in folder.path.rglob("*") if path.is_file()]
                if not dry_run:
                    first = ""
                    if (version := versions.get(folder.path)) and version.record:
                        _describe_for_its_log(version, root)
                        first = last_file_among(version.record.digests)
                    folder.remove(first)
    return removed, stored_bytes + _bytes_freed(statuses)


def _describe_for_its_log(version: Version, root: Root) -> None:
    """Leaves the version's description beside its log, because labels may still arrive."""
    log = root.predictions / str(version.number)
    if (log.is_dir() or mirror.remote_files(log)) and (description := as_logged(version)):
        description.leave_beside_log(root.predictions, version.number)


def _dispensable(
    root: Root, registry: Registry, settings: dict[str, Any], rule: Rule
) -> list[OwnFolder]:
    pipelines, trainings = pipelines_of(root), Trainings(root).latest_first(refits=True)
    needs = _needs(root, Pipeline(root.name, registry.folder, []), settings, pipelines, rule)
    accounts = _Accounts([run for pipeline in pipelines for run in pipeline.runs], needs)
    dispensable, unaccounted = [], []

    def goes(folder: OwnFolder, is_accounted_for: bool = True) -> bool:
        if folder.path in needs.folders or folder.path.is_symlink() or rule.is_recent(folder.path):
            return False
        if not is_accounted_for:
            unaccounted.append(str(folder.path))
            return False
        if others := folder.other_files():
            watcher().noted(f"Kept {folder.path}: Headrace did not write {listing(others, 3)}.")
            return False
        dispensable.append(folder)
        return True

    for folder, record in own_folders.stage_outputs(root):
        if not goes(folder, accounts.cover(folder.path, record)):
            needs.add_stage(root, record)
    for part in own_folders.parts(root):  # Cached work, kept only for a stage that is kept.
        goes(part)
    for training in _resumable(trainings, pipelines, needs):
        needs.folders |= {training.folder, training.carried_on_from or training.folder}
    for training in sorted(trainings, key=lambda training: training.folder):
        goes(own_folders.of_training(training), accounts.know_any(training.record.runs))
    for version in _old_versions(registry.versions(), rule):
        goes(own_folders.of_version(version))
    for model in own_folders.ended_candidates(Staging(registry)):
        goes(model)
    if unaccounted:
        watcher().noted(
            "Some runs are missing from ML Metadata, so gc kept what they may need: "
            f"{listing(unaccounted, 3)}. To free that, run gc with the `metadata` setting "
            "that those runs had, or delete the folders yourself."
        )
    return dispensable


class _Accounts:
    """Tells whether ML Metadata knows enough to prove that a folder is unused."""

    def __init__(self, runs: Sequence[KnownRun], needs: _Needs) -> None:
        self._visible = {run.id: run.recorded for run in runs if run.recorded}
        self._used = {s.folder for run in self._visible.values() for s in run.stages.values()}
        unseen = (run.started for run in runs if run.id in needs.runs and not run.recorded)
        self._last_unseen_start = max(unseen, default=None)

    def know_any(self, runs: Sequence[str]) -> bool:
        return any(run in self._visible for run in runs)

    def cover(self, folder: Path, record: StageRecord) -> bool:
        """Returns whether all runs that may need this output are in ML Metadata.

        If a retained run is missing there, it may have reused any older output, so those are kept.
        """
        maker = self._visible.get(record.run)
        if self._last_unseen_start:
            # An id tells its time only to the second.
            return bool(maker and maker.started > self._last_unseen_start + timedelta(seconds=1))
        return bool(maker) or folder in self._used


def _needs(
    root: Root, ours: Pipeline, settings: dict[str, Any], pipelines: Sequence[Pipeline], rule: Rule
) -> _Needs:
    needs = _Needs()
    for pipeline in [ours, *pipelines]:
        needs.runs |= {run.id for run in pipeline.runs[-rule.runs :]}
        _add_served_models(needs, root, pipeline)
        is_ours = (pipeline.name, pipeline.serving_folder) == (ours.name, ours.serving_folder)
        latest = settings if is_ours else pipeline.runs[-1].config
        _add_what_is_named(needs, latest, pipeline.serving_folder)
    for run in (run for pipeline in pipelines for run in pipeline.runs):
        if run.id in needs.runs and run.recorded:
            stages = run.recorded.stages.values()
            needs.folders |= {stage.folder for stage in stages if stage.folder and stage.record}
    return needs


def _add_served_models(needs: _Needs, root: Root, pipeline: Pipeline) -> None:
    """Keeps the outputs behind the live and staged models, so that a rerun finds them cached."""
    try:
        versions = (registry := Registry(pipeline.serving_folder)).versions()
        staged = [own.model.record for own in Staging(registry).open()]
    except (mirror.StorageError, OSError) as error:
        watcher().noted(f"Kept all runs that push to {pipeline.serving_folder}. {error}")
        needs.runs |= {run.id for run in pipeline.runs}
        return
    live = next((version for version in reversed(versions) if version.record), None)
    for model in filter(None, [live.record if live else None, *staged]):
        for stage, record in model.stages.items():
            needs.folders.add(stage_folder(root, stage, record))
            needs.add_stage(root, record)
    # A run may have pushed a higher number than the live one, if that version is lost, damaged
    # or on a disk that this machine does not see. Such a run is kept, since it can restore it.
    pushes = (run.recorded for run in pipeline.runs if run.recorded)
    needs.runs |= {run.id for run in pushes if (run.version or 0) > (live.number if live else 0)}


def _add_what_is_named(needs: _Needs, settings: dict[str, Any], serving_folder: Path) -> None:
    """Keeps the run or version in `train.init_from`, and any path that a setting names."""
    start = settings.get("train", {}).get("init_from") or {}
    needs.runs |= {start["run"]} if start.get("run") else set()
    needs.folders.add(serving_folder / str(start.get("version")))
    for path in map(resolved, _texts(settings)):
        needs.folders |= {path, *path.parents}


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _texts(inner)


def _resumable(
    latest_first: Sequence[Training], pipelines: Sequence[Pipeline], needs: _Needs
) -> list[Training]:
    """Returns each pipeline's latest training, and the trainings of the retained runs."""
    kept = [training for training in latest_first if needs.runs & set(training.record.runs)]
    for ids in ({run.id for run in pipeline.runs} for pipeline in pipelines):
        kept += [training for training in latest_first if ids & set(training.record.runs)][:1]
    return [*latest_first[:1], *kept]


def _old_versions(versions: list[Version], rule: Rule) -> list[Version]:
    if any(not live.record and (live.folder / VERSION_FILE).exists() for live in versions[-1:]):
        return []  # Without the live version's record, any of them may be the rollback target.
    kept = rollback_target(versions), best_before(versions)
    return [v for v in versions[: -max(rule.versions, 1)] if v.record and v not in kept]


def _bytes_freed(statuses: Sequence[os.stat_result]) -> int:
    """Adds up the files' sizes. A file counts only if all of its hard links are removed."""
    links = Counter(status.st_ino for status in statuses)
    first_seen = {status.st_ino: status for status in reversed(statuses)}
    return sum(s.st_size for inode, s in first_seen.items() if links[inode] == s.st_nlink)
