"""Which folders `gc` removes."""

import os
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from pipeline.config.config import Config
from pipeline.data.part_folders import PART_FILE
from pipeline.leases import unless_in_use
from pipeline.lineage.records import STAGE_FILE, StageRecord
from pipeline.lineage.runs import Run, all_runs
from pipeline.registry.rollback import rollback_target
from pipeline.registry.versions import GRAPH_FILE, Registry, Version
from pipeline.root import Root
from pipeline.storage import mirror
from pipeline.training.folders import TRAINING_FILE, Trainings
from trainer_module import atomic


@dataclass(frozen=True)
class Rule:
    runs: int
    versions: int
    days: float

    def is_recent(self, folder: Path) -> bool:
        return time.time() - folder.stat().st_mtime < self.days * 86_400


def collect(config: Config, rule: Rule, dry_run: bool) -> tuple[list[str], int]:
    """Returns what it removed, and the bytes. The caller holds the root's lock."""
    registry, removed, statuses = Registry.of(config), [], []
    with registry.locked():  # No rollback changes what is needed meanwhile.
        for folder in _dispensable(config, all_runs(Root.of(config)), rule):
            with unless_in_use(folder) as is_free:
                if is_free:
                    removed.append(str(folder))
                    statuses += [path.stat() for path in folder.rglob("*") if path.is_file()]
                if is_free and not dry_run:
                    mirror.remove(folder, first=GRAPH_FILE)
                    atomic.remove_folder(folder)
    return removed, _bytes_freed(statuses)


def _dispensable(config: Config, runs: Sequence[Run], rule: Rule) -> list[Path]:
    root, start = Root.of(config), config.train.init_from
    records = (STAGE_FILE, PART_FILE, TRAINING_FILE)  # They stand for their folders in a mirror.
    for folder in (root.artifacts, root.parts, root.trainings):
        mirror.fetch(folder, only=lambda file: file.name in records)
    versions = Registry.of(config).versions()
    needed = [*versions[-1:], rollback_target(versions), *versions[-rule.versions :]]
    needed += [v for v in versions if not v.record or (start and start.version == v.number)]
    kept = {version.folder for version in needed if version}

    # The live model's run is kept, so that a rerun stays `unchanged` and cheap.
    ids = {run.id for run in runs[-rule.runs :]} | set(_runs_of(versions[-1:]))
    ids |= {start.run} if start and start.run else set()
    stages = (stage for run in runs if run.id in ids for stage in run.stages.values())
    kept |= {stage.folder for stage in stages if stage.folder and stage.record}
    artifacts = sorted(root.artifacts.glob("*/*"))
    for folder in artifacts:
        if (folder in kept or rule.is_recent(folder)) and (folder / STAGE_FILE).exists():
            details = StageRecord.read(folder / STAGE_FILE).details
            kept |= {root.parts / name for name in details.get("parts", ())}
            kept |= {root.trainings / Path(details.get("training", "")).name}
    for index, training in enumerate(Trainings(root).latest_first()):
        if not index or ids & set(training.record.runs):  # The latest may be resumed.
            kept |= {training.folder, training.carried_on_from or training.folder}
    if start and start.checkpoint:
        kept |= {Path(start.checkpoint), *Path(start.checkpoint).parents}

    folders = [*artifacts, *sorted(root.parts.glob("*")), *sorted(root.trainings.glob("*"))]
    folders += [version.folder for version in versions]
    return [f for f in folders if f.is_dir() and f not in kept and not rule.is_recent(f)]


def _bytes_freed(statuses: Sequence[os.stat_result]) -> int:
    """A file counts only if all of its hard links go."""
    links = Counter(status.st_ino for status in statuses)
    first_seen = {status.st_ino: status for status in reversed(statuses)}
    return sum(s.st_size for inode, s in first_seen.items() if links[inode] == s.st_nlink)


def _runs_of(versions: Sequence[Version]) -> Iterator[str]:
    return (version.record.run for version in versions if version.record)
