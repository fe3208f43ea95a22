"""Finds the runs in ML Metadata, however they ended."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from headrace_common.base_models import Record
from headrace_common.errors import ConfigError, suggestion
from pipeline.workspace.records.input_files import INPUTS_FILE
from pipeline.workspace.records.root import Root
from pipeline.workspace.records.stages import StageRecord, StageRun
from pipeline.workspace.storage.mirror import fetch

JOURNAL = "stages"
_BAD_ENDS = ("failed", "refused", "interrupted")


class StageResult(Record):
    """One stage's line in the output of a run."""

    name: str
    status: str
    seconds: float
    summary: str


@dataclass(frozen=True)
class Run:
    id: str
    stages: dict[str, StageRun]
    is_running: bool = False

    @property
    def last(self) -> StageRun:
        """The stage that decided how the run ended. A user's components may follow the Pusher."""
        stages = list(self.stages.values())
        troubled = (stage for stage in stages if stage.status in (*_BAD_ENDS, "unfinished"))
        return next(troubled, self.stages.get("Pusher", stages[-1]))

    @property
    def started(self) -> datetime:
        return next(iter(self.stages.values())).started

    @property
    def config(self) -> dict[str, Any]:
        return self.last.config

    @property
    def status(self) -> str:
        """The Pusher's verdict, or one of done, running, refused, failed and interrupted."""
        last = self.last
        if last.status in _BAD_ENDS:
            return last.status
        if last.status != "unfinished" and last.name == last.options.get("last_stage", "Pusher"):
            return last.verdict or "done"
        return "running" if self.is_running else "interrupted"

    @property
    def version(self) -> int | None:
        pusher = self.stages.get("Pusher")
        if pusher and pusher.folder and pusher.verdict != "staged":
            return int(pusher.folder.name)
        return None

    @property
    def metrics(self) -> dict[str, float | None]:
        evaluator = self.stages.get("Evaluator")
        return evaluator.record.details["metrics"] if evaluator and evaluator.record else {}

    @property
    def records(self) -> dict[str, StageRecord]:
        return {name: stage.record for name, stage in self.stages.items() if stage.record}

    @property
    def model_fingerprint(self) -> str | None:
        """The fingerprint of the model that the run would serve, if it has trained one."""
        refit = self.records.get("Refitter")
        is_sound = refit and refit.details["check"]["passed"]
        record = refit if is_sound else self.records.get("Trainer")
        return record.fingerprint if record else None

    @property
    def inputs_file(self) -> Path | None:
        """The list of the files that the run read. `gc` may have removed it."""
        examples = self.stages.get("ExampleGen")
        return examples.folder / "examples" / INPUTS_FILE if examples and examples.folder else None

    @property
    def stage_results(self) -> list[StageResult]:
        return [
            StageResult(
                name=s.name, status=s.status, seconds=round(s.seconds, 2), summary=s.summary
            )
            for s in self.stages.values()
            if s.name != "LiveModel" and (s.summary or s.status != "skipped")
        ]


def all_runs(root: Root) -> list[Run]:
    """Returns this pipeline's runs, oldest first."""
    runs = runs_of_all_pipelines(root)
    return [run for run in runs if not root.database or run.config.get("name") == root.name]


def runs_of_all_pipelines(root: Root) -> list[Run]:
    """Returns all runs, oldest first. A database may also hold the runs of other roots."""
    root.require_known_format()
    runs = list(journalled_runs(root))
    if root.has_metadata:
        from pipeline.workspace.metadata.store import Store

        store, running = Store(root), root.run_in_progress()
        runs += [Run(name, store.stages(name), name == running) for name in store.run_ids()]
    return sorted((run for run in runs if run.stages), key=lambda run: run.started)


def journalled_runs(root: Root, run: str | None = None) -> Iterator[Run]:
    """Yields the runs on Vertex. It has its own ML Metadata, so each stage leaves a file here."""
    folder = root.archive(run or "")
    fetch(folder, only=lambda file: file.parent.name == JOURNAL)
    for journal in folder.glob(JOURNAL if run else f"*/{JOURNAL}"):
        stages = sorted(
            map(StageRun.read, journal.glob("[!.]*.json")), key=lambda stage: stage.started
        )
        yield Run(journal.parent.name, {stage.name: stage for stage in stages})


def run_named(runs: list[Run], name: str | None) -> Run:
    """Returns the run whose id is, starts with or ends with `name`, or else the latest run."""
    if not runs:
        raise ConfigError("There is no run yet.")
    found = [r for r in runs if r.id == name] or [
        run for run in runs if name and (run.id.startswith(name) or run.id.endswith(name))
    ]
    if name and len(found) != 1:
        ids = [run.id for run in reversed(found or runs)]
        raise ConfigError(f'"{name}" does not name one run. {suggestion(name, ids)}')
    return (found or runs)[-1]
