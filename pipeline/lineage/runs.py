"""Runs as ML Metadata has them, however they ended."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from pipeline.lineage.records import StageRun
from pipeline.lineage.store import Store
from pipeline.root import Root
from pipeline.storage.mirror import fetch
from trainer_module.errors import ConfigError, suggestion

JOURNAL = "stages"
_BAD_ENDS = ("failed", "refused", "interrupted")


@dataclass(frozen=True)
class Run:
    id: str
    stages: dict[str, StageRun]
    is_running: bool = False

    @property
    def last(self) -> StageRun:
        return list(self.stages.values())[-1]

    @property
    def started(self) -> datetime:
        return next(iter(self.stages.values())).started

    @property
    def config(self) -> dict[str, Any]:
        return self.last.config

    @property
    def status(self) -> str:
        """pushed, rejected, unchanged, done, running, refused, failed or interrupted."""
        last = self.last
        if last.status in _BAD_ENDS:
            return last.status
        if last.status != "unfinished" and last.name == last.options.get("last_stage", "Pusher"):
            return last.verdict or "done"
        return "running" if self.is_running else "interrupted"

    @property
    def version(self) -> int | None:
        return int(self.last.folder.name) if self.last.verdict and self.last.folder else None

    @property
    def metrics(self) -> dict[str, float | None]:
        evaluator = self.stages.get("Evaluator")
        return evaluator.record.details["metrics"] if evaluator and evaluator.record else {}

    def as_json(self) -> dict[str, Any]:
        return {
            "run": self.id,
            "started": self.started.isoformat(),
            "status": self.status,
            "version": self.version,
            "metrics": self.metrics,
            "summary": self.last.summary,
            "stages": [
                {
                    "name": s.name,
                    "status": s.status,
                    "seconds": round(s.seconds, 2),
                    "summary": s.summary,
                }
                for s in self.stages.values()
                if s.name != "LiveModel"
            ],
        }


def all_runs(root: Root) -> list[Run]:
    """This pipeline's runs, oldest first."""
    runs = runs_of_all_pipelines(root)
    return [run for run in runs if not root.database or run.config.get("name") == root.name]


def runs_of_all_pipelines(root: Root) -> list[Run]:
    """Oldest first. A database may also hold the runs of other roots."""
    root.require_known_format()
    runs = list(journalled_runs(root))
    if root.has_metadata:
        store, running = Store(root), root.run_in_progress()
        runs += [Run(name, store.stages(name), name == running) for name in store.run_ids()]
    return sorted((run for run in runs if run.stages), key=lambda run: run.started)


def journalled_runs(root: Root, run: str | None = None) -> Iterator[Run]:
    """Those on Vertex, which has its own ML Metadata. Each stage leaves a file in the root."""
    folder = root.archive(run or "")
    fetch(folder, only=lambda file: file.parent.name == JOURNAL)
    for journal in folder.glob(JOURNAL if run else f"*/{JOURNAL}"):
        stages = sorted(
            map(StageRun.read, journal.glob("[!.]*.json")), key=lambda stage: stage.started
        )
        yield Run(journal.parent.name, {stage.name: stage for stage in stages})


def run_named(runs: list[Run], name: str | None) -> Run:
    """The latest if there is no name. A name may be just the start or the end of an id."""
    if not runs:
        raise ConfigError("There is no run yet.")
    found = [r for r in runs if r.id == name] or [
        run for run in runs if name and (run.id.startswith(name) or run.id.endswith(name))
    ]
    if name and len(found) != 1:
        ids = [run.id for run in reversed(found or runs)]
        raise ConfigError(f'"{name}" does not name one run. {suggestion(name, ids)}')
    return (found or runs)[-1]
