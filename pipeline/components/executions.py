"""Times, shows and records one execution of a component, whether Headrace's or a user's."""

import contextlib
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Self

from tfx.types import Artifact

from headrace_common.locations import portable, resolved
from headrace_common.progress import watcher
from pipeline.components.stage import LIVE_MODEL, Outcome
from pipeline.evaluation.report.page import try_writing_report
from pipeline.registry.lineage.archive import archive
from pipeline.registry.versions import Registry
from pipeline.workspace.config.config import Config
from pipeline.workspace.metadata.runs import JOURNAL, journalled_runs
from pipeline.workspace.records.root import Root, new_run_id
from pipeline.workspace.records.stages import RunOptions, StageRun, failure_properties, prefix_in
from pipeline.workspace.storage.mirror import fetch

Artifacts = dict[str, list[Artifact]]


def parameters(stage: str, config: Config, options: RunOptions) -> dict[str, str]:
    """Returns the execution properties that tell an executor on any machine what to run."""
    return {
        "stage": stage,
        "config": config.to_json().replace("{{", "{\\u007b"),  # Vertex would fill in a placeholder.
        "options": options.model_dump_json(),
    }


@dataclass(frozen=True)
class Execution:
    """One execution of a component, as its executor sees it."""

    config: Config
    options: RunOptions
    run: str
    properties: dict[str, Any]
    """The execution's properties. TFX stores in ML Metadata whatever is added to them."""

    @classmethod
    def of(cls, properties: dict[str, Any], inputs: Artifacts, known_run: str | None) -> Self:
        prefix = prefix_in(properties)
        options = RunOptions.model_validate_json(properties[f"{prefix}options"])
        # Vertex tells an executor no run id, so the artifacts carry it.
        carried = (a.get_string_custom_property("run") for some in inputs.values() for a in some)
        run = options.run or known_run or next(filter(None, carried), None) or new_run_id()
        return cls(Config.from_json(properties[f"{prefix}config"]), options, run, properties)

    def run_and_record(
        self, name: str, work: Callable[[], Outcome], outputs: Artifacts, is_shown: bool = True
    ) -> None:
        """Calls `work`, prints its line, and puts its outcome on the execution and the outputs."""
        has_no_session = self.options.orchestrator in ("vertex", "tfx")
        with self._own_session() if has_no_session else contextlib.nullcontext():
            started = time.perf_counter()
            if is_shown:
                watcher().stage_started(name)
            outcome = work()
            seconds = time.perf_counter() - started
            if is_shown:
                watcher().stage_ended(name, outcome.status, seconds, outcome.summary)
            self._record(status=outcome.status, seconds=seconds, summary=outcome.summary)
            self._record(folder=portable(outcome.folder or ""), verdict=outcome.verdict)
            if outcome.record:
                self._record(record=outcome.record.model_dump_json(exclude={"digests"}))
        for key, artifacts in outputs.items():
            for artifact in artifacts:
                artifact.set_string_custom_property("run", self.run)
                _describe(artifact, key, outcome)

    def _record(self, **facts: Any) -> None:
        prefix = prefix_in(self.properties)
        self.properties.update({prefix + name: value for name, value in facts.items()})

    @contextlib.contextmanager
    def _own_session(self) -> Iterator[None]:
        """Locks the root and stores the run's records, where no `headrace` command does so."""
        root, run, started = Root.of(self.config), self.run, datetime.now(UTC)
        with root.locked(wait_seconds=3600):
            if not (fetch(root.archive(run)) or root.archive(run).exists()):
                archive(self.config, run)
            try:
                yield
            except Exception as error:
                self._record(**failure_properties(error))
                raise
            finally:
                if self.options.orchestrator == "vertex":
                    self._write_journal(root, StageRun.of(self.properties, started, "interrupted"))
                root.store_records(run)

    def _write_journal(self, root: Root, stage: StageRun) -> None:
        """Writes the stage's record to the root, because Vertex has an ML Metadata of its own."""
        stage.write(root.archive(self.run) / JOURNAL / f"{stage.name}.json")
        run = next(journalled_runs(root, self.run))
        if stage.status in ("failed", "refused") or "Pusher" in run.stages:
            try_writing_report(root, Registry.of(self.config), run)


def fetched(artifact: Artifact, name: str) -> Path | None:
    """Downloads an input if need be, and returns its local path, or None if it has no files.

    The path comes from a custom property, because Vertex may keep the URI that it gave the
    artifact.
    """
    if not (stored := artifact.get_string_custom_property("path")):
        return None
    path = resolved(stored)
    # A stage's record lies beside its outputs. A version has its record inside.
    fetch(path if name == LIVE_MODEL or artifact.type_name == "PushedModel" else path.parent)
    return path


def _describe(artifact: Artifact, name: str, outcome: Outcome) -> None:
    if name in outcome.paths:
        if artifact.uri != str(outcome.paths[name]):
            with contextlib.suppress(OSError):
                Path(artifact.uri).rmdir()  # TFX made it, but the output lives in the cache.
        artifact.uri = portable(outcome.paths[name])
        artifact.set_string_custom_property("path", artifact.uri)
    for key, value in outcome.properties.get(name, {}).items():
        if key in (artifact.PROPERTIES or {}):
            setattr(artifact, key, value)
        elif isinstance(value, int):
            artifact.set_int_custom_property(key, value)
        else:
            artifact.set_string_custom_property(key, value)
