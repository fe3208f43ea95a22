"""The pipelines that have used a root, with their runs, including runs that ML Metadata lacks."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from headrace_common import damage
from headrace_common.base_models import Record
from headrace_common.locations import resolved
from pipeline.workspace.metadata.runs import Run, runs_of_all_pipelines
from pipeline.workspace.records.root import Root
from pipeline.workspace.storage import mirror, objects

_CONFIG_FILE = "config.json"
_TIME_IN_ID = re.compile(r"\d{8}-\d{6}(?=-[0-9a-f]{4}\Z)")


@dataclass(frozen=True)
class KnownRun:
    id: str
    started: datetime
    config: dict[str, Any]
    recorded: Run | None
    """The run in ML Metadata. None if only `runs/` has it, so that its outputs are unknown."""


@dataclass(frozen=True)
class Pipeline:
    name: str
    serving_folder: Path
    runs: list[KnownRun]
    """Its runs, oldest first."""


class _ArchivedConfig(Record):
    name: str
    root: str
    task: dict[str, Any]
    train: dict[str, Any]
    data: dict[str, Any]
    push: dict[str, Any]


def pipelines_of(root: Root) -> list[Pipeline]:
    """Groups the root's runs into pipelines, by their name and serving folder."""
    runs = {run.id: run for run in _archived_runs(root)}
    for run in runs_of_all_pipelines(root):
        if run.id in runs or not root.database or resolved(run.config.get("root", "")) == root.path:
            runs[run.id] = KnownRun(run.id, run.started, run.config, run)
    grouped = defaultdict(list)
    for known in sorted(runs.values(), key=lambda known: known.started):
        grouped[known.config.get("name", ""), _serving_folder(root, known.config)].append(known)
    return [Pipeline(name, folder, own) for (name, folder), own in grouped.items()]


def _serving_folder(root: Root, config: dict[str, Any]) -> Path:
    """Returns a run's serving folder. One inside the root follows the root if that has moved."""
    then = resolved(config.get("root", root.path))
    folder = resolved(config.get("push", {}).get("path") or then / "serving")
    return root.path / folder.relative_to(then) if folder.is_relative_to(then) else folder


def _archived_runs(root: Root) -> Iterator[KnownRun]:
    archives = root.archive("")
    mirror.fetch(archives, only=lambda f: f.name == _CONFIG_FILE and f.parents[1] == archives)
    for run in damage.names_in(archives):
        if config := damage.read_record(_ArchivedConfig, archives / run / _CONFIG_FILE):
            yield KnownRun(run, _start_of(archives / run), config.model_dump(), None)


def _start_of(archive: Path) -> datetime:
    """Returns the time in the run's id or, as Airflow's ids have none, that of its archive."""
    if time := _TIME_IN_ID.match(archive.name):
        return datetime.strptime(time[0], "%Y%m%d-%H%M%S").replace(tzinfo=UTC)
    file = archive / _CONFIG_FILE
    stamp = mirror.remote_files(file).get(file)
    return datetime.fromtimestamp(objects.time_in(stamp) if stamp else file.stat().st_mtime, UTC)
