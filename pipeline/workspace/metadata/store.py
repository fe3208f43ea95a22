"""Reads and writes the runs of one root in ML Metadata."""

import uuid
from datetime import UTC, datetime
from pathlib import Path

from ml_metadata.proto.metadata_store_pb2 import (
    Artifact,
    ArtifactType,
    Context,
    Event,
    Execution,
    ExecutionType,
    Value,
)

from headrace_common.locations import portable, resolved
from pipeline.workspace.metadata.opening import open_store
from pipeline.workspace.records.root import Root
from pipeline.workspace.records.stages import StageRun, prefix_in

_UNFINISHED = {Execution.FAILED: "failed", Execution.CANCELED: "interrupted"}
_RUN = "pipeline_run"
_MARK = "headrace_mark"


class Store:
    def __init__(self, root: Root) -> None:
        self._root = root
        self._store = open_store(root)

    def run_ids(self) -> list[str]:
        """Returns the ids of all runs, oldest first."""
        contexts = self._store.get_contexts_by_type(_RUN)
        in_order = sorted(contexts, key=lambda run: (run.create_time_since_epoch, run.id))
        return [context.name for context in in_order]

    def stages(self, run: str) -> dict[str, StageRun]:
        """Returns the run's stages by name, each with its last try. TFX's importers are omitted."""
        stages = map(_stage_run, self._executions(run))
        return {stage.name: self._in_this_root(stage) for stage in stages if stage.name}

    def set_state(self, run: str, stage: str, state: int, **properties: str) -> None:
        for execution in [e for e in self._executions(run) if _stage_run(e).name == stage][-1:]:
            execution.last_known_state = state
            prefix = prefix_in(execution.custom_properties)
            for name, value in properties.items():
                execution.custom_properties[prefix + name].string_value = value
            self._store.put_executions([execution])

    def mark(self, run: str, mark: str) -> None:
        """Attaches a key to a run, by which `run_marked` finds it."""
        context = self._store.get_context_by_type_and_name(_RUN, run)
        context.custom_properties[_MARK].string_value = mark
        self._store.put_contexts([context])

    def run_marked(self, mark: str) -> str | None:
        runs = self._store.get_contexts_by_type(_RUN)
        found = [run for run in runs if run.custom_properties[_MARK].string_value == mark]
        return max(found, key=lambda context: context.id).name if found else None

    def repeat(self, earlier: str, run: str, live: Path) -> None:
        """Records a run as TFX would if it found all of `earlier` cached, and its model live."""
        store, old = self._store, self._store.get_context_by_type_and_name(_RUN, earlier)
        context = Context(type_id=old.type_id, name=run)
        (context.id,) = store.put_contexts([context])
        stand_ins: dict[int, Artifact] = {}
        for execution in self._executions(earlier):
            stage, events = _stage_run(execution), store.get_events_by_execution_ids([execution.id])
            used = {a.id: a for a in store.get_artifacts_by_id([e.artifact_id for e in events])}
            pairs = []
            for event in events:
                artifact = stand_ins.get(event.artifact_id) or used[event.artifact_id]
                if event.type == Event.OUTPUT and not stage.record:
                    artifact = stand_ins[event.artifact_id] = _anew(artifact, stage.name, run, live)
                pairs.append((artifact, Event(type=event.type, path=event.path)))
            contexts = [c for c in store.get_contexts_by_execution(execution.id) if c.id != old.id]
            again = _repeated(execution, stage, live)
            _, ids, _ = store.put_execution(again, pairs, [*contexts, context])
            for (artifact, _), artifact_id in zip(pairs, ids, strict=True):
                artifact.id = artifact_id

    def record_release(self, action: str, model: Path, version: Path, **facts: str) -> None:
        """Records a promotion or a rollback as an execution from the model to the new version."""
        store = self._store
        execution = Execution(
            type_id=store.put_execution_type(ExecutionType(name=f"headrace.{action}")),
            last_known_state=Execution.COMPLETE,
            custom_properties={name: Value(string_value=text) for name, text in facts.items()},
        )
        types = {kind.name: kind.id for kind in store.get_artifact_types()}
        made = Artifact(
            type_id=types.get("PushedModel")
            or store.put_artifact_type(ArtifactType(name="PushedModel")),
            uri=portable(version),
            state=Artifact.LIVE,
            custom_properties={
                "pushed": Value(int_value=1),
                "pushed_version": Value(string_value=version.name),
            },
        )
        used = [
            (a, Event(type=Event.INPUT)) for a in store.get_artifacts_by_uri(portable(model))[:1]
        ]
        store.put_execution(execution, [*used, (made, Event(type=Event.OUTPUT))], [])

    def _in_this_root(self, stage: StageRun) -> StageRun:
        """Corrects the stage's folder if the root has moved since the stage ran."""
        then = resolved(stage.config.get("root", self._root.path))
        if stage.folder is None or not stage.folder.is_relative_to(then):
            return stage
        return stage.model_copy(update={"folder": self._root.path / stage.folder.relative_to(then)})

    def _executions(self, run: str) -> list[Execution]:
        context = self._store.get_context_by_type_and_name(_RUN, run)
        found = self._store.get_executions_by_context(context.id) if context else []
        return sorted(found, key=lambda execution: execution.id)


def _repeated(execution: Execution, stage: StageRun, live: Path) -> Execution:
    facts = {"status": "cached", "summary": stage.record.summary} if stage.record else {}
    if stage.name == "LiveModel":
        facts = {"summary": f"version {live.name}", "folder": portable(live)}
    elif stage.name == "Pusher":
        summary = f"this model is live as version {live.name}"
        facts = {"status": "skipped", "summary": summary, "verdict": "unchanged"}
    values = {name: Value(string_value=text) for name, text in facts.items()}
    return Execution(
        type_id=execution.type_id,
        name=str(uuid.uuid4()),
        last_known_state=Execution.CACHED if stage.record else Execution.COMPLETE,
        custom_properties={
            **execution.custom_properties,
            **values,
            "seconds": Value(double_value=0),
        },
    )


def _anew(artifact: Artifact, stage: str, run: str, live: Path) -> Artifact:
    """Returns a new output for a stage that is never cached, or that was skipped."""
    facts = {"run": Value(string_value=run)}
    if stage == "Pusher":
        facts["pushed"] = Value(int_value=0)
    elif stage == "LiveModel":
        facts |= {
            "live_version": Value(int_value=int(live.name)),
            "path": Value(string_value=portable(live)),
        }
    uri = portable(live) if stage == "LiveModel" else ""
    return Artifact(type_id=artifact.type_id, uri=uri, state=Artifact.LIVE, custom_properties=facts)


def _stage_run(execution: Execution) -> StageRun:
    properties = {
        name: value.string_value or value.double_value
        for name, value in execution.custom_properties.items()
    }
    started = datetime.fromtimestamp(execution.create_time_since_epoch / 1000, UTC)
    return StageRun.of(
        properties, started, _UNFINISHED.get(execution.last_known_state, "unfinished")
    )
