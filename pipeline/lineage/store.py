"""Reads the runs of one root from ML Metadata."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import ml_metadata
from ml_metadata.proto.metadata_store_pb2 import ConnectionConfig, Execution, Value

from pipeline.root import Root

_UNFINISHED = {Execution.FAILED: "failed", Execution.CANCELED: "interrupted"}


@dataclass(frozen=True)
class StageRun:
    name: str
    status: str
    seconds: float
    summary: str
    folder: Path | None
    """Where its outputs are."""
    verdict: str


def connection_config(root: Root) -> ConnectionConfig:
    config = ConnectionConfig()
    config.sqlite.filename_uri = root.metadata.as_uri()
    config.sqlite.connection_mode = config.sqlite.READWRITE_OPENCREATE
    return config


class Store:
    def __init__(self, root: Root) -> None:
        self._store = ml_metadata.MetadataStore(connection_config(root))

    def stages(self, run: str) -> dict[str, StageRun]:
        executions = sorted(self._executions(run), key=lambda execution: execution.id)
        return {stage.name: stage for stage in map(_stage_run, executions)}

    def folder_of(self, run: str, stage: str) -> Path:
        folder = self.stages(run)[stage].folder
        assert folder, f"{stage} has no outputs in the run {run}."
        return folder

    def set_state(self, run: str, stage: str, state: int) -> None:
        (execution,) = (e for e in self._executions(run) if _stage_run(e).name == stage)
        execution.last_known_state = state
        self._store.put_executions([execution])

    def _executions(self, run: str) -> list[Execution]:
        context = self._store.get_context_by_type_and_name("pipeline_run", run)
        return self._store.get_executions_by_context(context.id) if context else []


def _stage_run(execution: Execution) -> StageRun:
    # A copy, because reading an absent key of a proto map adds it, which the store cannot save.
    properties = defaultdict(Value, execution.custom_properties)
    folder = properties["folder"].string_value
    return StageRun(
        name=properties["stage"].string_value.rpartition(".")[2],
        status=properties["status"].string_value
        or _UNFINISHED.get(execution.last_known_state, "unfinished"),
        seconds=properties["seconds"].double_value,
        summary=properties["summary"].string_value,
        folder=Path(folder) if folder else None,
        verdict=properties["verdict"].string_value,
    )
